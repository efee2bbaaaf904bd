import { createFetch } from "stitch-fetch";

const element = (id) => document.getElementById(id);
const resumingFetch = createFetch({ relayed: true, onReconnecting: (now) => (element("reconnecting").hidden = !now) });

async function ask(signal) {
  const response = await resumingFetch("/v1/chat/completions", { method: "POST", body: "{}", signal });
  if (!response.ok) throw new Error(await response.text());
  const reader = response.body.getReader();
  // Each chunk holds whole events, so there is nothing to buffer.
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    for (const line of new TextDecoder().decode(chunk.value).split("\n")) {
      if (line.startsWith("data: {")) element("answer").append(JSON.parse(line.slice(6)).choices[0].delta.content);
    }
  }
}

element("ask").onclick = async () => {
  const controller = new AbortController();
  element("stop").onclick = () => controller.abort(new Error("Stopped")); // this stops the handler too
  element("ask").disabled = true;
  element("answer").textContent = "";
  await ask(controller.signal).catch((error) => element("answer").append(`[${error.message}]`));
  element("ask").disabled = false;
};
