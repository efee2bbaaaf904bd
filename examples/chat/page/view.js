// What the page shows. All text goes in as text, never as HTML.

export const element = (id) => document.getElementById(id);

const statuses = { ready: "Ready", streaming: "Streaming", reconnecting: "Reconnecting…" };
const notes = { stopped: "Stopped", failed: "This answer was cut short. Ask again." };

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

/** Takes away this error, or any. */
export function clearError(message = element("error").textContent) {
  if (element("error").textContent === message) showError("");
}

/** The turns that the page shows, by id. */
const turns = new Map();

export function runningTurn() {
  return [...turns.values()].findLast(({ state }) => state === "running");
}

/** Adds a turn, in the order in which they began, or updates the one with its id. */
export function showTurn(turn) {
  const { id, began, prompt, answer, state } = turn;
  const known = turns.get(id);
  // A replay, the history or another tab may be behind the page.
  if (known && state === "running" && (known.state !== "running" || known.answer.length > answer.length)) return;
  turns.set(id, turn);

  const scroller = element("scroller");
  const atBottom = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  const article = element(id) ?? element("turn").content.firstElementChild.cloneNode(true);
  if (!known) element("turns").insertBefore(article, [...element("turns").children].find((other) => turns.get(other.id).began > began) ?? null);
  article.id = id;
  article.dataset.state = state;
  article.ariaBusy = String(state === "running"); // a screen reader waits for the whole answer
  article.querySelector(".prompt").textContent = prompt;
  article.querySelector(".answer").textContent = answer;
  article.querySelector(".note").textContent = notes[state] ?? "";
  if (atBottom || !known) scroller.scrollTop = scroller.scrollHeight;
}
