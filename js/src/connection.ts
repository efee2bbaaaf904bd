import type { Cursor } from "./cursor.js";
import { Framer } from "./framer.js";

/** The relay sends a heartbeat every 10 s, so this is more than two missed. */
export const silenceLimit = 25_000;

/** A connection that stays up for this long is sound, even if the model had nothing to say. */
const soundAfter = 10_000;

/** How a connection ended: the server closed it, it broke, or its heartbeats stopped. */
export type End = "closed" | "broken" | "silent";

/** One response of the relay's, read as whole events. */
export class Connection {
  readonly framer: Framer;

  readonly #reader: ReadableStreamDefaultReader<Uint8Array>;
  readonly #promisesHeartbeats: boolean;
  readonly #start: Cursor;
  readonly #openedAt = Date.now();
  #aliveAt = this.#openedAt;

  constructor(body: ReadableStream<Uint8Array>, headers: Headers, start: Cursor, maxEventSize: number) {
    this.framer = new Framer(start, maxEventSize);
    this.#reader = body.getReader();
    this.#promisesHeartbeats = headers.has("stitch-heartbeat");
    this.#start = start;
  }

  /**
   * Whether the connection was of use, so that its end begins a new outage. One
   * that ends in half an event was not: that event may never get through.
   */
  get madeProgress(): boolean {
    const { cursor, pending } = this.framer;
    return cursor.after > this.#start.after || (pending === 0 && this.#aliveAt - this.#openedAt >= soundAfter);
  }

  /**
   * Reads once, and returns the text that this completes, which may be none.
   * Silence is timed only here, so a caller that pauses causes no drop.
   */
  async read(): Promise<{ text: string } | { end: End }> {
    let timer: ReturnType<typeof setTimeout> | undefined;
    const result = await new Promise<Uint8Array | End>((resolve) => {
      if (this.#promisesHeartbeats || this.framer.sawRelayLine) {
        timer = setTimeout(resolve, silenceLimit, "silent");
      }
      this.#reader.read().then(
        ({ value }) => resolve(value ?? "closed"),
        () => resolve("broken"),
      );
    });
    clearTimeout(timer);
    if (result !== "silent") this.#aliveAt = Date.now();
    return typeof result === "string" ? { end: result } : { text: this.framer.push(result) };
  }

  close(): void {
    this.#reader.cancel().catch(() => undefined); // it rejects if the body has failed already
  }
}
