// The exchanges of the relay's wire, and both their sides. Two files run them, since mocked time upsets the timers of Node's fetch.
import assert from "node:assert/strict";
import { readdir, readFile } from "node:fs/promises";
import { mock } from "node:test";

import { createFetch, PartialStreamError } from "stitch-fetch";

import { stream as anyStream } from "./helpers.js";

const folder = new URL("../../testdata/exchanges/", import.meta.url);
const otherStream = "f".repeat(32);
const authorization = "Bearer t";
mock.method(console, "warn", () => {}); // some exchanges have no relay

/** The server's side of an exchange. It notes each request, so that they can be checked at the end. */
export class Script {
  stream = anyStream;
  /** Each request, with its time and the step that answered it. */
  seen = [];
  onPost = () => {};

  constructor({ client = {}, steps }) {
    this.client = client;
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

  check(endedAt) {
    const { relayed = false, ownStream } = this.client;
    const summary = this.seen.map(({ method, url }) => `${method} ${url}`).join("\n");
    assert.ok(this.seen.length >= this.steps.length && this.seen.every(({ step }) => step), summary);
    this.seen.forEach(({ method, url, headers, body, time, step }, index) => {
      const { stream = "$S", run, after } = step.request;
      const isPost = step.request.method === "POST";
      const query = JSON.stringify({ q: "1", ...(!isPost && { stitch_after: after?.toString(), stitch_run: run, stitch_stream: stream }) });
      const { pathname, searchParams } = new URL(url, "http://127.0.0.1");
      assert.deepEqual(
        [method, pathname, [...searchParams].sort(), headers.authorization, body, "stitch-stream" in headers],
        [step.request.method, "/run", Object.entries(JSON.parse(this.fill(query))), authorization, isPost ? "ask" : "", isPost && relayed],
      );
      if (isPost && relayed) assert.match(headers["stitch-stream"], RegExp(`^${ownStream?.replace("$S", anyStream) ?? "[0-9a-f]{32}"}$`));
      // A timer may fire a little early by the wall clock.
      if (step.wait) assertWithin(time - this.seen[index - 1].time + 20, step.wait);
      if (step.repeat && index < this.steps.length) assertWithin(endedAt - time, step.repeat);
    });
  }
}

function assertWithin(milliseconds, [least, most]) {
  assert.ok(milliseconds >= least * 1000 && milliseconds <= most * 1000, `${milliseconds} ms is not within ${least} to ${most} s`);
}

function eventsOf(text) {
  return text.split("\n\n").slice(0, -1).flatMap((block) => block.match(/(?<=^data: ).*/gm)?.join("\n") ?? []);
}

/** Plays the caller, and returns what it got. */
export async function call(origin, script, { client = {}, result }, options) {
  const leaving = new AbortController();
  if (client.leaveBeforeHeaders) script.onPost = () => leaving.abort();
  const got = { end: "complete", bytes: Buffer.alloc(0) };
  const onStopFailed = () => Object.assign(got, { stop: "failed", endedAt: Date.now() });
  const fetch = createFetch({ ...options, onStopFailed, relayed: client.relayed, stopOnAbort: client.stops === false ? false : undefined });
  const headers = { authorization, ...(client.ownStream && { "Stitch-Stream": script.fill(client.ownStream) }) };
  try {
    const response = await fetch(`${origin}/run?q=1`, { method: "POST", body: "ask", headers, signal: leaving.signal });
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
  return Object.assign(got, { endedAt: Date.now() });
}

export function check(script, { result }, got) {
  script.check(got.endedAt);
  const want = JSON.parse(script.fill(JSON.stringify(result)));
  const text = String(got.bytes);
  assert.deepEqual([got.end, got.stop], [want.end, want.stop]);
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
export const exchanges = [];
for (const file of files) {
  for (const exchange of JSON.parse(await readFile(new URL(file, folder)))) exchanges.push([`${file}: ${exchange.name}`, exchange]);
}
