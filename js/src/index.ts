import { Call } from "./call.js";
import { emptyBody } from "./connection.js";
import { ByteFramer, EventFramer } from "./framer.js";
import { bytesMark, kindOf, markOf } from "./mark.js";
import { type Answer, sendRelayed } from "./relayed.js";
import { Remote } from "./remote.js";
import { bodyOf, responseOf } from "./response.js";
import { Resumer } from "./resumer.js";
import { Source } from "./source.js";

export { type PartialReason, PartialStreamError } from "./error.js";

export interface Options {
  /** Sends every request, resumes and stops too. The default is the global fetch. */
  fetch?: typeof fetch;
  /**
   * Says that POSTs go to a relay. Each then gets a `Stitch-Stream` header, by
   * which it can be resumed or stopped even before its response has headers.
   */
  relayed?: boolean;
  /**
   * Whether aborting the request, or cancelling its body, stops the run. The
   * default is true, except for a stream of Vercel's AI SDK, which also aborts
   * when a component unmounts.
   */
  stopOnAbort?: boolean;
  /** Is given true when a stream has lost its connection, and false once it has another, or has ended. */
  onReconnecting?: (reconnecting: boolean, response: Response) => void;
  /** For how many milliseconds to go on trying without progress. The default is five minutes. */
  maxOutage?: number;
  /** The most characters that one event may have. The default is 64 Mi, all that a default relay stores. */
  maxEventSize?: number;
}

/**
 * Returns a fetch that resumes the answers of a Stitch relay. Such a response's
 * body has whole events, or the answer's bytes, each once. It either reaches its
 * end or fails with a `PartialStreamError`. Any other response is untouched.
 *
 * @example
 * const client = new OpenAI({ baseURL, fetch: createFetch({ relayed: true }) });
 */
export function createFetch(options: Options = {}): typeof fetch {
  // The global is read here, so that the result can take its place.
  const { fetch: send = fetch, maxOutage = 300_000, maxEventSize = 64 * 2 ** 20 } = options;
  if (!(maxOutage >= 0 && maxEventSize > 0)) {
    throw new RangeError("maxOutage must be 0 or more, and maxEventSize more than 0");
  }
  const stops = (answer?: Response): boolean => options.stopOnAbort ?? !answer?.headers.has("x-vercel-ai-ui-message-stream");

  function resuming(call: Call, { response: original, remote: found }: Answer): Response {
    // What was found at its location still answers the caller's URL.
    const url = found ? call.url : original.url;
    if (found && original.status === 204) return responseOf(emptyBody(), original, url);

    const kind = call.method === "HEAD" ? undefined : kindOf(original);
    const start = kind && markOf(original, kind);
    const remote = start && (found ?? Remote.of(call, original, kind, start.stream));
    if (!remote) return original;

    const framer = kind.mark === bytesMark ? new ByteFramer(start) : new EventFramer(start, maxEventSize);
    const resumer = new Resumer(remote, maxOutage, original, kind);
    const source = new Source(original, framer, resumer, (reconnecting) => options.onReconnecting?.(reconnecting, response));
    const body = bodyOf(source, call, () => {
      if (stops(original)) remote.stop();
    });
    const response = responseOf(body, original, url);
    return response;
  }

  return async (input, init) => {
    const call = new Call(send, input, init);
    const relayed = options.relayed && call.method === "POST" && !call.signal?.aborted;
    return resuming(call, relayed ? await sendRelayed(call, { maxOutage, stops }) : { response: await call.send() });
  };
}
