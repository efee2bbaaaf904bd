import { type Call, signalOf } from "./remote.js";
import type { Source } from "./source.js";

/** Returns a body that reads from the source. `onLeave` is called if the caller aborts or cancels before the end. */
export function bodyOf(source: Source, call: Call, onLeave: () => void): ReadableStream<Uint8Array> {
  const encoder = new TextEncoder();
  let onAbort: () => void;

  function close(): void {
    // This keeps the call alive too: in Node, a Request's signal goes deaf once the Request is collected.
    signalOf(call)?.removeEventListener("abort", onAbort);
    source.close();
  }
  function leave(): void {
    if (source.closed) return;
    close();
    onLeave();
  }

  return new ReadableStream<Uint8Array>(
    {
      start(controller) {
        const signal = signalOf(call);
        onAbort = () => {
          controller.error(signal?.reason);
          leave();
        };
        signal?.addEventListener("abort", onAbort);
        if (signal?.aborted) onAbort();
      },
      async pull(controller) {
        try {
          const text = await source.read();
          if (text) {
            controller.enqueue(encoder.encode(text));
            return;
          }
          controller.close();
        } catch (error) {
          controller.error(error); // does nothing if the caller has left
        }
        close();
      },
      cancel: leave,
    },
    // With no queue, nothing is read ahead of the caller, and an error discards no event.
    { highWaterMark: 0 },
  );
}

/** Gives a response and its clones the fields of the original that no constructor can set. */
export function imitate(response: Response, original: Response): Response {
  return Object.defineProperties(response, {
    url: { value: original.url },
    type: { value: original.type },
    redirected: { value: original.redirected },
    headers: { value: original.headers },
    clone: { value: () => imitate(Response.prototype.clone.call(response), original) },
  });
}
