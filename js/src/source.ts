import type { Call } from "./call.js";
import { Connection } from "./connection.js";
import { abortReason, PartialStreamError, throwIfAborted } from "./error.js";
import type { Bytes, Framer } from "./framer.js";
import { discard } from "./remote.js";
import type { Resumer } from "./resumer.js";

export interface Failable {
  fail?: (reason: unknown) => void;
}

/** The events or bytes of one stream, over as many connections as it takes. */
export class Source {
  /** Held whole: in Node, a Request's signal goes deaf once the Request is collected. */
  readonly #call: Call;
  readonly #framer: Framer;
  readonly #resumer: Resumer;
  readonly #onLeave: () => void;
  readonly #closing = new AbortController();
  #connection: Connection;
  #onAbort!: () => void;
  /** How the stream ended, once it has. */
  #outcome: "complete" | PartialStreamError | undefined;

  /** `onLeave` is called if the caller leaves while the run is at work. */
  constructor(call: Call, first: Response, framer: Framer, resumer: Resumer, onLeave: () => void) {
    this.#call = call;
    this.#framer = framer;
    this.#resumer = resumer;
    this.#onLeave = onLeave;
    this.#connection = new Connection(first, framer);
  }

  /** Makes an abort of the call leave the stream, and fail its body. */
  onAbort(body: WeakRef<Failable>): void {
    const { signal } = this.#call;
    if (!signal) return;
    this.#onAbort = () => {
      body.deref()?.fail?.(abortReason(signal));
      this.leave();
    };
    signal.addEventListener("abort", this.#onAbort);
    if (signal.aborted) this.#onAbort();
  }

  /** Returns the next whole events or bytes, or nothing at the end of a complete stream. Throws if it is partial. */
  async read(onReconnecting: (reconnecting: boolean) => void): Promise<Bytes | undefined> {
    try {
      while (!this.#outcome) {
        const bytes = await this.#advance(onReconnecting);
        if (bytes?.length) return bytes;
      }
    } catch (error) {
      this.#close();
      throw error;
    }
    this.#close();
    if (this.#outcome !== "complete") throw this.#outcome;
    return undefined;
  }

  leave(): void {
    // A run that has said [DONE] may be saving its answer.
    if (!(this.#closing.signal.aborted || this.#outcome || this.#framer.ended || this.#framer.done)) this.#onLeave();
    this.#close();
  }

  #close(): void {
    if (this.#closing.signal.aborted) return;
    this.#closing.abort();
    this.#call.signal?.removeEventListener("abort", this.#onAbort);
    this.#connection.close();
  }

  async #advance(onReconnecting: (reconnecting: boolean) => void): Promise<Bytes | undefined> {
    const framer = this.#framer;
    if (framer.ended) return this.#end("complete");
    if (framer.overflowed) throw new PartialStreamError("too-large");
    const { signal } = this.#closing;
    const result = await this.#connection.read();
    throwIfAborted(signal);
    if (typeof result !== "string") return result;
    if (framer.raw) return this.#end(result === "closed" ? "complete" : new PartialStreamError("gone"));

    this.#connection.close();
    if (this.#connection.madeProgress) this.#resumer.noteProgress();
    let reported = false;
    function report(reconnecting: boolean): void {
      // Like an event listener, it runs apart, so that it cannot break the stream by throwing.
      if (reconnecting !== reported) queueMicrotask(() => onReconnecting(reconnecting));
      reported = reconnecting;
    }
    // A healthy stream may end with a close and one more request, which is nothing to show.
    report(result !== "closed");
    const answer = await this.#resumer.resume(framer.place, signal, () => report(true)).finally(() => report(false));
    const { status, headers } = answer;
    if (status === 200 && !signal.aborted) {
      this.#connection = new Connection(answer, framer);
      return undefined;
    }
    discard(answer);
    if (status === 204) return this.#end("complete");
    if (status !== 410) throw new PartialStreamError("refused", { status });
    return this.#end(new PartialStreamError("gone", { status, stopped: headers.get("stitch-outcome") === "stopped" }));
  }

  #end(outcome: "complete" | PartialStreamError): Bytes | undefined {
    this.#outcome = outcome;
    return this.#framer.remainder?.();
  }
}
