// Keeping one part of a page up to date, with one request at a time, so that answers cannot overtake each other.

import { ask, Failure } from "./api.js";
import { fill } from "./dom.js";
import { problem } from "./parts.js";

const REST = 4; // Following the log takes at most a fifth of the time, however slow the question.
const RETRY_MS = 2000;

export class Lane {
  #path;
  #element;
  #show;
  #request = null; // Its AbortController, while one is under way
  #wanted = null;
  #answered = null;
  #restsUntil = 0;

  /** `show` is given each answer, or null after a failure, whose reason then stands in `element`. */
  constructor(path, element, show) {
    [this.#path, this.#element, this.#show] = [path, element, show];
  }

  /**
   * Ask the question `body(at)`, unless it has been answered for this `version` of the log. While the slider is
   * dragged, the request under way is awaited, and only the last position follows it. Any other change abandons it.
   */
  async want(body, at, version) {
    const subject = JSON.stringify(body(null));
    if (subject !== this.#wanted?.subject) this.close();
    this.#wanted = { body: body(at), subject, at, version };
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
    return !this.#answered || this.#wanted.subject !== this.#answered.subject || this.#wanted.at !== this.#answered.at;
  }

  #due() {
    return this.#changed() || (this.#wanted.version !== this.#answered.version && performance.now() > this.#restsUntil);
  }

  /** Tells whether the lane is still this call's to go on with. */
  async #ask(question) {
    const [request, start] = [new AbortController(), performance.now()];
    this.#request = request;
    this.#element.classList.toggle("waiting", this.#changed());
    let [took, failure] = [0, null];
    try {
      const answer = await ask(this.#path, question.body, request.signal).finally(() => {
        took = performance.now() - start;
      });
      if (!request.signal.aborted) await this.#show(answer);
    } catch (error) {
      failure = error;
    }
    if (request.signal.aborted) return false;
    if (failure) await this.#show(null);
    fill(this.#element, failure && problem(failure));
    this.close();
    this.#answered = failure?.passing ? { ...question, version: NaN } : question;
    this.#restsUntil = performance.now() + Math.max(failure ? RETRY_MS : 0, REST * took);
    if (failure && !(failure instanceof Failure)) reportError(failure);
    return true;
  }
}
