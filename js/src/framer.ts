import { formatPlace, type Place } from "./mark.js";

/** Decides which of a stream's bytes the caller may have, and keeps its place. */
export interface Framer {
  /** The place after all that `push` has returned. */
  readonly place: Place;
  /** Whether the stream's end has come. */
  readonly ended: boolean;
  /** Whether the answer has said that it is finished, although its stream may not have ended. */
  readonly done?: boolean;
  /** How much is held back. */
  readonly pending?: number;
  /** Whether that has passed the limit. The framer then takes no more. */
  readonly overflowed?: boolean;
  /** Begins a response, with nothing held. */
  begin(headers: Headers): void;
  /** Returns what these bytes complete, which may be nothing. */
  push(bytes: Uint8Array): Uint8Array;
  /** Returns what is held and is due once the stream is over. */
  remainder?(): Uint8Array;
}

/** Passes bytes on as they come, and counts them. */
export class ByteFramer implements Framer {
  #length = Infinity;

  constructor(public place: Place) {}

  get ended(): boolean {
    return this.place.after >= this.#length;
  }

  begin(headers: Headers): void {
    this.#length = Number(headers.get("stitch-length") ?? this.#length);
  }

  push(bytes: Uint8Array): Uint8Array {
    this.place = { stream: this.place.stream, after: this.place.after + bytes.length };
    return bytes;
  }
}

/** Passes on whole events, with LF for every line end, and counts them. */
export class EventFramer implements Framer {
  ended = false;
  done = false;

  readonly #maxSize: number;
  // `begin` sets the rest, anew for each response.
  #decoder!: TextDecoder;
  #afterCR!: boolean;
  /** The line that has not ended yet. */
  #line!: string;
  /** The whole lines since the last blank one. */
  #block!: string;

  constructor(
    public place: Place,
    maxSize: number,
  ) {
    this.#maxSize = maxSize;
  }

  get pending(): number {
    return this.#block.length + this.#line.length;
  }

  get overflowed(): boolean {
    return this.pending > this.#maxSize;
  }

  begin(): void {
    this.#decoder = new TextDecoder();
    this.#afterCR = false;
    this.#line = "";
    this.#block = "";
  }

  push(bytes: Uint8Array): Uint8Array {
    const text = this.#decoder.decode(bytes, { stream: true });
    const skipLF = this.#afterCR && text.startsWith("\n");
    if (text) this.#afterCR = text.endsWith("\r");

    const pieces = text.slice(skipLF ? 1 : 0).split(/\r\n?|\n/);
    let ready = "";
    for (const [index, piece] of pieces.entries()) {
      this.#line += piece;
      if (this.ended || this.overflowed || index === pieces.length - 1) break;
      const line = this.#line;
      this.#line = "";
      ready += line ? this.#takeLine(line) : this.#endBlock();
    }
    return new TextEncoder().encode(ready);
  }

  /** Text that is not SSE is often the server's reason for failing. Half an event is of no use. */
  remainder(): Uint8Array {
    return new TextEncoder().encode(/(^|\n)(data|event|id)[:\n]/.test(this.#block) ? "" : this.#block);
  }

  #takeLine(line: string): string {
    if (line.startsWith(":")) {
      this.ended = line === `:end ${formatPlace(this.place)}`;
      if (this.ended) return "";
      // A heartbeat has no blank line. The caller may have an idle timeout of its own.
      if (!this.#block) return `${line}\n`;
    }
    this.#block += `${line}\n`;
    return "";
  }

  #endBlock(): string {
    const block = this.#block;
    this.#block = "";
    // With the m flag, U+2028 in an event's data would start a line.
    if (/(^|\n)(data|event)[:\n]/.test(block)) {
      this.place = { stream: this.place.stream, after: this.place.after + 1 };
      this.done = /(^|\n)data: ?\[DONE]\n/.test(block);
    }
    return `${block}\n`;
  }
}
