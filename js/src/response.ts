import type { Call } from "./call.js";
import { abortReason } from "./error.js";
import type { Source } from "./source.js";

type Body = ReadableStream<Uint8Array>;

/** Returns a body that reads from the source. `onLeave` is called if the caller aborts or cancels while the run is at work. */
export function bodyOf(source: Source, call: Call, onLeave: () => void): Body {
  let onAbort: () => void;

  function close(): void {
    // This keeps the call alive too: in Node, a Request's signal goes deaf once the Request is collected.
    call.signal?.removeEventListener("abort", onAbort);
    source.close();
  }
  function leave(): void {
    const { running } = source;
    close();
    if (running) onLeave();
  }

  return new ReadableStream<Uint8Array>(
    {
      start(controller) {
        const { signal } = call;
        if (!signal) return;
        onAbort = () => {
          controller.error(abortReason(signal));
          leave();
        };
        signal.addEventListener("abort", onAbort);
        if (signal.aborted) onAbort();
      },
      async pull(controller) {
        try {
          const bytes = await source.read();
          if (bytes) {
            controller.enqueue(bytes);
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

/** Returns a 200 that has the body, and is otherwise like the original. */
export function responseOf(body: Body, original: Response, url: string): Response {
  const { statusText, headers, type, redirected } = original;

  /** Sets the fields that no constructor can. */
  function imitate(response: Response, clone = () => imitate(Response.prototype.clone.call(response))): Response {
    return define(response, { url, type, redirected, headers, clone });
  }

  function create(stream: Body): Response {
    const response = new Response(stream, { statusText, headers });
    if (response.body) return imitate(response);

    // React Native's Response takes no stream. Its json and formData call text.
    const bytes = (): Promise<Uint8Array<ArrayBuffer>> => readAll(stream, response);
    Object.defineProperty(response, "body", { get: () => stream });
    define(response, {
      bytes,
      arrayBuffer: async () => (await bytes()).buffer,
      text: async () => new TextDecoder().decode(await bytes()),
      blob: async () => new Blob([await bytes()]),
    });
    return imitate(response, () => {
      const [kept, given] = stream.tee();
      stream = kept;
      return create(given);
    });
  }
  return create(body);
}

function define(response: Response, fields: Partial<Response>): Response {
  for (const [name, value] of Object.entries(fields)) Object.defineProperty(response, name, { value });
  return response;
}

async function readAll(stream: Body, owner: Response): Promise<Uint8Array<ArrayBuffer>> {
  const reader = stream.getReader();
  define(owner, { bodyUsed: true });
  const chunks: Uint8Array[] = [];
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) chunks.push(chunk.value);
  const all = new Uint8Array(chunks.reduce((size, chunk) => size + chunk.length, 0));
  let offset = 0;
  for (const chunk of chunks) {
    all.set(chunk, offset);
    offset += chunk.length;
  }
  return all;
}
