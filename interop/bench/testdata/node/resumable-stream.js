// A relay made of Vercel's resumable-stream, for the benchmark. A POST runs the
// upstream's stream, and a GET of its Content-Location follows it.
// Usage: node resumable-stream.js PORT UPSTREAM REDIS_URL
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { createClient } from "redis";
import { createResumableStreamContext } from "resumable-stream";

const [port, upstream, url] = process.argv.slice(2);
const streams = createResumableStreamContext({
  waitUntil: null,
  publisher: await createClient({ url }).connect(),
  subscriber: await createClient({ url }).connect(),
});

// It uses node:http and not fetch, which would cost the library more for each chunk.
async function start(id) {
  const [answer] = await once(request(upstream, { method: "POST" }).end(), "response");
  answer.setEncoding("utf8");
  const source = new ReadableStream({
    start(controller) {
      answer.on("data", (chunk) => controller.enqueue(chunk));
      answer.on("end", () => controller.close());
      answer.on("error", (error) => controller.error(error));
    },
  });
  return streams.createNewResumableStream(id, () => source);
}

createServer(async (req, res) => {
  const id = req.method === "POST" ? randomUUID() : req.url.slice("/?".length);
  const stream = await (req.method === "POST" ? start(id) : streams.resumeExistingStream(id));
  res.writeHead(200, { "Content-Type": "text/event-stream", "Content-Location": `?${id}` });
  res.flushHeaders();
  const reader = stream.getReader();
  res.on("close", () => reader.cancel());
  for (let next = await reader.read(); !next.done; next = await reader.read()) {
    res.write(next.value);
  }
  res.end();
}).listen(Number(port), "127.0.0.1");
