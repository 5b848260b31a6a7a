// Keeping one part of a page up to date, with one request at a time, so that answers cannot overtake each other.

import { contact, Failure } from "./api.js";
import { anew, fill } from "./dom.js";
import { problem } from "./parts.js";

const REST = 4; // Following the log takes at most a fifth of the time, however slow the question.
const RETRY_MS = 2000;

export class Lane {
  #send;
  #element;
  #show;
  #request = null; // Its AbortController, while one is under way
  #wanted = null;
  #answered = null;
  #restsUntil = 0;

  /**
   * `send(question, signal)` gets an answer, and `show` is given each. The reason for a failure stands in `element`,
   * and `show` is given null, unless an outage has only kept the answer on show from being renewed.
   */
  constructor(send, element, show) {
    [this.#send, this.#element, this.#show] = [send, element, show];
  }

  /**
   * Ask the question `body(at)`, unless it has been answered for this `version` of the log. While the slider is
   * dragged, the request under way is awaited, and only the last position follows it. Any other change abandons it.
   */
  async want(body, at, version) {
    const subject = JSON.stringify(body(null));
    if (subject !== this.#wanted?.subject) this.close();
    this.#wanted = { body: body(at), subject, at, version, epoch: contact.epoch };
    while (!this.#request && this.#due()) if (!(await this.#ask(this.#wanted))) return;
  }

  close() {
    this.#request?.abort();
    this.#request = this.#answered = null;
    this.#element.classList.remove("waiting");
  }

  get idle() {
    return !this.#request;
  }

  #changed() {
    return ["subject", "at", "epoch"].some((part) => this.#wanted[part] !== this.#answered?.[part]);
  }

  #due() {
    return this.#changed() || (this.#wanted.version !== this.#answered.version && performance.now() > this.#restsUntil);
  }

  /** Tells whether the lane is still this call's to go on with. */
  async #ask(question) {
    const [request, start, changed] = [new AbortController(), performance.now(), this.#changed()];
    this.#request = request;
    this.#element.classList.toggle("waiting", changed);
    let [took, failure] = [0, null];
    try {
      const answer = await this.#send(question.body, request.signal);
      took = performance.now() - start;
      if (!request.signal.aborted) changed ? anew(() => this.#show(answer)) : this.#show(answer);
    } catch (error) {
      failure = error;
    }
    if (request.signal.aborted) return false;
    if (failure && (changed || !failure.outage)) anew(() => this.#show(null));
    this.#element.classList.toggle("outage", Boolean(failure?.outage) && !changed);
    fill(this.#element, failure && problem(failure));
    this.close();
    this.#answered = failure?.passing ? { ...question, version: NaN } : question;
    this.#restsUntil = performance.now() + Math.max(failure ? RETRY_MS : 0, REST * took);
    if (failure && !(failure instanceof Failure)) reportError(failure);
    return true;
  }
}
