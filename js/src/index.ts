import { Connection } from "./connection.js";
import { markHeader, parseCursor } from "./cursor.js";
import { Remote } from "./remote.js";
import { bodyOf, imitate } from "./response.js";
import { Source } from "./source.js";

export { type PartialReason, PartialStreamError } from "./error.js";

export interface Options {
  /** Sends every request, resumes and stops too. The default is the global fetch. */
  fetch?: typeof fetch;
  /**
   * Whether aborting the request, or cancelling its body, stops the run. The
   * default is true, except for a stream of Vercel's AI SDK, which also aborts
   * when a component unmounts.
   */
  stopOnAbort?: boolean;
  /** Is given true when a stream has lost its connection, and false once it has another, or has ended. */
  onReconnecting?: (reconnecting: boolean, response: Response) => void;
  /** For how many milliseconds to go on trying without progress. The default is ten minutes. */
  maxOutage?: number;
  /** The most characters that one event may have. The default is 64 Mi, all that a default relay stores. */
  maxEventSize?: number;
}

/**
 * Returns a fetch that resumes the event streams of a Stitch relay. Such a
 * response's body has whole events, each once, and either reaches the stream's
 * end or fails with a `PartialStreamError`. Any other response is untouched.
 *
 * @example
 * const client = new OpenAI({ baseURL, fetch: createFetch() });
 */
export function createFetch(options: Options = {}): typeof fetch {
  // The global is read here, so that the result can take its place.
  const { fetch: send = fetch, maxOutage = 600_000, maxEventSize = 64 * 2 ** 20 } = options;
  if (!(maxOutage >= 0 && maxEventSize > 0)) {
    throw new RangeError("maxOutage must be 0 or more, and maxEventSize more than 0");
  }

  return async (input, init) => {
    const call = { input, init };
    const original = await send(input, init);
    const { status, headers } = original;
    const start = parseCursor(headers.get(markHeader));
    if (status !== 200 || !start || !original.body) return original;
    const remote = Remote.locate(send, call, original);
    if (!remote) return original;

    const source = new Source(new Connection(original.body, headers, start, maxEventSize), remote, {
      maxEventSize,
      maxOutage,
      onReconnecting: (reconnecting) => options.onReconnecting?.(reconnecting, response),
    });
    const stopOnAbort = options.stopOnAbort ?? !headers.has("x-vercel-ai-ui-message-stream");
    const body = bodyOf(source, call, () => {
      if (stopOnAbort) remote.stop();
    });
    const response = imitate(new Response(body, original), original);
    return response;
  };
}
