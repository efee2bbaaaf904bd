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
   * `answer` is what the last one got.
   */
  async next(answer: Response | undefined, signal: AbortSignal | undefined): Promise<boolean> {
    const failures = this.#attempts++;
    if (failures === 0) return true;

    // The time that a device sleeps is not counted: on waking, it needs a few attempts to find its network.
    const now = Date.now();
    this.#remaining -= Math.min(now - this.#countedAt, this.#lastWait + longestAttempt);
    this.#countedAt = now;

    const demanded = retryAfter(answer);
    if (demanded >= this.#remaining) return false;
    const wait = backoff(failures);
    this.#lastWait = demanded + wait;
    if (demanded > 0) await sleep(demanded, signal);
    await sleep(wait, signal, true);
    return true;
  }
}

/** Returns the milliseconds that an answer's Retry-After asks for, as a number of seconds or a date. */
export function retryAfter(answer: Response | undefined): number {
  const value = answer?.headers.get("retry-after") ?? "";
  return Math.max((/[a-z]/.test(value) ? Date.parse(value) - Date.now() : Number(value) * 1000) || 0, 0);
}
