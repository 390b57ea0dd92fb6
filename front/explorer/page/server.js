// Asking the server. Addresses are relative, so that they work behind a tunnel or a proxy.

export class Refusal extends Error {
  /** Whether the query would run on what is fetched so far. */
  isUnfetched = false;
}

/**
 * A POST if there is a body, and otherwise a GET.
 * @param {string} route
 * @param {object} [body]
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function ask(route, body, signal) {
  const options = body ? { method: "POST", body: JSON.stringify(body), signal } : { signal };
  const response = await fetch(`api/${route}`, options).catch((error) => {
    if (signal?.aborted) throw error;
    throw new Refusal("The explorer's server does not answer. Start it again.");
  });
  if (response.ok) return response.json();
  if (response.headers.get("content-type") !== "application/json") {
    throw new Refusal(await response.text());
  }
  const { error, isUnfetched } = await response.json();
  throw Object.assign(new Refusal(error), { isUnfetched });
}

/** Requests of which only the last matters. */
export class Latest {
  #stop = new AbortController();

  /**
   * @param {string} route
   * @param {object} body
   */
  ask(route, body) {
    this.cancel();
    this.#stop = new AbortController();
    return ask(route, body, this.#stop.signal);
  }

  cancel() {
    this.#stop.abort();
  }
}

/** @param {unknown} error */
export function isCancelled(error) {
  return error instanceof DOMException && error.name === "AbortError";
}
