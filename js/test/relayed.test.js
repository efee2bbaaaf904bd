import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { test } from "node:test";

import { createFetch } from "stitch-fetch";

import { answer, end, event, fakeTime, hangs, marked, scripted, sends, serve, settle, status, stream, unreachable, url } from "./helpers.js";

const post = { method: "POST", body: "a prompt" };
const withID = { ...post, headers: { "Stitch-Stream": stream } };
const notYet = status(202, { "stitch-cursor": `${stream}.0`, "stitch-heartbeat": "10" });
const methods = (calls) => calls.map((call) => call.method);

test("each POST gets a new id, and nothing else about it changes", async (t) => {
  const server = await serve(t, answer(200), answer(200), answer(200), answer(200));
  const fetch = createFetch({ relayed: true });
  await fetch(server.url, { method: "post", body: new URLSearchParams("a=1"), headers: [["X-Own", "1"]] });
  await fetch(new Request(server.url, { ...post, headers: { "X-Own": "2" } }));
  await fetch(server.url);
  await fetch(server.url, { ...post, method: "PUT" });
  assert.deepEqual(
    server.requests.slice(0, 2).map(({ headers, body }) => [headers["x-own"], headers["content-type"].split(";")[0], body]),
    [["1", "application/x-www-form-urlencoded", "a=1"], ["2", "text/plain", "a prompt"]],
  );
  const [first, second, ...others] = server.requests.map(({ headers }) => headers["stitch-stream"]);
  assert.match(first + second, /^[\da-f]{64}$/);
  assert.notEqual(first, second);
  assert.deepEqual(others, [undefined, undefined]);
});

test("a request that cannot have been sent fails at once, as it would without", async () => {
  const closed = createServer();
  await once(closed.listen(0, "127.0.0.1"), "listening");
  const { port } = closed.address();
  await once(closed.close(), "close");

  for (const [target, init] of [
    [`http://127.0.0.1:${port}`, post],
    [`http://localhost:${port}`, post],
    ["no URL", post],
    [`http://127.0.0.1:${port}`, { ...post, signal: AbortSignal.abort() }],
  ]) {
    let requests = 0;
    const counting = (...call) => ++requests && fetch(...call);
    const want = await fetch(target, init).catch((error) => error);
    const got = await createFetch({ relayed: true, fetch: counting })(target, init).catch((error) => error);
    await settle();
    assert.deepEqual([got.name, got.message, got.cause?.code, requests], [want.name, want.message, want.cause?.code, 1]);
  }
});

test("an answer that was found again has the request's URL", async () => {
  const { fetch } = scripted(status(504), notYet, sends([event(1), end(1)]));
  const response = await createFetch({ fetch, relayed: true })(url, withID);
  assert.deepEqual([response.status, response.url, await response.text()], [200, url, event(1)]);
});

test("an event stream with no mark gets one warning, if a relay was expected", async (t) => {
  const warn = t.mock.method(console, "warn", () => {});
  const unmarked = () => new Response("data: a\n\n", { headers: { "content-type": "text/event-stream" } });
  await createFetch(scripted(unmarked))(url, post);
  const fetch = createFetch({ ...scripted(status(200), sends([end(0)]), unmarked), relayed: true });
  for (const warnings of [0, 0, 1, 1]) {
    await (await fetch(url, post)).text();
    assert.equal(warn.mock.callCount(), warnings);
  }
  assert.match(warn.mock.calls[0].arguments[0], /stitch proxy/);
});

test("202s that come at once are asked for four times a second", async (t) => {
  const pass = fakeTime(t);
  const { fetch, calls } = scripted(unreachable, notYet);
  createFetch({ fetch, relayed: true })(url, withID);
  await pass(1000);
  assert.deepEqual(calls.slice(2).map((call) => call.time), [0, 250, 500, 750, 1000]);
});

for (const [name, steps, seconds] of [
  ["HEAD gets no answer", [hangs], 40],
  ["the relay goes away while the run has no headers", [notYet, unreachable], 320],
]) {
  test(`the caller gets the first failure if ${name}`, async (t) => {
    const pass = fakeTime(t);
    const first = new Response("gateway", { status: 504 });
    let got;
    createFetch({ ...scripted(() => first, ...steps), relayed: true })(url, withID).then((response) => (got = response));
    await pass(seconds * 1000);
    assert.equal(got, first);
    assert.equal(await got.text(), "gateway");
  });
}

for (const [name, options, steps, want] of [
  ["during the HEAD", {}, [unreachable, hangs, notYet, status(204)], ["POST", "HEAD", "HEAD", "DELETE"]],
  ["during the GET", {}, [unreachable, notYet, hangs, status(204)], ["POST", "HEAD", "GET", "DELETE"]],
  ["with stopOnAbort off", { stopOnAbort: false }, [hangs], ["POST"]],
  ["in an AI SDK turn", {}, [unreachable, status(202, marked(0, { "x-vercel-ai-ui-message-stream": "v1" })), hangs], ["POST", "HEAD", "GET"]],
]) {
  test(`leaving before the headers, ${name}`, async () => {
    const { fetch, calls } = scripted(...steps);
    const controller = new AbortController();
    const calling = createFetch({ fetch, relayed: true, ...options })(url, { ...withID, signal: controller.signal });
    await settle();
    controller.abort();
    await assert.rejects(calling, (error) => error === controller.signal.reason);
    await settle();
    assert.deepEqual(methods(calls), want);
  });
}
