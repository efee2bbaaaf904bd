// Runs all the exchanges, on mocked time.
import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { call, check, exchanges, Script } from "./exchanges.js";
import { fakeTime } from "./helpers.js";

/** Returns a fetch that follows a script, with no socket. */
function inMemory(script) {
  return async (url, { method, headers, body, signal }) => {
    const aborted = new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
    const request = { method, url: url.replace("http://127.0.0.1", ""), headers: Object.fromEntries(new Headers(headers)), body: body ?? "" };
    const { status, header, body: text, end = "close" } = await Promise.race([aborted, script.answer(request)]);
    if (!status) throw end === "break" ? new TypeError("fetch failed") : await aborted;
    const chunks = text ? [Buffer.from(text)] : [];
    const start = (controller) => void aborted.catch((reason) => controller.error(reason));
    function pull(controller) {
      if (chunks.length > 0) controller.enqueue(chunks.pop());
      else if (end === "close") controller.close();
      else if (end === "break") controller.error(new TypeError("terminated"));
    }
    const hasBody = status !== 204 && method !== "HEAD";
    return new Response(hasBody ? new ReadableStream({ start, pull }, { highWaterMark: 0 }) : null, { status, headers: header });
  };
}

describe("on mocked time", () => {
  for (const [name, exchange] of exchanges) {
    test(name, async (t) => {
      const pass = fakeTime(t);
      const script = new Script(exchange);
      let over = false;
      const calling = call("http://127.0.0.1", script, exchange, { fetch: inMemory(script) }).finally(() => (over = true));
      while (!over && Date.now() < 900_000) await pass(50);
      assert.ok(over, "the caller still waits");
      await pass(exchange.result.end === "left" ? 30_000 : 0); // the stop goes on
      await pass(60_000, 1000); // for any request that should not come
      check(script, exchange, await calling);
    });
  }
});
