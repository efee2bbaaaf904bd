import type { Bytes, Framer } from "./framer.js";
import { silenceLimitOf, startTimer } from "./time.js";

/** A connection that stays up for this long is sound, even if the model had nothing to say. */
const soundAfter = 10_000;

/** How long the end of a response may take to follow the end of its stream. */
const closeWithin = 1000;

/** How a connection ended: the server closed it, it broke, or its heartbeats stopped. */
export type End = "closed" | "broken" | "silent";

/** One response of the relay's that has a body, read through its stream's framer. */
export class Connection {
  readonly #framer: Framer;
  readonly #reader: ReadableStreamDefaultReader<Uint8Array>;
  readonly #silenceLimit: number | undefined;
  readonly #start: number;
  readonly #openedAt = Date.now();
  /** When it last showed life, unless it has fallen silent since. */
  #aliveAt = 0;

  constructor(response: Response, framer: Framer) {
    framer.begin(response.headers);
    this.#framer = framer;
    this.#reader = (response.body as ReadableStream<Uint8Array>).getReader();
    this.#silenceLimit = silenceLimitOf(response);
    this.#start = framer.place.after;
  }

  /**
   * Whether the connection was of use, so that its end begins a new outage. One
   * that ends in silence or in half an event was not: the next may do the same.
   */
  get madeProgress(): boolean {
    const { place, pending } = this.#framer;
    return place.after > this.#start || (!pending && this.#aliveAt - this.#openedAt >= soundAfter);
  }

  /**
   * Reads once, and returns the bytes that this completes, which may be none.
   * Silence is timed only here, so a caller that pauses causes no drop.
   */
  async read(): Promise<Bytes | End> {
    const result = await this.#receive(this.#framer.raw ? undefined : this.#silenceLimit);
    this.#aliveAt = result === "silent" ? 0 : Date.now();
    return typeof result === "string" ? result : this.#framer.push(result);
  }

  close(): void {
    const cancel = (): unknown => this.#reader.cancel().catch(() => undefined); // it rejects if the body has failed
    // A response that is read to its end leaves its socket open for the next request.
    if (this.#framer.ended) void this.#receive(closeWithin).then(cancel);
    else cancel();
  }

  #receive(limit: number | undefined): Promise<Uint8Array | End> {
    return new Promise((resolve) => {
      const stopTimer = startTimer(limit, () => resolve("silent"));
      this.#reader
        .read()
        .then(
          ({ value }) => resolve(value ?? "closed"),
          () => resolve("broken"),
        )
        .finally(stopTimer);
    });
  }
}
