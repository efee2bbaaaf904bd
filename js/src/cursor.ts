/** A place in a relay's stream. On the wire it reads `<stream>.<after>`. */
export interface Cursor {
  readonly stream: string;
  /** How many events come before this place. */
  readonly after: number;
}

/** The header by which a relay marks a stream, with the place at which the response starts. */
export const markHeader = "stitch-cursor";

export function parseCursor(text: string | null): Cursor | undefined {
  // Fifteen digits are safe in a number.
  const [, stream, after] = /^([\w-]+)\.(\d{1,15})$/.exec(text ?? "") ?? [];
  return stream ? { stream, after: Number(after) } : undefined;
}

export function formatCursor(cursor: Cursor): string {
  return `${cursor.stream}.${cursor.after}`;
}
