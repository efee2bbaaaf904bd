import { Connection } from "./connection.js";
import { formatCursor, markHeader } from "./cursor.js";
import { PartialStreamError } from "./error.js";
import { Outage } from "./outage.js";
import { discard, type Remote } from "./remote.js";

export interface Settings {
  readonly maxEventSize: number;
  readonly maxOutage: number;
  readonly onReconnecting: (reconnecting: boolean) => void;
}

/** The events of one stream, over as many connections as it takes. */
export class Source {
  readonly #remote: Remote;
  readonly #settings: Settings;
  readonly #closing = new AbortController();
  #connection: Connection;
  #outage: Outage | undefined;
  #reconnecting = false;

  constructor(first: Connection, remote: Remote, settings: Settings) {
    this.#connection = first;
    this.#remote = remote;
    this.#settings = settings;
  }

  get closed(): boolean {
    return this.#closing.signal.aborted;
  }

  /** Returns the next whole events, or nothing at the end of a complete stream. Throws if it is partial. */
  async read(): Promise<string | undefined> {
    for (;;) {
      if (this.#connection.framer.overflowed) throw new PartialStreamError("too-large");
      const result = await this.#connection.read();
      this.#closing.signal.throwIfAborted();
      if ("text" in result) {
        if (result.text) return result.text;
        continue;
      }

      this.#connection.close();
      // Every healthy stream ends with a close and one more request, which is nothing to show.
      if (result.end !== "closed") this.#report(true);
      if (!(await this.#reconnect())) return undefined;
      this.#report(false);
    }
  }

  close(): void {
    this.#closing.abort();
    this.#connection.close();
    this.#report(false);
  }

  /** Replaces the connection, or returns false if the stream is complete. */
  async #reconnect(): Promise<boolean> {
    const { signal } = this.#closing;
    const { cursor } = this.#connection.framer;
    const mark = formatCursor(cursor);
    if (!this.#outage || this.#connection.madeProgress) this.#outage = new Outage(this.#settings.maxOutage);

    let answer: Response | undefined;
    let cause: unknown;
    for (;;) {
      signal.throwIfAborted();
      if (this.#outage.retrying) this.#report(true);
      if (!(await this.#outage.next(answer?.headers.get("retry-after") ?? null, signal))) {
        throw new PartialStreamError("exhausted", { status: answer?.status, cause });
      }
      try {
        answer = await this.#remote.resume(cursor.after, signal);
        cause = undefined;
      } catch (error) {
        answer = undefined;
        cause = error;
        continue;
      }

      // An older relay ignores stitch_after and starts from the first event, so only the mark can be trusted.
      const { status, body, headers } = answer;
      if (status === 200 && body && headers.get(markHeader) === mark && !signal.aborted) {
        this.#connection = new Connection(body, headers, cursor, this.#settings.maxEventSize);
        return true;
      }
      discard(answer);
      if (status === 204 && (headers.get(markHeader) ?? mark) === mark) return false;
      if (status === 410) throw new PartialStreamError("gone", { status });
      if (!answer.ok && !isTemporary(status)) throw new PartialStreamError("refused", { status });
    }
  }

  #report(reconnecting: boolean): void {
    if (reconnecting === this.#reconnecting) return;
    this.#reconnecting = reconnecting;
    // Like an event listener, it runs apart, so that it cannot break the stream by throwing.
    queueMicrotask(() => this.#settings.onReconnecting(reconnecting));
  }
}

function isTemporary(status: number): boolean {
  return status >= 500 || [408, 425, 429].includes(status);
}
