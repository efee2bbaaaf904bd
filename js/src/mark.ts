/** A place in a relay's stream. On the wire it reads `<stream>.<after>`. */
export interface Place {
  readonly stream: string;
  /** How many events, or bytes, come before this place. */
  after: number;
}

/** The headers by which a relay marks a response, with the place at which it starts. */
export const eventsMark = "stitch-cursor";
export const bytesMark = "stitch-offset";

/** What stays the same in every response of one stream. */
export interface Kind {
  readonly mark: typeof eventsMark | typeof bytesMark;
  readonly mediaType: string;
}

export function formatPlace(place: Place): string {
  return `${place.stream}.${place.after}`;
}

/** Returns a response's mark. With no kind, either mark will do. */
export function markOf({ headers }: Response, kind?: Kind): Place | undefined {
  const text = kind ? headers.get(kind.mark) : (headers.get(eventsMark) ?? headers.get(bytesMark));
  // Fifteen digits are safe in a number.
  const [, stream, after] = /^([\w-]+)\.(\d{1,15})$/.exec(text ?? "") ?? [];
  return stream ? { stream, after: Number(after) } : undefined;
}

function mediaTypeOf({ headers }: Response): string {
  return (headers.get("content-type") ?? "").replace(/\s*;.*/, "").toLowerCase();
}

export function isEventStream(response: Response): boolean {
  return mediaTypeOf(response) === "text/event-stream";
}

/** Returns the kind of stream that a response carries, if it is a relay's. */
export function kindOf(response: Response): Kind | undefined {
  const { status, headers, body } = response;
  // A route may copy a stream's headers onto an answer that is none.
  const mark = isEventStream(response) && headers.has(eventsMark) ? eventsMark : bytesMark;
  return status === 200 && headers.has(mark) && body ? { mark, mediaType: mediaTypeOf(response) } : undefined;
}
