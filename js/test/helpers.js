import { once } from "node:events";
import { createServer } from "node:http";

export const stream = "0123456789abcdef0123456789abcdef";

/** The header of a relay's response that starts after so many events. */
export function marked(after = 0, more = {}) {
  return {
    "content-type": "text/event-stream",
    "content-location": `?stitch_stream=${stream}`,
    "stitch-cursor": `${stream}.${after}`,
    ...more,
  };
}

/** Event n as the relay writes it. */
export function event(n, data = `event ${n}`) {
  return `data: ${data}\nid: ${stream}.${n}\n\n`;
}

/** The end line of a stream of n events. */
export function end(n) {
  return `:end ${stream}.${n}\n`;
}

/** Reads a body to its end or its error. */
export async function drain(response) {
  const chunks = [];
  let error;
  try {
    for await (const chunk of response.body) chunks.push(chunk);
  } catch (thrown) {
    error = thrown;
  }
  return { text: Buffer.concat(chunks).toString(), error };
}

/** Starts a loopback server, and returns its origin. The handler gets each request with its whole body. */
export async function listen(t, handler) {
  const server = createServer(async (request, response) => {
    const body = Buffer.concat(await request.toArray()).toString();
    handler({ method: request.method, url: request.url, headers: request.headers, body }, response);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => {
    server.close();
    server.closeAllConnections();
  });
  return `http://127.0.0.1:${server.address().port}`;
}

/** Starts a loopback server that gives the nth request to the nth handler. */
export async function serve(t, ...handlers) {
  const requests = [];
  return { url: await listen(t, (request, response) => handlers[requests.push(request) - 1](response)), requests };
}

/** A handler for `serve` that gives a whole answer. */
export function answer(status, headers, body) {
  return (response) => response.writeHead(status, headers).end(body);
}

/**
 * A fetch for the tests that choose each chunk, or the time. The nth request gets
 * the result of the nth step, and the last step repeats.
 */
export function scripted(...steps) {
  const calls = [];
  async function fetch(url, init = {}) {
    const after = Number(new URL(url).searchParams.get("stitch_after"));
    calls.push({ ...init, url, after, time: Date.now() });
    return steps[Math.min(calls.length, steps.length) - 1](after, init);
  }
  return { fetch, calls };
}

/** Only scripted fetches are given this. */
export const url = "http://127.0.0.1/chat";

/** A step that sends these chunks, one for each read, and then closes, breaks or hangs. */
export function sends(chunks, end = "close", headers = {}) {
  return (after) => {
    const rest = [...chunks];
    const source = {
      async pull(controller) {
        while (typeof rest[0] === "number") await new Promise((resolve) => setTimeout(resolve, rest.shift()));
        if (rest.length > 0) controller.enqueue(Buffer.from(rest.shift()));
        else if (end === "close") controller.close();
        else if (end === "break") controller.error(new TypeError("terminated"));
      },
    };
    return new Response(new ReadableStream(source, { highWaterMark: 0 }), { headers: marked(after, headers) });
  };
}

export function status(code, headers) {
  return () => new Response(null, { status: code, headers });
}

/** A step that says that the stream is complete at the place that was asked for. */
export function complete(after) {
  return status(204, marked(after))();
}

export function hangs(_after, { signal }) {
  return new Promise((_resolve, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
}

export function unreachable() {
  throw new TypeError("fetch failed");
}

/** Lets every promise that can settle do so. */
export function settle() {
  return new Promise((resolve) => setImmediate(resolve));
}

/** Stops the clock at 0, and returns a function that moves it on. */
export function fakeTime(t) {
  t.mock.timers.enable({ apis: ["setTimeout", "Date"] });
  return async (duration, step = 50) => {
    await settle();
    for (let passed = 0; passed < duration; passed += step) {
      t.mock.timers.tick(step);
      await settle();
    }
  };
}
