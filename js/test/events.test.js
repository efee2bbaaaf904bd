import assert from "node:assert/strict";
import { test } from "node:test";

import { createFetch, PartialStreamError } from "stitch-fetch";

import { complete, drain, event, marked, scripted, sends, settle, stream, url } from "./helpers.js";

// Tokens repeat, and characters have one to four bytes.
const bare = ["data: é\n\n", "data: é\n\n", "event: ping\n\n", "event: x\ndata: 縫\ndata: 🧵\n\n", "data\n\n"];
const numbered = bare.map((block, i) => `${block.slice(0, -1)}id: ${stream}.${i + 1}\n\n`);

for (const [kind, blocks] of Object.entries({ bare, numbered })) {
  for (const [name, lineEnd] of Object.entries({ LF: "\n", CRLF: "\r\n", CR: "\r" })) {
    const wire = (after) => Buffer.from(blocks.slice(after).join("").replaceAll("\n", lineEnd));

    test(`a ${kind} stream with ${name} is the same wherever it is cut`, async () => {
      const rest = (after) => (after === blocks.length ? complete(after) : sends([wire(after)])(after));
      for (const end of ["close", "break"]) {
        for (let at = 0; at <= wire(0).length; at++) {
          const { fetch } = scripted(sends([wire(0).subarray(0, at)], end), rest);
          const got = await drain(await createFetch({ fetch })(url));
          assert.deepEqual(got, { text: blocks.join(""), error: undefined }, `${end} at ${at}`);
        }
      }
    });

    test(`a ${kind} stream with ${name} may come a byte at a time, with empty chunks between`, async () => {
      const { fetch, calls } = scripted(sends([...wire(0)].flatMap((byte) => [[byte], []])), complete);
      const chunks = [];
      for await (const chunk of (await createFetch({ fetch })(url)).body) chunks.push(Buffer.from(chunk).toString());
      assert.deepEqual(chunks, blocks);
      assert.equal(calls[1].after, blocks.length);
    });
  }
}

test("only blocks with an event or data line are counted, from the mark", async () => {
  const text = "data: a\n\n\n: note\n\nretry: 5\n\ndatabase: x\n\nid: other.40\n\nevent\n\n";
  const { fetch, calls } = scripted(() => sends([text])(7), complete);
  assert.equal((await drain(await createFetch({ fetch })(url))).text, text);
  assert.equal(calls[1].after, 9);
});

test("a backlog is counted by its last id, and a [DONE] in it is noticed", async () => {
  const backlog = event(1) + event(2) + event(3, "[DONE]");
  const { fetch, calls } = scripted(sends([backlog.slice(0, 60), `${backlog.slice(60)}data: ha`]), sends([":\n"], "hang"));
  const reader = (await createFetch({ fetch })(url)).body.getReader();
  for (const want of [event(1), backlog.slice(event(1).length), ":\n"]) assert.equal(String(Buffer.from((await reader.read()).value)), want);
  await reader.cancel();
  assert.deepEqual(calls.map((call) => call.after), [0, 3]);
});

test("how the bytes are split does not matter", async () => {
  const text = Array.from({ length: 30 }, (_, i) => `${":\n".repeat(i % 3)}${event(i + 1, "é".repeat(i * 3))}`).join("");
  let seed = 1;
  const random = (limit) => 1 + ((seed = (seed * 48271) % 2147483647) % limit);
  for (let round = 0; round < 90; round++) {
    const wire = Buffer.from(text.replaceAll("\n", ["\n", "\r\n", "\r"][round % 3]));
    const chunks = [];
    for (let at = 0; at < wire.length; at += chunks.at(-1).length) chunks.push(wire.subarray(at, at + random(400)));
    const { fetch, calls } = scripted(sends(chunks), complete);
    assert.deepEqual([await drain(await createFetch({ fetch })(url)), calls[1].after], [{ text, error: undefined }, 30], `round ${round}`);
  }
});

test("a reader may bring its own buffer", async () => {
  const { fetch } = scripted(sends([event(1), "data: ha"], "break"), sends([event(2)]), complete);
  const reader = (await createFetch({ fetch })(url)).body.getReader({ mode: "byob" });
  const read = () => reader.read(new Uint8Array(7));
  let text = "";
  for (let chunk = await read(); !chunk.done; chunk = await read()) text += Buffer.from(chunk.value);
  assert.equal(text, event(1) + event(2));
});

test("an id counts once its event is whole", async () => {
  const opening = `id: ${stream}.0\n\n`;
  const { fetch, calls } = scripted(sends([opening, event(1), `id: ${stream}.2\ndata: ha`], "break"), complete);
  assert.equal((await drain(await createFetch({ fetch })(url))).text, opening + event(1));
  assert.equal(calls[1].after, 1);
});

test("a heartbeat reaches the caller at once, and is no part of the next event's size", async () => {
  const { fetch } = scripted(sends([":\n", ":\n".repeat(100), event(1)], "hang"));
  const reader = (await createFetch({ fetch, maxEventSize: 60, stopOnAbort: false })(url)).body.getReader();
  for (const want of [":\n", ":\n".repeat(100), event(1)]) {
    assert.equal(Buffer.from((await reader.read()).value).toString(), want);
  }
  await reader.cancel();
});

for (const [name, chunks] of Object.entries({
  "whole in one chunk": [event(1) + event(2, "x".repeat(100)) + event(3)],
  "a line with no end": [event(1), ...Array(50).fill("data: x")],
  "lines with no end": [event(1), ...Array(50).fill("data: x\n")],
})) {
  test(`too large an event is an error after the events before it: ${name}`, async () => {
    const { fetch, calls } = scripted(sends(chunks, "hang"));
    const { text, error } = await drain(await createFetch({ fetch, maxEventSize: 100 })(url));
    assert.equal(text, event(1));
    assert.ok(error instanceof PartialStreamError);
    assert.equal(error.reason, "too-large");
    assert.equal(calls.length, 1);
  });
}

test("the limit is for one event, not for a chunk", async () => {
  const text = event(1) + event(2) + event(3);
  const { fetch } = scripted(sends([text]), complete);
  const response = await createFetch({ fetch, maxEventSize: event(1).length - 1 })(url);
  assert.deepEqual(await drain(response), { text, error: undefined });
});

test("a large event comes whole from many chunks", async () => {
  const piece = "x".repeat(1024);
  const { fetch } = scripted(sends(["data: ", ...Array(8192).fill(piece), "\n\n"]), complete);
  assert.ok((await (await createFetch({ fetch })(url)).text()) === `data: ${piece.repeat(8192)}\n\n`);
});

test("nothing is read ahead of the caller", async () => {
  let reads = 0;
  const pull = (controller) => controller.enqueue(Buffer.from(event(++reads)));
  const { fetch } = scripted(() => new Response(new ReadableStream({ pull }, { highWaterMark: 0 }), { headers: marked() }));
  const reader = (await createFetch({ fetch, stopOnAbort: false })(url)).body.getReader();
  for (let taken = 0; taken < 3; taken++) {
    await settle();
    assert.equal(reads, taken);
    await reader.read();
  }
});

test("limits that make no sense are refused", () => {
  for (const options of [{ maxEventSize: 0 }, { maxEventSize: NaN }, { maxOutage: -1 }, { maxOutage: "5m" }]) {
    assert.throws(() => createFetch(options), RangeError);
  }
});
