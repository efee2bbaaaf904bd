import { formatPlace, type Place } from "./mark.js";

/** Decides which of a stream's bytes the caller may have, and keeps its place. */
export interface Framer {
  /** The place after all that `push` has returned. */
  readonly place: Place;
  /** Whether the stream's end has come. */
  readonly ended: boolean;
  /** Whether the answer has said that it is finished, although its stream may not have ended. */
  readonly done?: boolean;
  /** Whether the body has turned out to hold no events. It then passes as it comes, and cannot be resumed. */
  readonly raw?: boolean;
  /** How much is held back. */
  readonly pending?: number;
  /** Whether that has passed the limit. The framer then takes no more. */
  readonly overflowed?: boolean;
  /** Begins a response, with nothing held. */
  begin(headers: Headers): void;
  /** Returns what these bytes complete, which may be nothing, in a buffer that the caller may keep. */
  push(bytes: Uint8Array): Bytes;
  /** Returns what is held and is due once the stream is over. */
  remainder?(): Bytes | undefined;
}

export type Bytes = Uint8Array<ArrayBuffer>;

/** Passes bytes on as they come, and counts them. */
export class ByteFramer implements Framer {
  #length = Infinity;

  constructor(readonly place: Place) {}

  get ended(): boolean {
    return this.place.after >= this.#length;
  }

  begin(headers: Headers): void {
    this.#length = Number(headers.get("stitch-length") ?? this.#length);
  }

  push(bytes: Uint8Array): Bytes {
    this.place.after += bytes.length;
    return new Uint8Array(bytes);
  }
}

const LF = 10;
const CR = 13;
const COLON = 58;

/** The bytes that hold a `data: [DONE]` line, an id line and a blank one. */
const lookBack = 70;

/** Passes on whole events, with LF for every line end, and counts them. */
export class EventFramer implements Framer {
  ended = false;
  done = false;
  raw = false;
  overflowed = false;
  pending = 0;

  readonly #maxSize: number;
  /** Its first `pending` bytes are held. */
  #buffer = new Uint8Array();
  /** Where the line starts that has not ended yet. */
  #line = 0;
  #afterCR = false;
  /** What the held lines are part of. Text that is not SSE is nothing. */
  #block: "id" | "event" | "done" | undefined;

  constructor(
    readonly place: Place,
    maxSize: number,
  ) {
    this.#maxSize = maxSize;
  }

  begin(): void {
    this.pending = this.#line = 0;
    this.#afterCR = false;
    this.#block = undefined;
  }

  push(bytes: Uint8Array): Bytes {
    const before = this.pending;
    let ready = 0;
    if (!this.raw) {
      const skipped = this.#hold(bytes, before) > this.#maxSize || this.#afterCR ? 0 : this.#skipEvents(bytes);
      if (skipped) ready = this.#line = before + skipped;
      const unread = bytes.subarray(skipped);
      if (this.#afterCR || unread.includes(CR)) this.#hold(this.#withLF(unread), before + skipped);
      ready = this.#readLines(before + skipped, ready);
    }
    return this.#take(this.raw ? this.#hold(bytes, before) : ready);
  }

  /** Text that is not SSE is often the server's reason for failing. Half an event is of no use. */
  remainder(): Bytes | undefined {
    return this.#block ? undefined : this.#take(this.#line);
  }

  /** The caller gets LF alone, so that no drop can fall between a CR and its LF. */
  #withLF(bytes: Uint8Array): Uint8Array {
    return Uint8Array.from(
      bytes.filter((byte) => {
        const endsCRLF = this.#afterCR && byte === LF;
        this.#afterCR = byte === CR;
        return !endsCRLF;
      }),
      (byte) => (byte === CR ? LF : byte),
    );
  }

  /** Puts bytes after the first `at` that are held, and returns how many are held then. */
  #hold(bytes: Uint8Array, at: number): number {
    const old = this.#buffer;
    this.pending = at + bytes.length;
    if (this.pending > old.length) (this.#buffer = new Uint8Array(this.pending + at)).set(old);
    this.#buffer.set(bytes, at);
    return this.pending;
  }

  #take(size: number): Bytes {
    const taken = this.#buffer.subarray(0, size);
    if (size > 0) this.#buffer = this.#buffer.slice(size, this.pending);
    this.pending -= size;
    this.#line = Math.max(this.#line - size, 0);
    return taken;
  }

  /** Reads the lines that have ended from `from` on, and returns how many bytes the caller may have. */
  #readLines(from: number, ready: number): number {
    const held = this.#buffer.subarray(0, this.pending);
    for (let end; ; this.#line = end) {
      const start = this.#line;
      end = held.indexOf(LF, Math.max(start, from)) + 1;
      if (end === start + 1) {
        this.#endBlock();
        ready = end;
        continue;
      }
      this.overflowed = (end || held.length) - ready > this.#maxSize;
      this.raw = !this.place.after && !this.#block && opensRaw(held.subarray(start, end || undefined));
      if (!end || this.overflowed || this.raw) return ready;

      if (held[start] === COLON) {
        this.ended = isField(held, start, `:end ${formatPlace(this.place)}`);
        if (this.ended) return ready;
        // A heartbeat has no blank line. The caller may have an idle timeout of its own.
        if (ready === start) ready = end;
      } else if (isField(held, start, "data")) {
        const value = start + "data:".length;
        this.#block = isField(held, value, " [DONE]") || isField(held, value, "[DONE]") ? "done" : "event";
      } else if (isField(held, start, "event")) {
        this.#block = "event";
      } else if (isField(held, start, "id")) {
        this.#block ??= "id";
      }
    }
  }

  #endBlock(): void {
    if (this.#block && this.#block !== "id") {
      this.place.after++;
      this.done = this.#block === "done";
    }
    this.#block = undefined;
  }

  /**
   * Counts a backlog by its last event, whose last line says its place, and reads no other.
   * Returns the bytes up to that event's end, or 0 if it has no id.
   */
  #skipEvents(bytes: Uint8Array): number {
    let end = bytes.length;
    while (end > 0 && (bytes[end - 1] !== LF || bytes[end - 2] !== LF)) end--;
    // The line before the id must be at hand too, since it may be [DONE].
    const last = end > lookBack ? /(\ndata: ?\[DONE])?\nid: (.*)\.(\d+)\n\n$/.exec(textOf(bytes.subarray(end - lookBack, end))) : null;
    if (last?.[2] !== this.place.stream) return 0;
    this.place.after = Number(last[3]);
    this.done = !!last[1];
    this.#block = undefined;
    return end;
  }
}

function textOf(bytes: Uint8Array): string {
  return String.fromCharCode.apply(null, bytes as unknown as number[]);
}

/** Whether the line at a position is this text, alone or before a colon. */
function isField(bytes: Uint8Array, at: number, text: string): boolean {
  for (let i = 0; i < text.length; i++) if (bytes[at++] !== text.charCodeAt(i)) return false;
  return bytes[at] === LF || bytes[at] === COLON;
}

/** Whether a line, which may not have ended, can no longer be a field, a comment or white space. */
function opensRaw(line: Uint8Array): boolean {
  const head = textOf(line.subarray(0, 64)).replace("\n", ":").trimStart();
  return !["data:", "event:", "id:", "retry:", ":"].some((field) => field.startsWith(head) || head.startsWith(field));
}
