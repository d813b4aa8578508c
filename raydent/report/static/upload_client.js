// The upload page's HTTP client: authentication, timeouts and retries. See serving/routes.py.
"use strict";

/**
 * `status` is the HTTP status, if any. `isRetryable` says that the same request may yet succeed,
 * and `isSourceMismatch` that it would with an explicit `from`.
 */
raydent.RequestError = class extends Error {
  constructor(message, { status = null, isRetryable = true, isSourceMismatch = false } = {}) {
    super(message);
    Object.assign(this, { status, isRetryable, isSourceMismatch });
  }
};

raydent.Client = class {
  static #MAX_ATTEMPTS = 5;
  #apiKey = "";
  #reportProgress;

  constructor(reportProgress) {
    this.#reportProgress = reportProgress;
  }

  /** Strips what word processors put around a key. Throws if the rest cannot be a key. */
  setApiKey(text) {
    const apiKey = text.replace(/^[\s\p{Cf}\u2018-\u201f«»]+|[\s\p{Cf}\u2018-\u201f«»]+$/gu, "");
    const invalid = /[^!-~]/u.exec(apiKey);
    if (invalid) {
      const codePoint = invalid[0].codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
      throw new Error(
        `Character ${invalid.index + 1} of the API key is ${invalid[0]} (U+${codePoint}). ` +
          "A key has only ASCII characters, and no spaces.",
      );
    }
    this.#apiKey = apiKey;
  }

  /**
   * Resolves to the response's body as a Blob. Sends a POST if there is a `body`. A response with
   * Retry-After is retried. `timeoutS` applies to each attempt, and `signal` aborts them all.
   */
  async request(path, { body, signal, timeoutS = 30 }) {
    for (let attempt = 1; ; attempt++) {
      const { response, content } = await this.#sendOnce(path, body, signal, timeoutS);
      if (response.ok) return content;
      signal.throwIfAborted();
      const delayS = Number(response.headers.get("Retry-After"));
      if (!(delayS > 0) || attempt === raydent.Client.#MAX_ATTEMPTS) {
        throw await this.#createError(response, content);
      }
      const cause = response.status === 429 ? "is busy" : `answered ${response.status}`;
      this.#reportProgress(`The server ${cause}. Retrying in ${delayS} s\u2026`);
      await new Promise((resolve) => setTimeout(resolve, 1000 * delayS));
    }
  }

  async requestJson(path, options) {
    return new Response(await this.request(path, options)).json().catch(() => {
      throw new raydent.RequestError("The response is not JSON: a proxy may have replaced it.");
    });
  }

  async #sendOnce(path, body, signal, timeoutS) {
    const timeout = AbortSignal.timeout(Math.ceil(1000 * timeoutS));
    try {
      const response = await fetch(path, {
        method: body ? "POST" : "GET",
        headers: this.#apiKey ? { Authorization: `Bearer ${this.#apiKey}` } : {},
        signal: AbortSignal.any([signal, timeout]),
        cache: "no-store",
        body,
      });
      return { response, content: await response.blob() };
    } catch {
      signal.throwIfAborted();
      throw new raydent.RequestError(
        timeout.aborted
          ? `The server did not answer within ${timeoutS} s.`
          : "The connection to the server failed.",
      );
    }
  }

  async #createError({ status, statusText }, content) {
    // Serve's proxy and reverse proxies answer in plain text or HTML.
    const json = await new Response(content).json().catch(() => null);
    const messages = {
      401: this.#apiKey ? "That API key is wrong." : "This server needs its API key.",
      429: "The server is still busy.",
    };
    const message = messages[status] ?? json?.detail ?? `The server answered ${status} ${statusText}`;
    const isRetryable = status === 408 || status === 429 || status >= 500;
    return new raydent.RequestError(message, { status, isRetryable, isSourceMismatch: json?.source_mismatch });
  }
};
