import { sleep } from "./time.js";

const firstWait = 250;
const longestWait = 10_000;

/** An attempt that seems to have taken longer than this was interrupted by the device's sleep. */
export const longestAttempt = 25_000;

/** Returns the wait after so many failures in a row, with jitter. */
export function backoff(failures: number): number {
  return Math.min(firstWait * 2 ** (failures - 1), longestWait) * (1 - Math.random() / 2);
}

/** Paces the attempts to resume, from a drop until there is progress. */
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

  /** For how long an attempt may wait, if nothing else limits it. */
  get patience(): number {
    return Math.max(this.#remaining - this.#lastWait, longestAttempt);
  }

  /** Notes that the relay has answered, so that a quiet stream which is cut often waits a second at most. */
  reached(): void {
    this.#attempts = Math.min(this.#attempts, 3);
  }

  /**
   * Waits until the next attempt is due, and returns false if there is to be none.
   * `retryAfter` is that header of the last answer.
   */
  async next(retryAfter: string | null | undefined, signal: AbortSignal | undefined): Promise<boolean> {
    const failures = this.#attempts++;
    if (failures === 0) return true;

    // The time that a device sleeps is not counted: on waking, it needs a few attempts to find its network.
    const now = Date.now();
    this.#remaining -= Math.min(now - this.#countedAt, this.#lastWait + longestAttempt);
    this.#countedAt = now;

    const demanded = parseRetryAfter(retryAfter);
    if (demanded >= this.#remaining) return false;
    const wait = backoff(failures);
    this.#lastWait = demanded + wait;
    if (demanded > 0) await sleep(demanded, signal);
    await sleep(wait, signal, true);
    return true;
  }
}

/** Returns milliseconds, for a number of seconds or a date. */
function parseRetryAfter(value: string | null | undefined): number {
  if (!value) return 0;
  const seconds = Number(value);
  const delay = Number.isNaN(seconds) ? Date.parse(value) - Date.now() : seconds * 1000;
  return delay > 0 ? delay : 0;
}
