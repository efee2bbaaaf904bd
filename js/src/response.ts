import type { Failable, Source } from "./source.js";

type Body = ReadableStream<Uint8Array>;

// React Native has neither of these, and Safari has long had no byte streams.
const { FinalizationRegistry: Registry, ReadableByteStreamController: hasByteStreams } = globalThis as Partial<typeof globalThis>;

/** As with fetch, a caller that lets go of a body has left it. */
const dropped = Registry && new Registry<Source>((source) => source.leave());

/** Returns a body that reads from the source. The source refers to it only weakly, so that it can be collected. */
export function bodyOf(source: Source, onReconnecting: (reconnecting: boolean) => void): Body {
  // This lives as long as the body, and stands for it: Chromium may collect a stream's own object while it is being read.
  const underlying: UnderlyingByteSource & Failable = {
    type: (hasByteStreams && "bytes") as "bytes",
    start(controller) {
      underlying.fail = (reason) => controller.error(reason);
      source.onAbort(new WeakRef(underlying));
    },
    async pull(controller) {
      const bytes = await source.read(onReconnecting);
      if (bytes) {
        controller.enqueue(bytes);
        return;
      }
      controller.close();
      controller.byobRequest?.respond(0);
    },
    cancel: () => source.leave(),
  };
  dropped?.register(underlying, source);
  // With no queue, nothing is read ahead of the caller, and an error discards no event.
  return new ReadableStream(underlying, { highWaterMark: 0 });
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
