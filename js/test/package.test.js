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

test("it is under 5 KB, minified and gzipped", (t) => {
  const size = gzipSync(bundle.replace(/^\/\/.*\n/, "")).length;
  t.diagnostic(`${size} bytes`);
  assert.ok(size > 0 && size < 5000);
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

test("its tarball installs, type-checks and runs outside the checkout", async (t) => {
  const outside = await mkdtemp(join(tmpdir(), "stitch-fetch-"));
  t.after(() => rm(outside, { recursive: true }));

  // A copy with no dist shows that packing builds it.
  const copy = join(outside, "copy");
  await cp(root, copy, { recursive: true, filter: (path) => !["dist", "node_modules"].some((name) => path === join(root, name)) });
  await symlink(join(root, "node_modules"), join(copy, "node_modules"));
  const [packed] = JSON.parse(await run(copy, "npm", "pack", "--json"));
  const besidesDist = packed.files.map((file) => file.path).filter((path) => !path.startsWith("dist/"));
  assert.deepEqual(besidesDist.sort(), ["LICENSE", "README.md", "package.json"]);

  const server = await serve(t, answer(200, marked(), `${event(1)}data: ha`), answer(200, marked(1), event(2)), answer(204, marked(2)));
  const app = join(outside, "app");
  await mkdir(app);
  await writeFile(join(app, "package.json"), '{"type": "module"}');
  await writeFile(join(app, "main.ts"), program.replace("URL", server.url));
  await run(app, "npm", "install", "--offline", "--no-audit", join(copy, packed.filename));
  await run(app, join(root, "node_modules/.bin/tsc"), "--strict", "--skipDefaultLibCheck", "--module", "nodenext", "--target", "es2022", "main.ts");
  assert.equal(await run(app, process.execPath, "main.js"), `gone ${event(1)}${event(2)}\n`);
});
