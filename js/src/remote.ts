import { silenceLimit } from "./connection.js";

/** The arguments of the caller's fetch. */
export interface Call {
  readonly input: RequestInfo | URL;
  readonly init: RequestInit | undefined;
}

/** Headers that describe the first request's body or its cursor. */
const firstRequestOnly = /^(content-.*|transfer-encoding|expect|last-event-id)$/;
/** Headers that fetch takes off when a redirect leaves the origin. */
const originOnly = /^((proxy-)?authorization|cookie|host)$/;

function requestOf({ input }: Call): Request | undefined {
  // Not instanceof, since a Request may come from another frame or library.
  return typeof input === "object" && "url" in input ? input : undefined;
}

/** The signal that fetch itself would obey. A null in `init` overrides the Request's. */
export function signalOf(call: Call): AbortSignal | null | undefined {
  return call.init?.signal === undefined ? requestOf(call)?.signal : call.init.signal;
}

/** A stream's location at the relay, and the requests that go there. */
export class Remote {
  readonly #fetch: typeof fetch;
  readonly #location: URL;
  readonly #init: RequestInit;

  /** Returns nothing if the response names no location within its own origin. */
  static locate(send: typeof fetch, call: Call, response: Response): Remote | undefined {
    const request = requestOf(call);
    const location = response.headers.get("content-location");
    if (!location) return undefined;
    try {
      const requested = request?.url ?? (call.input as string | URL);
      // A Response that a wrapper has made has no url. A Request resolves a relative one as fetch does.
      const answered = new URL(response.url || new Request(requested).url);
      const url = new URL(location, answered);
      if (url.origin !== answered.origin) return undefined;

      const leftOrigin = response.redirected && new URL(new Request(requested).url).origin !== url.origin;
      const headers = [...new Headers(call.init?.headers ?? request?.headers)].filter(
        ([name]) => !firstRequestOnly.test(name) && !(leftOrigin && originOnly.test(name)),
      );
      return new Remote(send, url, {
        referrerPolicy: request?.referrerPolicy,
        ...call.init,
        credentials: call.init?.credentials ?? request?.credentials,
        headers: Object.fromEntries(headers),
        body: null,
        redirect: "manual", // a redirect could take the headers to another origin
      });
    } catch {
      return undefined; // the location is no URL
    }
  }

  private constructor(send: typeof fetch, location: URL, init: RequestInit) {
    this.#fetch = send;
    this.#location = location;
    this.#init = init;
  }

  /** Asks for the events after the first `after`. The signal and a timeout apply until the headers come. */
  async resume(after: number, signal: AbortSignal): Promise<Response> {
    signal.throwIfAborted();
    const url = new URL(this.#location);
    // Not Last-Event-ID, which costs a preflight; nor searchParams, which would encode the caller's query anew.
    url.search += `${url.search && "&"}stitch_after=${after}`;

    const attempt = new AbortController();
    const abort = (): void => attempt.abort();
    const timer = setTimeout(abort, silenceLimit);
    signal.addEventListener("abort", abort);
    try {
      return await this.#send(url, { method: "GET", signal: attempt.signal });
    } finally {
      clearTimeout(timer);
      signal.removeEventListener("abort", abort);
    }
  }

  /** Stops the run. If the request is lost, the relay abandons the run once nobody reads it. */
  stop(): void {
    const init = { method: "DELETE", keepalive: true, signal: AbortSignal.timeout(silenceLimit) };
    this.#send(this.#location, init).then(discard, () => undefined);
  }

  async #send(url: URL, init: RequestInit): Promise<Response> {
    const send = this.#fetch; // a browser's fetch refuses to be called as a method
    return send(url.href, { ...this.#init, ...init });
  }
}

/** Frees the connection of an answer that will not be read. */
export function discard(response: Response): void {
  response.body?.cancel().catch(() => undefined);
}
