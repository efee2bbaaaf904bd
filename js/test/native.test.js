// React Native takes its Response, Headers and AbortController from these two packages. expo/fetch brings a streamed body.
import assert from "node:assert/strict";
import { test } from "node:test";

import { AbortController, AbortSignal } from "abort-controller";
import { createFetch } from "stitch-fetch";
import { Headers, Request, Response } from "whatwg-fetch";

import { end, event, marked, settle, stream, url } from "./helpers.js";

Object.assign(globalThis, { AbortController, AbortSignal, Headers, Request, Response });

/** Like expo/fetch: an answer is no Response, always has a body, and has new headers each time. */
function expoFetch(...answers) {
  const methods = [];
  async function fetch(url, { method = "GET" } = {}) {
    const [status, headers, ...chunks] = answers[methods.push(method) - 1];
    const pull = (controller) => (chunks.length > 0 ? chunks[0] && controller.enqueue(Buffer.from(chunks.shift())) : controller.close());
    return {
      url, status, statusText: "", redirected: false, type: "default",
      body: new ReadableStream({ pull }, { highWaterMark: 0 }),
      get headers() {
        return new Headers(headers);
      },
    };
  }
  return { fetch, methods };
}

const hang = null;

test("a body streams, and resumes after a wait", async () => {
  const { fetch } = expoFetch([200, marked(), event(1), "data: ha"], [503, {}], [200, marked(1), event(2), end(2)]);
  const response = await createFetch({ fetch })(url, { signal: new AbortController().signal });
  assert.ok(response instanceof Response && response.ok);
  const chunks = [];
  for await (const chunk of response.body) chunks.push(String(Buffer.from(chunk)));
  assert.deepEqual(chunks, [event(1), event(2)]);
});

test("a response and its clones can be read whole, once", async () => {
  const at = (after) => ({ "content-type": "application/json", "stitch-offset": `${stream}.${after}`, "stitch-length": "8" });
  const { fetch } = expoFetch([504, {}], [200, at(0)], [200, at(0), '{"a'], [200, at(3), '":12}']);
  const response = await createFetch({ fetch, relayed: true })(url, { method: "POST", headers: { "stitch-stream": stream } });
  assert.equal(await response.clone().text(), '{"a":12}');
  assert.equal(String(Buffer.from(await response.clone().arrayBuffer())), '{"a":12}');
  assert.equal(await (await response.clone().blob()).text(), '{"a":12}');
  assert.equal(response.bodyUsed, false);
  assert.deepEqual(await response.json(), { a: 12 });
  assert.equal(response.bodyUsed, true);
  await assert.rejects(response.text(), TypeError);
});

test("an abort fails the body and stops the run", async () => {
  const { fetch, methods } = expoFetch([200, marked(), event(1), hang], [204, {}]);
  const controller = new AbortController();
  const reading = (await createFetch({ fetch })(url, { signal: controller.signal })).text();
  await settle();
  controller.abort();
  await assert.rejects(reading, { name: "AbortError" });
  assert.deepEqual(methods, ["GET", "DELETE"]);
});
