// Runs the exchanges that are quick, over loopback sockets.
import { describe, test } from "node:test";
import { setTimeout as delay } from "node:timers/promises";
import { constants, gzipSync } from "node:zlib";

import { call, check, exchanges, Script } from "./exchanges.js";
import { listen } from "./helpers.js";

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

describe("on sockets", { concurrency: 16 }, () => {
  const isQuick = ({ steps }) => steps.every((step) => !step.repeat && !step.delay && !step.wait);
  for (const [name, exchange] of exchanges.filter(([, exchange]) => isQuick(exchange))) {
    test(name, { timeout: 60_000 }, async (t) => {
      const script = new Script(exchange);
      let unanswered = 0;
      const counting = (...request) => ++unanswered && fetch(...request).finally(() => unanswered--);
      const got = await call(await onSocket(t, script), script, exchange, { fetch: counting });
      const isStopping = () => unanswered > 0 || script.seen.length < script.steps.length;
      while (got.end === "left" && isStopping()) await delay(10, null, { signal: t.signal });
      check(script, exchange, got);
    });
  }
});
