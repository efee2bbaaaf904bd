import { createFetch } from "./stitch-fetch.js";
import { element, showError, showStatus, showTurn } from "./view.js";

let reading = false;
const resumingFetch = createFetch({
  onReconnecting(reconnecting) {
    if (reading) showStatus(reconnecting ? "reconnecting" : "streaming");
  },
});

async function request(path, init) {
  const response = await resumingFetch(path, init);
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** Yields each event's type and data. Every chunk of a resuming body holds whole events. */
async function* events(response) {
  const reader = response.body.getReader();
  const decoder = new TextDecoder();
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    for (const [, type, data] of decoder.decode(chunk.value).matchAll(/^event: (\w+)\ndata: ([^\n]*)/gm)) {
      yield { type, data: JSON.parse(data) };
    }
  }
}

async function showAnswer(response) {
  let turn;
  try {
    for await (const { type, data } of events(response)) {
      turn = type === "word" ? { ...turn, answer: turn.answer + data } : data;
      showTurn(turn);
    }
  } catch (error) {
    if (turn?.state === "running") showTurn({ ...turn, state: "failed" });
    throw error;
  }
}

/** Runs work that reads a stream, with the page shown as busy. */
async function read(work) {
  reading = true;
  showError("");
  showStatus("streaming");
  await work().catch(report);
  reading = false;
  showStatus("ready");
}

function report(error) {
  showError(error instanceof TypeError ? "The server cannot be reached." : error.message);
}

async function catchUp() {
  // In this order, a turn that ends in between is in the history.
  const running = await request("/api/running");
  const history = await request("/api/history");
  for (const turn of await history.json()) showTurn(turn);
  if (running.status !== 204) await showAnswer(running);
}

async function ask() {
  const body = new URLSearchParams({ prompt: element("prompt").value });
  const response = await request("/api/answer", { method: "POST", body });
  element("prompt").value = "";
  await showAnswer(response);
}

element("form").addEventListener("submit", (event) => {
  event.preventDefault();
  read(ask);
});
// The stream goes on to its "end" event, so every tab learns that it was stopped.
element("stop").addEventListener("click", () => request("/api/stop", { method: "POST" }).catch(report));
element("cut").addEventListener("click", () => request("/api/cut", { method: "POST" }).catch(report));
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") element("stop").click();
});

read(catchUp);
