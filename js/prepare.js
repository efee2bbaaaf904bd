// Builds dist. npm runs this on `npm pack`, and on `npm install path/to/js`, for which it installs no build tool.
import { execSync } from "node:child_process";
import { existsSync } from "node:fs";

// What goes to standard output would spoil that of `npm pack --json`.
const run = (command) => execSync(command, { stdio: ["ignore", "ignore", "inherit"] });

if (!existsSync("node_modules/typescript")) run("npm ci --prefix . --global=false --include=dev --ignore-scripts --no-audit");
run("npm run --prefix . build");
