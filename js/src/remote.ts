import type { Call } from "./call.js";
import { stopFailure, throwIfAborted } from "./error.js";
import { bytesMark, type Kind } from "./mark.js";
import { backoff, retryAfter } from "./outage.js";
import { sleep, startTimer } from "./time.js";

/** Headers that describe the first request's body, or its place. */
const firstRequestOnly = /^(content-.*|transfer-encoding|expect|last-event-id|stitch-stream)$/;
/** Headers that fetch takes off when a redirect leaves the origin. */
const originOnly = /^((proxy-)?authorization|cookie|host)$/;

/** How long a HEAD or a DELETE is waited for. The relay answers both at once. */
const quickAnswer = 10_000;
/** For how long either is sent again while the relay is away. */
export const awayFor = 30_000;

/** A stream's location at the relay, and the requests that go there. */
export class Remote {
  readonly #call: Call;
  readonly #location: string;
  readonly #headers: Record<string, string>;

  /** Returns nothing if the response, which answered at `url`, has no location within that origin. */
  static of(call: Call, response: Response, url: string, kind: Kind, stream: string): Remote | undefined {
    try {
      const answered = url || call.url; // a Response that a wrapper has made has no url
      const run = response.headers.get("stitch-run");
      const location =
        kind.mark === bytesMark
          ? locationOf(run ? withParameter(answered, "run", run) : answered, stream)
          : response.headers.get("content-location");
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
    return this.#send(withParameter(this.#location, "after", after), "GET", signal, timeout);
  }

  /** Stops the run, or throws. */
  async stop(): Promise<void> {
    const answer = await this.insist("DELETE", ({ status }) => (isTemporary(status) ? awayFor : 0));
    if (answer?.status !== 204 && answer?.status !== 410) throw stopFailure(answer);
  }

  /** Sends a request until it has been tried for as long as its latest answer deserves, and returns that answer. */
  async insist(method: "HEAD" | "DELETE", patience: (answer: Response) => number, signal?: AbortSignal): Promise<Response | undefined> {
    const startedAt = Date.now();
    for (let failures = 1; ; failures++) {
      const answer = await this.#send(this.#location, method, signal).catch(() => undefined);
      discard(answer);
      const left = startedAt + (answer ? patience(answer) : awayFor) - Date.now();
      const demanded = retryAfter(answer);
      if (left <= demanded || signal?.aborted) return answer;
      await sleep(Math.max(Math.min(backoff(failures), left), demanded), signal, !demanded);
    }
  }

  /** The signal and the timeout apply until the headers come. */
  async #send(url: string, method: string, signal?: AbortSignal, timeout = quickAnswer): Promise<Response> {
    throwIfAborted(signal);
    const attempt = new AbortController();
    const abort = (): void => attempt.abort();
    const stopTimer = startTimer(timeout, abort);
    signal?.addEventListener("abort", abort);
    try {
      return await this.#call.sendTo(url, {
        method,
        headers: this.#headers,
        body: null,
        keepalive: method === "DELETE", // the page may be closing
        redirect: "manual", // a redirect could take the headers to another origin
        signal: attempt.signal,
      });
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
  return withParameter(url, "stream", stream);
}

/** Does not use searchParams, which would encode the caller's query anew. */
function withParameter(href: string, name: string, value: string | number): string {
  const url = new URL(href);
  url.search += `${url.search && "&"}stitch_${name}=${encodeURIComponent(value)}`;
  return url.href;
}

export function isServerError(status: number): boolean {
  return status >= 500 && status !== 501;
}

/** Whether a resume or a stop that gets this status is tried again. */
export function isTemporary(status: number): boolean {
  return isServerError(status) || [408, 409, 425, 429].includes(status);
}

/** Frees the connection of an answer that will not be read. */
export function discard(response: Response | undefined): void {
  response?.body?.cancel().catch(() => undefined);
}
