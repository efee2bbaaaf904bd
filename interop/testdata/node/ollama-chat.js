// Chats with Ollama's client under each of the given paths, and prints a line for each:
// the words and a full stop at "done", or "error".
import { Ollama } from "ollama";

import { createFetch } from "../../../js/dist/index.js";

const [through, base, ...paths] = process.argv.slice(2);
const fetch = through === "plain" ? globalThis.fetch : createFetch({ relayed: through === "relayed" });

async function chat(path) {
  let text = "";
  for await (const part of await new Ollama({ host: base + path, fetch }).chat({ model: "m", stream: true })) {
    text += (part.message.content ?? "") + (part.done ? "." : "");
  }
  return text;
}

for (const path of paths) {
  process.stdout.write(`${await chat(path).catch(() => "error")}\n`);
}
