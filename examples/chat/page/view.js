// What the page shows. All text goes in as text, never as HTML.

export const element = (id) => document.getElementById(id);

const statuses = { ready: "Ready", streaming: "Streaming", reconnecting: "Reconnecting…" };
const notes = { stopped: "Stopped", failed: "This answer was cut short" };

export function showStatus(state) {
  if (element("status").dataset.state === state) return; // a screen reader would say it again
  element("status").dataset.state = state;
  element("status").textContent = statuses[state];

  const busy = state !== "ready";
  // A button that is disabled would take the keyboard's focus with it.
  const losesFocus = document.activeElement.matches(busy ? "#send" : "#stop, #cut");
  element("send").disabled = busy;
  element("stop").disabled = !busy;
  element("cut").disabled = !busy;
  if (losesFocus) element("prompt").focus();
}

export function showError(message) {
  element("error").textContent = message;
}

/** Shows the saved turns in their order, before any that are newer. */
export function showHistory(turns) {
  for (const [index, turn] of turns.entries()) {
    showTurn(turn);
    const there = element("turns").children[index];
    if (there.id !== turn.id) there.before(element(turn.id));
  }
}

/** Whether the page already has more of a running turn, as when it is replayed. */
function isAhead(article, answer) {
  return ["complete", "stopped"].includes(article.dataset.state) || article.querySelector(".answer").textContent.length > answer.length;
}

/** Adds a turn, or updates the one with its id. It returns false if this is old news. */
export function showTurn({ id, prompt, answer, state }) {
  const known = element(id);
  if (known && state === "running" && isAhead(known, answer)) return false;
  const scroller = element("scroller");
  const atBottom = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  const article = known ?? element("turns").appendChild(element("turn").content.firstElementChild.cloneNode(true));
  article.id = id;
  article.dataset.state = state;
  article.ariaBusy = String(state === "running"); // a screen reader waits for the whole answer
  article.querySelector(".prompt").textContent = prompt;
  article.querySelector(".answer").textContent = answer;
  article.querySelector(".note").textContent = notes[state] ?? "";
  if (atBottom || !known) scroller.scrollTop = scroller.scrollHeight;
  return true;
}
