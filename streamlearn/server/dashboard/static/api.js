// Sends requests to the daemon. The token lives in this tab's session storage, and travels only in a header.

const TOKEN = "streamlearn.token";

let token = stored(() => sessionStorage.getItem(TOKEN));

/** A browser may forbid storage; the token then lasts until the page is left. */
function stored(use) {
  try {
    return use();
  } catch {
    return null;
  }
}

export const hasToken = () => Boolean(token);

export function setToken(given) {
  token = given;
  stored(() => (given ? sessionStorage.setItem(TOKEN, given) : sessionStorage.removeItem(TOKEN)));
}

/** A request has failed. Its `status` is 0 if no answer came. */
export class Failure extends Error {
  constructor(status, message, type) {
    super(message);
    this.status = status;
    this.type = type;
  }

  /** Tell whether the daemon or its database is away. */
  get isOutage() {
    return this.status === 0 || this.status > 500;
  }

  /** Tell whether the same question may succeed later. A model catches up with a backfill at the same position. */
  get isTransient() {
    return this.isOutage || this.type === "urn:streamlearn:BackfilledError";
  }
}

/**
 * `isLost` tells whether the last poll has failed or is overdue, and `now` is the daemon's time at its last answer.
 * `epoch` rises whenever nothing on the page can be relied on: after an outage, or a change such as an erasure.
 */
export const connection = { isLost: false, now: null, epoch: 0 };

/** GET a path, or POST a question to it. Paths are relative, so that a proxy may serve the page under a prefix. */
export async function ask(path, body, signal) {
  const headers = body ? { "content-type": "application/json" } : {};
  if (token) headers.authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;
  let response;
  try {
    response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  } catch {
    throw new Failure(0, "The daemon does not answer.");
  }
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  if (response.ok) throw new Failure(0, "The daemon's answer broke off.");
  const reason = answer?.detail ?? `The request failed with status ${response.status}.`;
  throw new Failure(response.status, reason, answer?.type);
}
