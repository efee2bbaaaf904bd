import { useChat } from "@ai-sdk/react";
import { DefaultChatTransport } from "ai";
import { useState } from "react";
import { createFetch } from "stitch-fetch";

export function Chat({ id, api = "/api/chat" }) {
  const url = `${api}/${encodeURIComponent(id)}`;
  const credentials = "include";
  const [caughtUp, setCaughtUp] = useState(false);
  const [reconnecting, setReconnecting] = useState(false);
  const resumingFetch = createFetch({ onReconnecting: setReconnecting });

  async function loadHistory(signal) {
    const response = await fetch(`${url}/history`, { credentials, signal });
    setMessages((await response.json()) ?? []);
  }

  // The only GET of useChat's asks for the running turn.
  async function chatFetch(input, init) {
    if (init.method !== "GET") return resumingFetch(input, init);
    await loadHistory(init.signal);
    const response = await resumingFetch(input, init);
    await loadHistory(init.signal); // again: a turn may have ended (204), or begun, in between
    setCaughtUp(true);
    return response;
  }

  const transport = new DefaultChatTransport({ api, credentials, fetch: chatFetch });
  const { messages, setMessages, sendMessage, status, error } = useChat({ id, resume: true, transport });

  return (
    <form action={(form) => void sendMessage({ text: form.get("text") })}>
      {messages.map((message) => (
        <p key={message.id}>{message.parts.map((part) => part.text)}</p>
      ))}
      <input name="text" aria-label="Message" required />
      <button disabled={!caughtUp || status === "submitted" || status === "streaming"}>Send</button>
      <button type="button" onClick={() => fetch(`${url}/stop`, { method: "POST", credentials })}>Stop</button>
      <output>{reconnecting ? "Reconnecting…" : (error?.message ?? status)}</output>
    </form>
  );
}
