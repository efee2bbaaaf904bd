import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";

import { createFetch, PartialStreamError } from "stitch-fetch";

import { answer, complete, drain, end, event, marked, scripted, sends, serve, stream, url } from "./helpers.js";

const post = {
  method: "POST",
  body: "a prompt",
  headers: { authorization: "Bearer t", "content-type": "text/plain", "last-event-id": `${stream}.0` },
};

for (const [name, call] of Object.entries({
  "a string": (target) => [target, post],
  "a URL": (target) => [new URL(target), { ...post, headers: Object.entries(post.headers) }],
  "a Request": (target) => [new Request(target, post)],
  "a Request and an init": (target) => [new Request(target, { headers: { authorization: "old" } }), post],
  "a streamed body": (target) => [target, { ...post, body: new Blob([post.body]).stream(), duplex: "half" }],
})) {
  test(`${name} is sent once, and resumed by GET with its headers`, async (t) => {
    const location = { "content-location": `?sig=a%20b,c&stitch_stream=${stream}` };
    const server = await serve(t, answer(200, marked(0, location), `${event(1)}data: ha`), answer(200, marked(1), event(2)), answer(204, marked(2)));
    const response = await createFetch()(...call(`${server.url}/v1/chat?sig=a%20b,c`));
    assert.equal(await response.text(), event(1) + event(2));

    const resume = `/v1/chat?sig=a%20b,c&stitch_stream=${stream}&stitch_after=`;
    assert.deepEqual(
      server.requests.map(({ method, url, body, headers }) => [method, url, body, headers.authorization]),
      [
        ["POST", "/v1/chat?sig=a%20b,c", "a prompt", "Bearer t"],
        ["GET", `${resume}1`, "", "Bearer t"],
        ["GET", `${resume}2`, "", "Bearer t"],
      ],
    );
    assert.equal(server.requests[1].headers["content-type"], undefined);
    assert.equal(server.requests[1].headers["last-event-id"], undefined);
  });
}

test("a resume keeps the request's credentials, and options that only its fetch knows", async () => {
  const { fetch, calls } = scripted(sends([]), complete);
  const request = new Request(url, { credentials: "include" });
  const send = (input, init) => fetch(input.url ?? input, init);
  await drain(await createFetch({ fetch: send })(request, { dispatcher: "mine" }));
  assert.equal(calls[1].credentials, "include");
  assert.equal(calls[1].dispatcher, "mine");
});

test("the response and its clone have the original's fields", async (t) => {
  const server = await serve(
    t,
    answer(307, { location: "/moved" }),
    (response) => response.writeHead(200, "Fine", marked(0, { "set-cookie": ["a=1", "b=2"] })).end(event(1)),
    answer(204, marked(1)),
  );
  const response = await createFetch()(server.url, post);
  for (const each of [response.clone(), response]) {
    assert.ok(each instanceof Response);
    assert.deepEqual(
      [each.url, each.status, each.statusText, each.redirected, each.type, each.headers.getSetCookie()],
      [`${server.url}/moved`, 200, "Fine", true, "basic", ["a=1", "b=2"]],
    );
    assert.equal(await each.text(), event(1));
  }
  assert.match(server.requests[2].url, /^\/moved\?/);
  assert.equal(server.requests[2].headers.authorization, "Bearer t");
});

for (const [name, init] of Object.entries({
  JSON: { headers: { "content-type": "application/json" } },
  "a stream with no mark": { headers: { "content-type": "text/event-stream", "content-location": "?stitch_stream=x" } },
  "a refusal": { status: 410, headers: marked() },
  "a malformed mark": { headers: marked(-1) },
  "no location": { headers: marked(0, { "content-location": "" }) },
  "a location that is no URL": { headers: marked(0, { "content-location": "http://" }) },
  "a location in another origin": { headers: marked(0, { "content-location": "//127.0.0.1:81/chat" }) },
})) {
  test(`a response is untouched: ${name}`, async () => {
    const original = new Response("data: half", init);
    const response = await createFetch(scripted(() => original))(url);
    assert.equal(response, original);
    assert.equal(await response.text(), "data: half");
  });
}

test("a first request that fails is not sent again", async (t) => {
  const server = await serve(t, (response) => response.destroy());
  await assert.rejects(createFetch()(server.url, post), TypeError);
  assert.equal(server.requests.length, 1);
});

test("after a redirect to another origin, a resume has no credential that fetch took off", async (t) => {
  const other = await serve(t, answer(200, marked(), event(1)), answer(204, marked(1)));
  const home = await serve(t, answer(307, { location: other.url }));
  const response = await createFetch()(home.url, { headers: { authorization: "Bearer t", cookie: "a=1" } });
  assert.equal(await response.text(), event(1));
  const sent = other.requests.flatMap(({ headers }) => [headers.authorization, headers.cookie]);
  assert.deepEqual(sent, Array(4).fill(undefined));
});

test("a resume follows no redirect", async (t) => {
  const other = await serve(t, answer(204));
  const home = await serve(t, answer(200, marked(), event(1)), answer(302, { location: other.url }));
  const { error } = await drain(await createFetch()(home.url, post));
  assert.equal(error.reason, "refused");
  assert.equal(other.requests.length, 0);
});

for (const [code, reason] of [[410, "gone"], [401, "refused"], [404, "refused"]]) {
  test(`${code} is an error after the last whole event`, async (t) => {
    const server = await serve(t, answer(200, marked(), `${event(1)}data: ha`), answer(code));
    const { text, error } = await drain(await createFetch()(server.url));
    assert.equal(text, event(1));
    assert.ok(error instanceof PartialStreamError);
    assert.deepEqual([error.name, error.reason, error.status], ["PartialStreamError", reason, code]);
    assert.ok(!error.message.includes(stream), "a stream's id is a credential");
  });
}

test("a whole stream leaves its connection open for the next request", async (t) => {
  const sockets = new Set();
  const closed = [];
  function whole(response) {
    sockets.add(response.socket);
    closed.push(once(response, "close"));
    response.writeHead(200, marked()).write(event(1) + end(1));
    setTimeout(() => response.end(), 20);
  }
  const server = await serve(t, whole, whole, whole, whole);
  for (let n = 0; n < 4; n++) {
    assert.equal(await (await createFetch()(server.url)).text(), event(1));
    await Promise.all(closed);
  }
  assert.ok(sockets.size <= 2, `${sockets.size} connections`); // a request may come just before the last one's is free
});

test("it can take the global fetch's place", async (t) => {
  const server = await serve(t, answer(200, marked(), event(1)), answer(204, marked(1)));
  t.mock.method(globalThis, "fetch", createFetch());
  assert.equal(await (await fetch(server.url)).text(), event(1));
  assert.equal(server.requests.length, 2);
});
