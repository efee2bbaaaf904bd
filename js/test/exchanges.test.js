// Runs the exchanges of the relay's wire: over loopback sockets where they are quick, and all of them on mocked time.
import assert from "node:assert/strict";
import { readdir, readFile } from "node:fs/promises";
import { describe, test } from "node:test";
import { setTimeout as delay } from "node:timers/promises";
import { constants, gzipSync } from "node:zlib";

import { createFetch, PartialStreamError } from "stitch-fetch";

import { fakeTime, listen, stream as anyStream } from "./helpers.js";

const folder = new URL("../../testdata/exchanges/", import.meta.url);
const otherStream = "f".repeat(32);
const authorization = "Bearer t";

/** The server's side of an exchange. It notes each request, so that they can be checked at the end. */
class Script {
  stream = anyStream;
  /** Each request, with its time and the step that answered it. */
  seen = [];
  onPost = () => {};

  constructor({ steps }) {
    this.steps = steps.flatMap((step) => Array(step.times ?? 1).fill(step));
  }

  fill(text) {
    return text.replaceAll("$S", this.stream).replaceAll("$T", otherStream);
  }

  /** Returns the answer to a request. One that is not expected gets a refusal. */
  async answer(request) {
    if (request.method === "POST") this.stream = request.headers["stitch-stream"] ?? this.stream;
    const step = this.steps[this.seen.length] ?? (this.steps.at(-1).repeat && this.steps.at(-1));
    this.seen.push({ ...request, step, time: Date.now() });
    if (request.method === "POST") this.onPost();
    if (step?.delay) await new Promise((resolve) => setTimeout(resolve, step.delay * 1000));
    return step ? JSON.parse(this.fill(JSON.stringify(step.answer))) : { status: 418 };
  }

  check({ relayed = false }, endedAt) {
    const summary = this.seen.map(({ method, url }) => `${method} ${url}`).join("\n");
    assert.ok(this.seen.length >= this.steps.length && this.seen.every(({ step }) => step), summary);
    this.seen.forEach(({ method, url, headers, body, time, step }, index) => {
      const { stream = "$S", after } = step.request;
      const isPost = step.request.method === "POST";
      const query = isPost ? "" : `&stitch_stream=${stream}${after === undefined ? "" : `&stitch_after=${after}`}`;
      assert.deepEqual(
        [method, url, headers.authorization, body, /^[\da-f]{32}$/.test(headers["stitch-stream"]), "stitch-stream" in headers],
        [step.request.method, this.fill(`/run?q=1${query}`), authorization, isPost ? "ask" : "", isPost && relayed, isPost && relayed],
      );
      // A timer may fire a little early by the wall clock.
      if (step.wait) assertWithin(time - this.seen[index - 1].time + 20, step.wait);
      if (step.repeat && index < this.steps.length) assertWithin(endedAt - time, step.repeat);
    });
  }
}

function assertWithin(milliseconds, [least, most]) {
  assert.ok(milliseconds >= least * 1000 && milliseconds <= most * 1000, `${milliseconds} ms is not within ${least} to ${most} s`);
}

/** Serves a script on a socket, and returns its origin. */
function onSocket(t, script) {
  return listen(t, async (request, response) => {
    const { status, header, body = "", gzip, end = "close" } = await script.answer(request);
    if (status) {
      response.writeHead(status, { ...header, ...(gzip && { "content-encoding": "gzip" }) }).flushHeaders();
      const finishFlush = end === "close" ? constants.Z_FINISH : constants.Z_SYNC_FLUSH;
      response.write(gzip ? gzipSync(body, { finishFlush }) : body);
      if (end === "close") response.end();
    }
    // Node's fetch discards what it has not handed over when a connection breaks.
    if (end === "break") await delay(300).then(() => response.destroy());
  });
}

/** Returns a fetch that follows a script, with no socket. */
function inMemory(script) {
  return async (url, { method, headers, body, signal }) => {
    const aborted = new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
    const request = { method, url: url.replace("http://127.0.0.1", ""), headers, body: body ?? "" };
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

function eventsOf(text) {
  return text.split("\n\n").slice(0, -1).flatMap((block) => block.match(/(?<=^data: ).*/gm)?.join("\n") ?? []);
}

/** Plays the caller, and returns what it got. */
async function call(origin, script, { client = {}, result }, options) {
  const leaving = new AbortController();
  if (client.leaveBeforeHeaders) script.onPost = () => leaving.abort();
  const fetch = createFetch({ ...options, relayed: client.relayed, stopOnAbort: client.stops === false ? false : undefined });
  const got = { end: "complete", bytes: Buffer.alloc(0) };
  try {
    const response = await fetch(`${origin}/run?q=1`, { method: "POST", body: "ask", headers: { authorization }, signal: leaving.signal });
    got.status = response.status;
    for await (const chunk of response.body) {
      got.bytes = Buffer.concat([got.bytes, chunk]);
      if ((result.events ? eventsOf(String(got.bytes)) : got.bytes).length >= client.leaveAfter) leaving.abort();
    }
  } catch (error) {
    if (error instanceof PartialStreamError) got.end = error.reason === "gone" ? (error.stopped ? "stopped" : "partial") : error.reason;
    else if (error === leaving.signal.reason) got.end = "left";
    else if (error.message === "fetch failed" && !got.status) got.end = "failed";
    else throw error;
    got.refusal = error.status;
  }
  return { ...got, endedAt: Date.now() };
}

function check(script, { client = {}, result }, got) {
  script.check(client, got.endedAt);
  const want = JSON.parse(script.fill(JSON.stringify(result)));
  const text = String(got.bytes);
  assert.equal(got.end, want.end);
  if (got.status) assert.equal(got.status, want.status ?? 200);
  if (want.refusal) assert.equal(got.refusal, want.refusal);
  if (want.body !== undefined) assert.equal(text, want.body);
  if (want.events) {
    assert.deepEqual(eventsOf(text), want.events);
    assert.doesNotMatch(text.split("\n\n").at(-1), /^(data|event|id)\b/m, "half an event");
    assert.deepEqual(text.split("\n").filter((line) => !/^($|:|(data|event|id|retry):)/.test(line)), want.text ?? []);
  }
}

const files = (await readdir(folder)).filter((name) => name.endsWith(".json"));
assert.ok(files.length > 0);
const exchanges = [];
for (const file of files) {
  for (const exchange of JSON.parse(await readFile(new URL(file, folder)))) exchanges.push([`${file}: ${exchange.name}`, exchange]);
}

describe("on sockets", { concurrency: 16 }, () => {
  const isQuick = ({ steps }) => steps.every((step) => !step.repeat && !step.delay && !step.wait);
  for (const [name, exchange] of exchanges.filter(([, exchange]) => isQuick(exchange))) {
    test(name, { timeout: 60_000 }, async (t) => {
      const script = new Script(exchange);
      const got = await call(await onSocket(t, script), script, exchange);
      while (got.end === "left" && script.seen.length < script.steps.length) await delay(10, null, { signal: t.signal });
      check(script, exchange, got);
    });
  }
});

describe("on mocked time", () => {
  for (const [name, exchange] of exchanges) {
    test(name, async (t) => {
      const pass = fakeTime(t);
      const script = new Script(exchange);
      let over = false;
      const calling = call("http://127.0.0.1", script, exchange, { fetch: inMemory(script) }).finally(() => (over = true));
      while (!over && Date.now() < 900_000) await pass(50);
      assert.ok(over, "the caller still waits");
      await pass(60_000, 1000); // for any request that should not come
      check(script, exchange, await calling);
    });
  }
});
