// Keeps one part of a page up to date, with one request at a time, so that answers cannot overtake each other.

import { connection, Failure } from "./api.js";
import { fill, h, unconditionally } from "./dom.js";
import { problem } from "./parts.js";

const REST = 4; // Following the log takes at most a fifth of the time, however slow the question.
const RETRY_MS = 2000;

export class LiveQuery {
  /** This element shows a bar while an answer is awaited, and the reason for a failure. */
  status = h("div", { class: "status" });
  #send;
  #show;
  #request = null; // This is the AbortController of the request under way.
  #wanted = null;
  #answered = null;
  #restsUntil = 0;

  /**
   * `send(question, signal)` gets an answer, and `show` is given each. After a failure `show` is given null, unless
   * an outage has only kept the answer on show from being renewed.
   */
  constructor(send, show) {
    this.#send = send;
    this.#show = show;
  }

  /**
   * Ask the question `body(at)`, unless it has been answered for this `version` of the log. While the slider is
   * dragged, the request under way is awaited, and only the last position follows it. Any other change abandons it.
   */
  async update(version, body = () => null, at = null) {
    const subject = JSON.stringify(body(null));
    if (subject !== this.#wanted?.subject) this.close();
    this.#wanted = { body: body(at), subject, at, version, epoch: connection.epoch };
    while (this.isIdle && this.#isDue()) {
      const wasAbandoned = await this.#ask(this.#wanted);
      if (wasAbandoned) return;
    }
  }

  close() {
    this.#request?.abort();
    this.#request = this.#answered = null;
    this.status.classList.remove("waiting");
  }

  get isIdle() {
    return !this.#request;
  }

  #isNew() {
    return ["subject", "at", "epoch"].some((part) => this.#wanted[part] !== this.#answered?.[part]);
  }

  #isDue() {
    return this.#isNew() || (this.#wanted.version !== this.#answered.version && performance.now() > this.#restsUntil);
  }

  /** Ask once and show the outcome. Tell whether the request was abandoned meanwhile. */
  async #ask(question) {
    const request = new AbortController();
    const start = performance.now();
    const isNew = this.#isNew();
    this.#request = request;
    this.status.classList.toggle("waiting", isNew);
    let took = 0;
    let failure = null;
    try {
      const answer = await this.#send(question.body, request.signal);
      took = performance.now() - start;
      if (request.signal.aborted) return true;
      if (isNew) unconditionally(() => this.#show(answer));
      else this.#show(answer);
    } catch (error) {
      if (request.signal.aborted) return true;
      failure = error;
    }
    const keepsAnswer = Boolean(failure?.isOutage) && !isNew;
    if (failure && !keepsAnswer) unconditionally(() => this.#show(null));
    this.status.classList.toggle("outage", keepsAnswer);
    fill(this.status, failure && problem(failure));
    this.close();
    this.#answered = failure?.isTransient ? { ...question, version: NaN } : question; // No version equals NaN.
    this.#restsUntil = performance.now() + Math.max(failure ? RETRY_MS : 0, REST * took);
    if (failure && !(failure instanceof Failure)) reportError(failure);
    return false;
  }
}
