// Calls `lockstep ui`. The key is kept in local storage, which unlike a cookie belongs to this port alone.

const stored = "lockstep-key";
let secret = "";
let key = "";

// Refusal is an answer, as opposed to none.
export class Refusal extends Error {}

// Unanswered is a call that the server may have carried out, though no word of that came back.
export class Unanswered extends Error {}

// takeSecret moves the secret out of the address bar and the tab's history, and says whether there was one.
export function takeSecret() {
  const found = /^#secret=(\w+)/.exec(location.hash);
  if (found) {
    secret = found[1];
    history.replaceState(null, "", "/");
  }
  return Boolean(found);
}

async function post(name, bearer, body, signal) {
  const response = await fetch(`/api/${name}`, {
    method: "POST",
    headers: { Authorization: `Bearer ${bearer}` },
    body: JSON.stringify(body),
    // With no referrer, some browsers do not name the origin either.
    referrerPolicy: "same-origin",
    credentials: "omit",
    redirect: "error",
    signal,
  });
  if (!response.ok) throw new (response.status < 500 ? Refusal : Unanswered)((await response.text()).trim());
  return response;
}

function recall() {
  try {
    return localStorage.getItem(stored) ?? key;
  } catch {
    return key;
  }
}

function remember(value) {
  key = value;
  try {
    localStorage.setItem(stored, value);
  } catch {
    // Storage is switched off, so the key lasts as long as this tab.
  }
}

// openFeed trades a new secret for the key first. If that is refused, an earlier tab's key may still be good.
export async function openFeed(signal) {
  let refusal;
  if (secret) {
    try {
      remember(await (await post("session", secret, {}, signal)).text());
      secret = "";
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      refusal = error;
    }
  }
  try {
    return await post("feed", recall(), {}, signal);
  } catch (error) {
    throw refusal ?? error;
  }
}

// call makes one call of the admin API.
export async function call(name, request) {
  try {
    return await (await post(name, recall(), request, AbortSignal.timeout(70_000))).json();
  } catch (error) {
    if (error instanceof Refusal || error instanceof Unanswered) throw error;
    throw new Unanswered("`lockstep ui` did not answer");
  }
}

// Latest holds the answer to a question, and asks again when the question or its version changes. It has one call open at a time.
export class Latest {
  #wanted = {};
  #busy = false;

  constructor(ask, answered) {
    Object.assign(this, { ask, answered });
  }

  // of returns {value} or {error}, or {} until there is an answer to this question.
  of(question, version) {
    if (question !== this.#wanted.question) this.answer = {};
    if (question !== this.#wanted.question || version !== this.#wanted.version) {
      this.#wanted = { question, version };
      if (!this.#busy) this.#run();
    }
    return this.answer;
  }

  async #run() {
    this.#busy = true;
    for (let asked; asked !== this.#wanted;) {
      asked = this.#wanted;
      const answer = await this.ask(asked.question).then(
        (value) => ({ value }),
        (error) => ({ error: error.message }),
      );
      if (asked.question === this.#wanted.question) this.answer = answer;
      this.answered();
    }
    this.#busy = false;
  }
}
