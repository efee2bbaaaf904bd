import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { cp, mkdir, mkdtemp, readFile, rm, symlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { gzipSync } from "node:zlib";

import { answer, event, marked, serve } from "./helpers.js";

const root = fileURLToPath(new URL("..", import.meta.url));

async function run(cwd, program, ...args) {
  return (await promisify(execFile)(program, args, { cwd })).stdout;
}

const bundle = await run(root, "npm", "run", "--silent", "bundle");

test("the main entry is under 6 KB, minified and gzipped, and has nothing of the AI SDK's transport", (t) => {
  const size = gzipSync(bundle.replace(/^\/\/.*\n/, "")).length;
  t.diagnostic(`${size} bytes`);
  assert.ok(size > 0 && size < 6000);
  assert.doesNotMatch(bundle, /reconnectToStream/);
});

test("the chat example has the current client", async () => {
  const embedded = await readFile(join(root, "../examples/chat/page/stitch-fetch.js"), "utf8");
  assert.ok(embedded === bundle, "run `npm run embed` in js/");
});

const program = `
import { createFetch, PartialStreamError, type Options, type PartialReason } from "stitch-fetch";

const options: Options = { stopOnAbort: false };
const resuming: typeof fetch = createFetch(options);
const reason: PartialReason = new PartialStreamError("gone").reason;
console.log(reason, await (await resuming("URL")).text());
`;

const chatProgram = `
import type { ChatTransport, UIMessage } from "ai";
import { ResumingTransport } from "stitch-fetch/ai-sdk";

type Message = UIMessage<{ cost: number }>;
const transport = new ResumingTransport<Message>({ onMessages: (messages) => messages[0].metadata?.cost.toFixed() });
console.log(typeof transport.stop, typeof (transport satisfies ChatTransport<Message>).sendMessages);
`;

/** Returns a copy of the package as it is in a fresh checkout, and an empty project beside it. */
async function outsideTheCheckout(t) {
  const outside = await mkdtemp(join(tmpdir(), "stitch-fetch-"));
  t.after(() => rm(outside, { recursive: true }));
  const [copy, app] = [join(outside, "copy"), join(outside, "app")];
  await cp(root, copy, { recursive: true, filter: (path) => !["dist", "node_modules"].some((name) => path === join(root, name)) });
  await mkdir(app);
  await writeFile(join(app, "package.json"), '{"type": "module"}');
  return { copy, app };
}

async function compileAndRun(app, source, ...flags) {
  await writeFile(join(app, "main.ts"), source);
  await run(app, join(root, "node_modules/.bin/tsc"), "--strict", ...flags, "--module", "nodenext", "--target", "es2022", "main.ts");
  return run(app, process.execPath, "main.js");
}

test("its tarball installs, type-checks and runs outside the checkout, without ai and with it", async (t) => {
  const { copy, app } = await outsideTheCheckout(t);
  await symlink(join(root, "node_modules"), join(copy, "node_modules"));
  const [packed] = JSON.parse(await run(copy, "npm", "pack", "--json"));
  const besidesDist = packed.files.map((file) => file.path).filter((path) => !path.startsWith("dist/"));
  assert.deepEqual(besidesDist.sort(), ["LICENSE", "README.md", "package.json"]);

  const server = await serve(t, answer(200, marked(), `${event(1)}data: ha`), answer(200, marked(1), event(2)), answer(204, marked(2)));
  await run(app, "npm", "install", "--offline", "--no-audit", join(copy, packed.filename));
  assert.equal(await compileAndRun(app, program.replace("URL", server.url), "--skipDefaultLibCheck"), `gone ${event(1)}${event(2)}\n`);

  await symlink(join(root, "node_modules/ai"), join(app, "node_modules/ai"));
  assert.equal(await compileAndRun(app, chatProgram, "--skipLibCheck"), "function function\n");
});

test("its folder installs from a fresh checkout", async (t) => {
  const { copy, app } = await outsideTheCheckout(t);
  await run(app, "npm", "install", "--offline", "--no-audit", copy);
  assert.equal(await run(app, process.execPath, "--input-type=module", "-e", 'console.log(typeof (await import("stitch-fetch")).createFetch)'), "function\n");
});
