import { Call } from "./call.js";
import { ByteFramer, EventFramer } from "./framer.js";
import { bytesMark, isEventStream, kindOf, markOf } from "./mark.js";
import { type Answer, sendRelayed, type Settings } from "./relayed.js";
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
   * Whether aborting the request, or cancelling or dropping its body, stops the
   * run. The default is true, except for a stream of Vercel's AI SDK, which also
   * aborts when a component unmounts.
   */
  stopOnAbort?: boolean;
  /** Is called if such a stop was refused, or did not get through in 30 s. The default is `console.warn`. */
  onStopFailed?: (error: Error) => void;
  /** Is given true when a stream has lost its connection, and false once it has another, or has ended. */
  onReconnecting?: (reconnecting: boolean, response: Response) => void;
  /** For how many milliseconds to go on trying without progress. The default is five minutes. */
  maxOutage?: number;
  /** The most bytes that one event may have. The default is 64 MiB, all that a default relay stores. */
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
  const { fetch: send = fetch, onStopFailed = console.warn, maxOutage = 300_000, maxEventSize = 64 * 2 ** 20 } = options;
  if (!(maxOutage >= 0 && maxEventSize > 0)) {
    throw new RangeError("maxOutage must be 0 or more, and maxEventSize more than 0");
  }
  let warned = false;

  const leave: Settings["leave"] = (stop, answer) => {
    if (options.stopOnAbort ?? !answer?.headers.has("x-vercel-ai-ui-message-stream")) stop().catch(onStopFailed);
  };

  /** Returns nothing for a response that is no relay's stream. */
  function sourceOf(call: Call, { response, remote: found }: Answer, url: string): Source | undefined {
    const kind = call.method === "HEAD" ? undefined : kindOf(response);
    const start = kind && markOf(response, kind);
    const remote = start && (Remote.of(call, response, url, kind, start.stream) ?? found);
    if (!remote) return undefined;
    const framer = kind.mark === bytesMark ? new ByteFramer(start) : new EventFramer(start, maxEventSize);
    return new Source(call, response, framer, new Resumer(remote, maxOutage, response, kind), () => leave(() => remote.stop(), response));
  }

  return async (input, init) => {
    const call = new Call(send, input, init);
    const relayed = options.relayed && call.method === "POST" && !call.signal?.aborted;
    const answer: Answer = relayed ? await sendRelayed(call, { maxOutage, leave }) : { response: await call.send() };
    const { response: original, remote: found } = answer;
    // What was found at its location still answers the caller's URL.
    const url = found ? call.url : original.url;
    if (found && original.status === 204) return responseOf(new ReadableStream({ start: (empty) => empty.close() }), original, url);

    const source = sourceOf(call, answer, url);
    if (source) {
      const response: Response = responseOf(
        bodyOf(source, (reconnecting) => options.onReconnecting?.(reconnecting, response)),
        original,
        url,
      );
      return response;
    }
    if (relayed && !warned && original.ok && isEventStream(original)) {
      warned = true;
      console.warn("stitch-fetch: no relay has marked this stream, so a cut may pass for its end. With no relay, use `stitch proxy`.");
    }
    return original;
  };
}
