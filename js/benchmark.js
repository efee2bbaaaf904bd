// Compares the CPU time of reading a relay's stream through createFetch with that of plain fetch.
// The server is another process, and is not counted.
import { fork } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";

import { createFetch } from "stitch-fetch";

const stream = "0".repeat(32);
const rounds = 15;
/** An event has about 120 bytes. A bare stream has no ids, so each of its lines must be read. */
const cases = [
  { name: "in bulk", events: 400_000, batch: 256 },
  { name: "in bulk, bare", events: 400_000, batch: 256, bare: true },
  { name: "one event a write", events: 10_000, batch: 1 },
];

function writesOf({ events, batch, bare }) {
  const event = (n) => (bare ? `data: ${"x".repeat(112)}\n\n` : `data: ${"x".repeat(68)}\nid: ${stream}.${n}\n\n`);
  const write = (_, i) => Array.from({ length: batch }, (_, j) => event(i * batch + j + 1)).join("");
  const writes = Array.from({ length: events / batch }, write);
  return [...writes, `:end ${stream}.${writes.length * batch}\n`].map((text) => Buffer.from(text));
}

function serve() {
  const bodies = cases.map(writesOf);
  const server = createServer(async (request, response) => {
    response.writeHead(200, {
      "content-type": "text/event-stream",
      "content-location": `?stitch_stream=${stream}`,
      "stitch-cursor": `${stream}.0`,
      "stitch-heartbeat": "10",
    });
    for (const write of bodies[request.url.slice(1)]) await new Promise((resolve) => response.write(write, resolve));
    response.end();
  });
  server.listen(0, "127.0.0.1", () => process.send(server.address().port));
  process.on("disconnect", () => process.exit());
}

/** Returns the microseconds of CPU that it takes to read a body, and do nothing with it. */
async function cost(fetch, url) {
  const before = process.cpuUsage();
  const reader = (await fetch(url)).body.getReader();
  while (!(await reader.read()).done);
  const { user, system } = process.cpuUsage(before);
  return user + system;
}

const median = (values) => values.sort((a, b) => a - b)[values.length >> 1];

async function measure() {
  const server = fork(new URL(import.meta.url));
  const [port] = await once(server, "message");
  for (const [index, { name, events }] of cases.entries()) {
    const url = `http://127.0.0.1:${port}/${index}`;
    const pairs = [];
    // The two take turns, so that other work on the machine slows both.
    while (pairs.length < rounds) pairs.push([await cost(fetch, url), await cost(createFetch(), url)]);
    const plain = (median(pairs.map(([plain]) => plain)) / events).toFixed(2);
    console.log(`${name}: fetch takes ${plain} µs an event; CPU x${median(pairs.map(([plain, ours]) => ours / plain)).toFixed(2)}`);
  }
  server.disconnect();
}

if (process.send) serve();
else await measure();
