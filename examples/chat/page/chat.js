import { createFetch } from "./stitch-fetch.js";
import { anotherTabReads, onNews, tell, whileReading } from "./tabs.js";
import { clearError, element, runningTurn, showError, showStatus, showTurn } from "./view.js";

/** In characters. The server's own limit, in bytes, leaves room for this many of any kind. */
const longestPrompt = 8000;

/** Whether this tab is busy with a question, or with catching up. */
let busy = false;
/** The id of this tab's question, while it has no answer. */
let asked;

function setStatus(status) {
  showStatus(status);
  tell({ status });
}

const resumingFetch = createFetch({
  relayed: true,
  stopOnAbort: false, // a tab aborts to leave the reading to another
  onReconnecting: (reconnecting) => setStatus(reconnecting ? "reconnecting" : "streaming"),
});

const sleep = (delay) => new Promise((resolve) => setTimeout(resolve, delay));

/** Tries something until it works. Its failure is shown only if it lasts, and only while it does. */
async function insist(problem, attempt) {
  for (let failures = 0; ; failures++) {
    try {
      await attempt();
      return clearError(problem);
    } catch {
      if (failures === 2) showError(problem);
      await sleep(Math.min(200 * 2 ** failures, 2000));
    }
  }
}

/** Shows a response's events. Every chunk of a resuming body holds whole ones. */
async function showAnswer(response) {
  const reader = response.body.getReader();
  const decoder = new TextDecoder();
  // Whatever cuts the stream short, the history will say what became of its turn.
  const read = () => reader.read().catch(() => ({ done: true }));
  let turn;
  for (let chunk = await read(); !chunk.done; chunk = await read()) {
    for (const [, type, json] of decoder.decode(chunk.value).matchAll(/^event: (\w+)\ndata: ([^\n]*)/gm)) {
      const data = JSON.parse(json);
      turn = type === "word" ? { ...turn, answer: turn.answer + data } : data;
      showTurn(turn);
      tell({ turn });
    }
  }
}

async function loadHistory() {
  const running = runningTurn();
  const turns = await (await fetch("/api/history", { signal: AbortSignal.timeout(10_000) })).json();
  turns.forEach(showTurn);
  // The server has restarted, and forgotten it.
  if (running && !turns.some(({ id }) => id === running.id)) showTurn({ ...running, state: "failed" });
}

async function follow(signal) {
  setStatus("streaming");
  const response = await resumingFetch("/api/running", { signal }).catch(() => undefined);
  if (response?.status === 200) await showAnswer(response);
  else await sleep(500); // the turn has just ended, or the server is in trouble
}

/** Shows the conversation, and its running answer to the end. */
async function catchUp() {
  busy = true;
  for (;;) {
    await insist("The server cannot be reached.", loadHistory);
    if (!runningTurn()) break;
    if (anotherTabReads()) showStatus("streaming");
    else await whileReading(follow);
    while (runningTurn() && anotherTabReads()) await sleep(100);
  }
  busy = false;
  clearError(refusals[409]);
  showStatus("ready");
}

const refusals = {
  401: "This page needs its cookie. Allow cookies, and reload.",
  409: "An answer is still running. Send your message once it has ended.",
  410: "Your message was stopped before it was answered.",
};

async function ask(prompt) {
  busy = true;
  setStatus("streaming");
  clearError();
  element("prompt").value = "";
  // The page chooses the stream's id, which is the turn's too. So Stop can name it at once.
  asked = crypto.randomUUID().replaceAll("-", "");
  const request = { method: "POST", headers: { "Stitch-Stream": asked }, body: new URLSearchParams({ prompt }) };
  const response = await resumingFetch("/api/answer", request).catch(() => undefined);
  if (response?.ok) {
    await whileReading(() => showAnswer(response));
  } else {
    element("prompt").value = `${prompt} ${element("prompt").value}`.trim();
    showError(refusals[response?.status] ?? "Your message could not be sent. Try again.");
  }
  asked = undefined;
  await catchUp(); // another tab may have asked first, or since
}

/** A stop by id can be repeated, since it cannot hit the next turn. The stream goes on, and says that it was stopped. */
function stop(id) {
  return insist("The answer has not been stopped yet. Still trying…", async () => {
    const request = { method: "DELETE", keepalive: true, signal: AbortSignal.timeout(10_000) };
    const { status } = await fetch(`/api/answer?stitch_stream=${id}`, request);
    if (status !== 204 && status !== 410) throw new Error(`HTTP ${status}`);
  });
}

element("form").addEventListener("submit", (event) => {
  event.preventDefault();
  const prompt = element("prompt").value;
  if (!prompt.trim()) showError("Type a message first.");
  else if (prompt.length > longestPrompt) showError(`That message is too long. The limit is ${longestPrompt} characters.`);
  else ask(prompt);
});
element("stop").addEventListener("click", () => new Set([asked, runningTurn()?.id]).forEach((id) => id && stop(id)));
element("cut").addEventListener("click", () => fetch("/api/cut", { method: "POST" }).catch(() => undefined));
document.addEventListener("keydown", (event) => {
  // An input method takes Esc for itself. Safari says so only by the key's code.
  if (event.key === "Escape" && !event.isComposing && event.keyCode !== 229) element("stop").click();
});

onNews(({ turn, status }) => {
  if (turn) showTurn(turn);
  if (!runningTurn()) return;
  if (status || !busy) showStatus(status ?? "streaming");
  if (busy) return;
  clearError();
  catchUp();
});

catchUp();
