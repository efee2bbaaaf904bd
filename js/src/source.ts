import { Connection } from "./connection.js";
import { PartialStreamError, throwIfAborted } from "./error.js";
import type { Framer } from "./framer.js";
import { discard } from "./remote.js";
import type { Resumer } from "./resumer.js";

/** The events or bytes of one stream, over as many connections as it takes. */
export class Source {
  readonly #framer: Framer;
  readonly #resumer: Resumer;
  readonly #onReconnecting: (reconnecting: boolean) => void;
  readonly #closing = new AbortController();
  #connection: Connection;
  #reconnecting = false;
  /** How the stream ended, once it has. */
  #outcome: "complete" | PartialStreamError | undefined;

  constructor(first: Response, framer: Framer, resumer: Resumer, onReconnecting: (reconnecting: boolean) => void) {
    this.#framer = framer;
    this.#resumer = resumer;
    this.#onReconnecting = onReconnecting;
    this.#connection = new Connection(first, framer);
  }

  /** Whether a caller that leaves now leaves a run at work. One that has said `[DONE]` may be saving its answer. */
  get running(): boolean {
    return !(this.#closing.signal.aborted || this.#outcome || this.#framer.ended || this.#framer.done);
  }

  /** Returns the next whole events or bytes, or nothing at the end of a complete stream. Throws if it is partial. */
  async read(): Promise<Uint8Array | undefined> {
    while (!this.#outcome) {
      const bytes = await this.#advance();
      if (bytes?.length) return bytes;
    }
    if (this.#outcome !== "complete") throw this.#outcome;
    return undefined;
  }

  close(): void {
    this.#closing.abort();
    this.#connection.close();
    this.#report(false);
  }

  async #advance(): Promise<Uint8Array | undefined> {
    if (this.#framer.ended) return this.#end("complete");
    if (this.#framer.overflowed) throw new PartialStreamError("too-large");
    const { signal } = this.#closing;
    const result = await this.#connection.read();
    throwIfAborted(signal);
    if (typeof result !== "string") return result;

    this.#connection.close();
    if (this.#connection.madeProgress) this.#resumer.noteProgress();
    // A healthy stream may end with a close and one more request, which is nothing to show.
    if (result !== "closed") this.#report(true);
    const answer = await this.#resumer.resume(this.#framer.place, signal, () => this.#report(true));
    this.#report(false);
    const { status, headers } = answer;
    if (status === 200 && !signal.aborted) {
      this.#connection = new Connection(answer, this.#framer);
      return undefined;
    }
    discard(answer);
    if (status === 204) return this.#end("complete");
    if (status !== 410) throw new PartialStreamError("refused", { status });
    return this.#end(new PartialStreamError("gone", { status, stopped: headers.get("stitch-outcome") === "stopped" }));
  }

  #end(outcome: "complete" | PartialStreamError): Uint8Array | undefined {
    this.#outcome = outcome;
    return this.#framer.remainder?.();
  }

  #report(reconnecting: boolean): void {
    if (reconnecting === this.#reconnecting) return;
    this.#reconnecting = reconnecting;
    // Like an event listener, it runs apart, so that it cannot break the stream by throwing.
    queueMicrotask(() => this.#onReconnecting(reconnecting));
  }
}
