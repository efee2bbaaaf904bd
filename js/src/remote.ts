import type { Call } from "./call.js";
import { throwIfAborted } from "./error.js";
import { bytesMark, type Kind } from "./mark.js";
import { startTimer } from "./time.js";

/** Headers that describe the first request's body, or its place. */
const firstRequestOnly = /^(content-.*|transfer-encoding|expect|last-event-id|stitch-stream)$/;
/** Headers that fetch takes off when a redirect leaves the origin. */
const originOnly = /^((proxy-)?authorization|cookie|host)$/;

/** How long a HEAD or a DELETE is waited for. The relay answers both at once. */
const quickAnswer = 10_000;

/** A stream's location at the relay, and the requests that go there. */
export class Remote {
  readonly #call: Call;
  readonly #location: string;
  readonly #headers: Record<string, string>;

  /** Returns nothing if the response has no location within its own origin. */
  static of(call: Call, response: Response, kind: Kind, stream: string): Remote | undefined {
    try {
      const answered = response.url || call.url; // a Response that a wrapper has made has no url
      const location = kind.mark === bytesMark ? locationOf(answered, stream) : response.headers.get("content-location");
      if (!location) return undefined;
      const { href, origin } = new URL(location, answered);
      if (origin !== new URL(answered).origin) return undefined;
      return new Remote(call, href, response.redirected && new URL(call.url).origin !== origin);
    } catch {
      return undefined; // the location is no URL
    }
  }

  constructor(call: Call, location: string, leftOrigin = false) {
    this.#call = call;
    this.#location = location;
    this.#headers = Object.fromEntries(
      Object.entries(call.headers).filter(([name]) => !firstRequestOnly.test(name) && !(leftOrigin && originOnly.test(name))),
    );
  }

  /** Asks for all that follows the first `after` events or bytes. Last-Event-ID would cost a preflight. */
  get(after: number, signal: AbortSignal | undefined, timeout: number): Promise<Response> {
    return this.#send(withParameter(this.#location, `stitch_after=${after}`), { method: "GET" }, signal, timeout);
  }

  head(signal: AbortSignal | undefined): Promise<Response> {
    return this.#send(this.#location, { method: "HEAD" }, signal);
  }

  /** Stops the run. If the request is lost, the relay abandons the run once nobody reads it. */
  stop(): void {
    this.#send(this.#location, { method: "DELETE", keepalive: true }).then(discard, () => undefined);
  }

  /** The signal and the timeout apply until the headers come. */
  async #send(url: string, init: RequestInit, signal?: AbortSignal, timeout = quickAnswer): Promise<Response> {
    throwIfAborted(signal);
    const attempt = new AbortController();
    const abort = (): void => attempt.abort();
    const stopTimer = startTimer(timeout, abort);
    signal?.addEventListener("abort", abort);
    try {
      // A redirect could take the headers to another origin.
      return await this.#call.sendTo(url, { ...init, headers: this.#headers, body: null, redirect: "manual", signal: attempt.signal });
    } catch (error) {
      throw attempt.signal.aborted && !signal?.aborted ? timedOut : error;
    } finally {
      stopTimer();
      signal?.removeEventListener("abort", abort);
    }
  }
}

/** What a request to a location fails with if its headers do not come in time. */
export const timedOut = new Error("The relay did not answer in time");

/** Returns the location of a stream that was asked for at a URL. */
export function locationOf(url: string, stream: string): string {
  return withParameter(url, `stitch_stream=${encodeURIComponent(stream)}`);
}

/** Does not use searchParams, which would encode the caller's query anew. */
function withParameter(href: string, parameter: string): string {
  const url = new URL(href);
  url.search += `${url.search && "&"}${parameter}`;
  return url.href;
}

/** Frees the connection of an answer that will not be read. */
export function discard(response: Response | undefined): void {
  response?.body?.cancel().catch(() => undefined);
}
