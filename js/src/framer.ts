import { type Cursor, parseCursor } from "./cursor.js";

/**
 * Turns the bytes of one connection into whole events, and counts them. What is
 * left of an event when the connection ends is discarded with its framer.
 */
export class Framer {
  /** The place after the last event that `push` has returned. */
  cursor: Cursor;
  /** Whether an id or a comment has come. A bare stream has neither, and no heartbeats. */
  sawRelayLine = false;

  readonly #maxSize: number;
  readonly #decoder = new TextDecoder();
  #afterCR = false;
  /** The line that has not ended yet. */
  #line = "";
  /** The whole lines since the last blank one. */
  #block = "";
  #blockIsEvent = false;
  #blockID: Cursor | undefined;

  constructor(start: Cursor, maxSize: number) {
    this.cursor = start;
    this.#maxSize = maxSize;
  }

  /** The length of the unfinished event. */
  get pending(): number {
    return this.#block.length + this.#line.length;
  }

  /** Whether the unfinished event has passed the limit. The framer then takes no more. */
  get overflowed(): boolean {
    return this.pending > this.#maxSize;
  }

  /** Returns the text that these bytes complete, with LF for every line end. */
  push(bytes: Uint8Array): string {
    const text = this.#decoder.decode(bytes, { stream: true });
    const skipLF = this.#afterCR && text.startsWith("\n");
    if (text) this.#afterCR = text.endsWith("\r");

    const pieces = text.slice(skipLF ? 1 : 0).split(/\r\n?|\n/);
    let ready = "";
    for (const [index, piece] of pieces.entries()) {
      this.#line += piece;
      if (this.overflowed || index === pieces.length - 1) break;
      const line = this.#line;
      this.#line = "";
      ready += line ? this.#takeLine(line) : this.#endBlock();
    }
    return ready;
  }

  #takeLine(line: string): string {
    if (line.startsWith(":")) {
      this.sawRelayLine = true;
      // A heartbeat has no blank line. The caller may have an idle timeout of its own.
      if (!this.#block) return `${line}\n`;
    } else if (line.startsWith("id:")) {
      this.sawRelayLine = true;
      this.#blockID = parseCursor(line.slice("id:".length).trim());
    } else if (/^(data|event)(:|$)/.test(line)) {
      this.#blockIsEvent = true;
    }
    this.#block += `${line}\n`;
    return "";
  }

  #endBlock(): string {
    const { stream, after } = this.cursor;
    if (this.#blockID?.stream === stream) {
      this.cursor = this.#blockID;
    } else if (this.#blockIsEvent) {
      this.cursor = { stream, after: after + 1 };
    }
    const block = `${this.#block}\n`;
    this.#block = "";
    this.#blockIsEvent = false;
    this.#blockID = undefined;
    return block;
  }
}
