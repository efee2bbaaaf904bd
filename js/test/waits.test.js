import assert from "node:assert/strict";
import { test } from "node:test";

import { createFetch } from "stitch-fetch";

import { complete, drain, event, fakeTime, hangs, marked, scripted, sends, settle, status, stream, unreachable, url } from "./helpers.js";

const second = 1000;
const minute = 60 * second;
const heartbeats = { "stitch-heartbeat": "10" };

/** Starts reading a scripted stream. `result` is set once it has ended. */
async function start(steps, options = {}) {
  const { fetch, calls } = scripted(...steps);
  const reading = { calls, reports: [], result: undefined };
  const onReconnecting = (reconnecting) => reading.reports.push(reconnecting);
  reading.response = await createFetch({ fetch, onReconnecting, ...options })(url);
  drain(reading.response).then((result) => (reading.result = result));
  return reading;
}

test("the first attempt is immediate, and later waits grow, with jitter", async (t) => {
  const pass = fakeTime(t);
  const { calls } = await start([sends([event(1)], "break"), unreachable]);
  await pass(4 * minute);
  const waits = calls.slice(1).map((call, i) => call.time - calls[i].time);
  assert.equal(waits.shift(), 0);
  waits.forEach((wait, i) => {
    const ceiling = Math.min(250 * 2 ** i, 10 * second);
    assert.ok(wait >= ceiling / 2 && wait <= ceiling, `wait ${i} is ${wait}`);
  });
  assert.ok(new Set(waits.slice(10)).size > 5);
});

test("it outlasts an outage of four minutes", async (t) => {
  const pass = fakeTime(t);
  const back = (after) => (after === 1 ? sends([event(2)])(after) : complete(after));
  const reading = await start([sends([event(1)], "break"), (after) => (Date.now() < 4 * minute ? unreachable() : back(after))]);
  await pass(5 * minute);
  assert.deepEqual(reading.result, { text: event(1) + event(2), error: undefined });
  assert.deepEqual(reading.reports, [true, false]);
});

for (const [name, step] of Object.entries({
  "no connection": unreachable,
  "no headers": hangs,
  503: status(503),
  "an empty stream": sends([]),
  "a heartbeat and a close": sends([":\n"]),
  "an id and a close": sends([`id: ${stream}.1\n\n`]),
  "a stream that stays silent": sends([], "hang", heartbeats),
  "a heartbeat and then silence": sends([11 * second, ":\n"], "hang", heartbeats),
  "an event that never gets through": sends(["data: ha", 15 * second], "break"),
  "no mark": () => new Response(event(1)),
})) {
  test(`it gives up when every resume gets ${name}`, async (t) => {
    const pass = fakeTime(t);
    const reading = await start([sends([event(1)]), step], { maxOutage: minute });
    await pass(minute - second);
    assert.equal(reading.result, undefined);
    await pass(minute);
    assert.equal(reading.result.error.reason, "exhausted");
    assert.equal(reading.result.text.match(/^data/gm).length, 1);
    assert.ok(reading.calls.length < 125, `${reading.calls.length} requests`);
    assert.equal(reading.reports.at(-1), false);
  });
}

test("by default it gives up after five minutes, and says why", async (t) => {
  const pass = fakeTime(t);
  const reading = await start([sends([]), unreachable]);
  await pass(5 * minute - second);
  assert.equal(reading.result, undefined);
  await pass(12 * second);
  assert.equal(reading.result.error.cause.message, "fetch failed");
});

test("a quiet stream that is cut again and again is back within a second", async (t) => {
  const pass = fakeTime(t);
  const { calls } = await start([...Array(9).fill(sends([], "break")), complete]);
  await pass(8 * second);
  assert.equal(calls.length, 10);
  calls.slice(1).forEach((call, i) => assert.ok(call.time - calls[i].time <= second));
});

test("with no heartbeats, a resume's headers may take long", async (t) => {
  const pass = fakeTime(t);
  const slow = (after) => new Promise((resolve) => setTimeout(resolve, 2 * minute, complete(after)));
  const reading = await start([sends([event(1)]), slow]);
  await pass(2 * minute);
  assert.deepEqual([reading.result, reading.calls.length], [{ text: event(1), error: undefined }, 2]);
});

test("a proxy may cut an idle stream again and again while the model thinks", async (t) => {
  const pass = fakeTime(t);
  const idle = Array(10).fill(sends([30 * second]));
  const reading = await start([...idle, sends([event(1)]), complete], { maxOutage: minute });
  await pass(5 * minute);
  assert.deepEqual(reading.result, { text: event(1), error: undefined });
});

test("a device's sleep is no outage", async (t) => {
  const pass = fakeTime(t);
  const reading = await start([sends([]), unreachable, unreachable, unreachable, complete]);
  await settle();
  t.mock.timers.tick(60 * minute);
  await pass(5 * second);
  assert.deepEqual(reading.result, { text: "", error: undefined });
});

test("an answer without exactly the right mark is not delivered", async (t) => {
  const pass = fakeTime(t);
  const wrong = [
    () => new Response(event(1) + event(2)),
    () => sends([event(1) + event(2)])(0),
    () => sends([event(3)])(2),
    () => new Response(event(2, "another's"), { headers: { "stitch-cursor": "other.1" } }),
    status(204, marked(0)),
  ];
  const reading = await start([sends([event(1)]), ...wrong, sends([event(2)]), status(204, marked(2))]);
  await pass(10 * second);
  assert.deepEqual(reading.result, { text: event(1) + event(2), error: undefined });
});

for (const [code, retryAfter, least] of [
  [429, "30", 30 * second],
  [503, new Date(30 * second).toUTCString(), 30 * second],
  [502, "soon", 0],
  [408, "-5", 0],
]) {
  test(`${code} with Retry-After: ${retryAfter} is tried again in time`, async (t) => {
    const pass = fakeTime(t);
    const { calls } = await start([sends([]), status(code, { "retry-after": retryAfter }), complete]);
    await pass(minute);
    assert.ok(calls[2].time > least && calls[2].time <= least + 250, `at ${calls[2].time}`);
  });
}

test("a Retry-After beyond maxOutage is an error at once", async () => {
  const reading = await start([sends([]), status(503, { "retry-after": "99999999999" })]);
  await settle();
  assert.deepEqual([reading.result.error.reason, reading.result.error.status], ["exhausted", 503]);
});

test("coming online or into view ends a wait, but not a Retry-After", async (t) => {
  const pass = fakeTime(t);
  const window = new EventTarget();
  const document = new EventTarget();
  Object.assign(globalThis, { addEventListener: window.addEventListener.bind(window), document });
  t.after(() => {
    delete globalThis.addEventListener;
    delete globalThis.document;
  });
  const { calls } = await start([sends([]), unreachable, unreachable, status(429, { "retry-after": "9" }), complete]);
  async function requestsAfter(target, type) {
    await settle();
    target.dispatchEvent(new Event(type));
    await settle();
    return calls.length;
  }

  document.hidden = true;
  assert.equal(await requestsAfter(document, "visibilitychange"), 2);
  document.hidden = false;
  assert.equal(await requestsAfter(document, "visibilitychange"), 3);
  assert.equal(await requestsAfter(window, "online"), 4);
  assert.equal(await requestsAfter(window, "online"), 4);
  await pass(10 * second);
  assert.equal(calls.length, 5);
});

for (const [name, first] of Object.entries({
  "has sent nothing": sends([], "hang", heartbeats),
  "has sent an event": sends([event(1)], "hang", heartbeats),
})) {
  test(`25 s of silence is a drop in a stream that ${name}`, async (t) => {
    const pass = fakeTime(t);
    const reading = await start([first, complete]);
    await pass(minute);
    assert.equal(reading.calls[1].time, 25 * second);
    assert.deepEqual(reading.reports, [true, false]);
  });
}

for (const [name, first] of Object.entries({
  "a bare stream may be silent": sends(["data: a\n\n", 2 * minute, "data: b\n\n"]),
  "heartbeats keep a stream alive": sends([...Array(12).fill([10 * second, ":\n"]).flat(), event(1), event(2)], "close", heartbeats),
})) {
  test(`${name}, and a healthy end is no reconnecting`, async (t) => {
    const pass = fakeTime(t);
    const reading = await start([first, complete]);
    await pass(2 * minute);
    assert.deepEqual(reading.calls.map((call) => call.after), [0, 2]);
    assert.deepEqual(reading.reports, []);
  });
}

test("silence is no drop in a raw body", async (t) => {
  const pass = fakeTime(t);
  const reading = await start([sends(["Hel", 2 * minute, "lo"], "close", heartbeats)]);
  await pass(2 * minute);
  assert.deepEqual([reading.result, reading.calls.length], [{ text: "Hello", error: undefined }, 1]);
});

test("a caller that pauses causes no drop", async (t) => {
  const pass = fakeTime(t);
  const { fetch, calls } = scripted(sends([event(1), event(2)], "hang", heartbeats));
  const reader = (await createFetch({ fetch, stopOnAbort: false })(url)).body.getReader();
  for (const n of [1, 2]) {
    await pass(minute);
    assert.equal(Buffer.from((await reader.read()).value).toString(), event(n));
  }
  assert.equal(calls.length, 1);
});

test("onReconnecting is told which response it is about", async () => {
  const about = [];
  const reading = await start([sends([], "break"), complete], { onReconnecting: (_, response) => about.push(response) });
  await settle();
  assert.equal(about.length, 2);
  assert.ok(about.every((response) => response === reading.response));
});
