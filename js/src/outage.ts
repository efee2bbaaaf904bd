import { silenceLimit } from "./connection.js";

const firstWait = 250;
const longestWait = 10_000;

/** Paces the attempts to resume, from a drop until a connection makes progress. */
export class Outage {
  #remaining: number;
  #attempts = 0;
  #lastWait = 0;
  #countedAt = Date.now();

  constructor(limit: number) {
    this.#remaining = limit;
  }

  /** Whether an attempt has been made. The first needs no wait. */
  get retrying(): boolean {
    return this.#attempts > 0;
  }

  /**
   * Waits until the next attempt is due, and returns false if there is to be none.
   * `retryAfter` is that header of the last answer.
   */
  async next(retryAfter: string | null, signal: AbortSignal): Promise<boolean> {
    const retries = this.#attempts++;
    if (retries === 0) return true;

    // The time that a device sleeps is not counted: on waking, it needs a few attempts to find its network.
    const now = Date.now();
    this.#remaining -= Math.min(now - this.#countedAt, this.#lastWait + silenceLimit);
    this.#countedAt = now;

    const demanded = parseRetryAfter(retryAfter);
    if (demanded >= this.#remaining) return false;
    const backoff = Math.min(firstWait * 2 ** (retries - 1), longestWait) * (1 - Math.random() / 2);
    this.#lastWait = demanded + backoff;
    if (demanded > 0) await sleep(demanded, signal);
    await sleep(backoff, signal, { endEarly: true });
    return true;
  }
}

/** Returns milliseconds, for a number of seconds or a date. */
function parseRetryAfter(value: string | null): number {
  if (!value) return 0;
  const seconds = Number(value);
  const delay = Number.isNaN(seconds) ? Date.parse(value) - Date.now() : seconds * 1000;
  const longestTimer = 2 ** 31 - 1; // any longer one fires at once
  return delay > 0 ? Math.min(delay, longestTimer) : 0;
}

/** Resolves after the delay or on abort; with `endEarly`, also when the page comes online or into view. */
function sleep(delay: number, signal: AbortSignal, { endEarly = false } = {}): Promise<void> {
  // Node has neither of these, and a worker has no document.
  const scope = globalThis as Partial<Pick<Window, "addEventListener" | "document">>;
  return new Promise((resolve) => {
    const listeners = new AbortController();
    const timer = setTimeout(wake, signal.aborted ? 0 : delay);
    function wake(): void {
      clearTimeout(timer);
      listeners.abort();
      resolve();
    }
    function wakeIfVisible(): void {
      if (!scope.document?.hidden) wake();
    }
    const options = { signal: listeners.signal };
    signal.addEventListener("abort", wake, options);
    if (endEarly) {
      scope.addEventListener?.("online", wake, options);
      scope.document?.addEventListener("visibilitychange", wakeIfVisible, options);
    }
  });
}
