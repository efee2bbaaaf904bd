import assert from "node:assert/strict";
import { EventEmitter, getEventListeners, once } from "node:events";
import { test } from "node:test";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

import { createFetch } from "stitch-fetch";

import { drain, event, fakeTime, marked, scripted, sends, serve, settle, status, stream, unreachable, url } from "./helpers.js";

setFlagsFromString("--expose-gc");
const collectGarbage = runInNewContext("gc");

const methods = (calls) => calls.map((call) => call.method ?? "GET");

for (const [name, call] of Object.entries({
  init: (target, init) => [target, init],
  Request: (target, init) => [new Request(target, init)],
})) {
  test(`the ${name}'s signal closes a resumed connection and stops the run`, async (t) => {
    const seen = new EventEmitter();
    const server = await serve(
      t,
      (response) => response.writeHead(200, marked()).end(),
      (response) => response.on("close", () => seen.emit("close")).writeHead(200, marked()).write(event(1)),
      (response) => response.writeHead(204).end(() => seen.emit("stop")),
    );
    const controller = new AbortController();
    const response = await createFetch()(...call(server.url, { signal: controller.signal, headers: { authorization: "t" } }));
    const reader = response.body.getReader();
    await reader.read();
    collectGarbage();
    await settle();

    const reason = new Error("enough");
    const done = [once(seen, "close"), once(seen, "stop"), assert.rejects(reader.read(), (error) => error === reason)];
    controller.abort(reason);
    await Promise.all(done);
    const { method, url, headers } = server.requests[2];
    assert.deepEqual([method, url, headers.authorization], ["DELETE", `/?stitch_stream=${stream}`, "t"]);
  });
}

const aiSDK = { "x-vercel-ai-ui-message-stream": "v1" };

for (const [name, options, headers, want] of [
  ["stops the run", {}, {}, ["GET", "DELETE"]],
  ["only disconnects with stopOnAbort off", { stopOnAbort: false }, {}, ["GET"]],
  ["only disconnects an AI SDK stream", {}, aiSDK, ["GET"]],
  ["stops an AI SDK stream with stopOnAbort on", { stopOnAbort: true }, aiSDK, ["GET", "DELETE"]],
]) {
  for (const how of ["aborting", "cancelling", "both"]) {
    test(`${how} ${name}`, async () => {
      const { fetch, calls } = scripted(sends([event(1)], "hang", headers), status(204));
      const controller = new AbortController();
      const response = await createFetch({ fetch, ...options })(url, { signal: controller.signal });
      if (how !== "aborting") await response.body.cancel();
      if (how !== "cancelling") controller.abort();
      await settle();
      assert.deepEqual(methods(calls), want);
    });
  }
}

test("a response that is dropped is left, but not while its body is kept", async () => {
  const { fetch, calls } = scripted(sends([event(1)], "hang"), sends([event(1)], "hang"), status(204));
  const resuming = createFetch({ fetch, onReconnecting() {} });
  const { signal } = new AbortController();
  const { body } = await resuming(`${url}/kept`, { signal });
  await resuming(`${url}/dropped`, { signal }).then(() => {});
  while (calls.length < 3) {
    collectGarbage();
    await settle();
  }
  assert.equal(String(Buffer.from((await body.getReader().read()).value)), event(1));
  assert.deepEqual(calls.slice(2).map((call) => [call.method, call.url]), [["DELETE", `${url}/dropped?stitch_stream=${stream}`]]);
});

test("an abort fails a body that is not being read", async () => {
  const controller = new AbortController();
  const response = await createFetch(scripted(sends([], "hang"), status(204)))(url, { signal: controller.signal });
  const { closed } = response.body.getReader();
  controller.abort();
  await assert.rejects(closed, { name: "AbortError" });
});

test("by default, a stop that fails is a warning", async (t) => {
  const warn = t.mock.method(console, "warn", () => {});
  await (await createFetch(scripted(sends([], "hang"), status(403)))(url)).body.cancel();
  await settle();
  assert.deepEqual(warn.mock.calls.map((call) => call.arguments[0].message), ["The run could not be stopped (HTTP 403)"]);
});

test("an abort just as the headers come stops the run", async () => {
  const controller = new AbortController();
  const first = (after) => {
    controller.abort();
    return sends([event(1)])(after);
  };
  const { fetch, calls } = scripted(first, status(204));
  const { text, error } = await drain(await createFetch({ fetch })(url, { signal: controller.signal }));
  assert.deepEqual([text, error.name, methods(calls)], ["", "AbortError", ["GET", "DELETE"]]);
});

test("an abort ends a wait, and nothing more is tried", async (t) => {
  const pass = fakeTime(t);
  const { fetch, calls } = scripted(sends([]), status(503, { "retry-after": "20" }), status(204));
  const controller = new AbortController();
  const reports = [];
  const onReconnecting = (reconnecting) => reports.push(reconnecting);
  const result = drain(await createFetch({ fetch, onReconnecting })(url, { signal: controller.signal }));
  await settle();
  controller.abort();
  assert.equal((await result).error.name, "AbortError");
  await pass(60_000);
  assert.deepEqual(methods(calls), ["GET", "GET", "DELETE"]);
  assert.deepEqual(reports, [true, false]);
});

test("an abort ends a resume that has no headers yet", async () => {
  const { fetch, calls } = scripted(sends([]), (_after, { signal }) => once(signal, "abort").then(unreachable), status(204));
  const controller = new AbortController();
  const result = drain(await createFetch({ fetch })(url, { signal: controller.signal }));
  await settle();
  controller.abort();
  assert.equal((await result).error.name, "AbortError");
  assert.deepEqual(calls.slice(1).map((call) => call.signal.aborted), [true, false]);
});

for (const code of [204, 410]) {
  test(`after ${code} the signal is let go`, async () => {
    const { fetch, calls } = scripted(sends([event(1)]), status(code, marked(1)));
    const controller = new AbortController();
    await drain(await createFetch({ fetch })(url, { signal: controller.signal }));
    assert.deepEqual(getEventListeners(controller.signal, "abort"), []);
    controller.abort();
    assert.deepEqual(methods(calls), ["GET", "GET"]);
  });
}
