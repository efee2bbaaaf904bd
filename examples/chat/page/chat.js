import { createFetch } from "./stitch-fetch.js";
import { element, showError, showHistory, showStatus, showTurn } from "./view.js";

// The visitor's tabs tell each other what they read. A browser has only six
// connections to a server on HTTP/1.1, so they cannot each hold a stream open.
const otherTabs = new BroadcastChannel("chat");

/** What this tab does: "idle", "waiting" while another tab reads for it, or "reading". */
let activity = "idle";
/** Whether Stop has been pressed since this tab's latest question. */
let stopWanted = false;

function setActivity(next) {
  activity = next;
  showStatus(next === "idle" ? "ready" : "streaming");
}

const resumingFetch = createFetch({
  onReconnecting(reconnecting) {
    const status = reconnecting ? "reconnecting" : "streaming";
    if (activity === "reading") showStatus(status);
    otherTabs.postMessage({ status });
  },
});

const refusals = {
  409: "An answer is still running. Send your message once it has ended.",
  410: "Your message was stopped before it was answered.",
  413: "That message is too long.",
};

async function request(path, init) {
  const response = await resumingFetch(path, init);
  if (!response.ok) throw new Error(refusals[response.status] ?? (await response.text()));
  return response;
}

function report(error) {
  showError(error instanceof TypeError ? "The server cannot be reached." : error.message);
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
      otherTabs.postMessage({ turn });
    }
  } catch (error) {
    if (turn?.state === "running") showTurn({ ...turn, state: "failed" });
    throw error;
  }
}

async function loadHistory() {
  showHistory(await (await request("/api/history")).json());
}

/** Shows the conversation, and its running answer to the end. One tab at a time reads that. */
async function catchUp() {
  setActivity("waiting");
  try {
    await loadHistory();
    await navigator.locks.request("following", async () => {
      setActivity("reading");
      const running = await request("/api/running");
      await loadHistory(); // again: a turn may have ended, or begun, in between
      if (running.status !== 204) await showAnswer(running);
    });
  } catch (error) {
    report(error);
  }
  setActivity("idle");
}

async function ask(prompt) {
  setActivity("reading");
  showError("");
  element("prompt").value = "";
  stopWanted = false;
  let response;
  try {
    response = await request("/api/answer", { method: "POST", body: new URLSearchParams({ prompt }) });
    if (stopWanted) stop(); // on a slow network, the first stop may have overtaken the question
    await showAnswer(response);
  } catch (error) {
    if (!response) element("prompt").value = `${prompt} ${element("prompt").value}`.trim();
    report(error);
  }
  await catchUp(); // another tab may have asked first, or since
}

/** The stream goes on to its "end" event, so every tab learns that it was stopped. */
function stop() {
  stopWanted = true;
  request("/api/stop", { method: "POST" }).catch(report);
}

element("form").addEventListener("submit", (event) => {
  event.preventDefault();
  ask(element("prompt").value);
});
element("stop").addEventListener("click", stop);
element("cut").addEventListener("click", () => request("/api/cut", { method: "POST" }).catch(report));
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") element("stop").click();
});

otherTabs.addEventListener("message", ({ data: { turn, status } }) => {
  if (status && activity === "waiting") showStatus(status);
  // If the tab that reads is closed, one that waits takes over.
  if (turn && showTurn(turn) && turn.state === "running" && activity === "idle") {
    showError("");
    catchUp();
  }
});

catchUp();
