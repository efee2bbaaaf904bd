// A chat that uses all of stitch-fetch/ai-sdk, on one of two routes.
import { useChat } from "@ai-sdk/react";
import { lastAssistantMessageIsCompleteWithApprovalResponses as sendAutomaticallyWhen } from "ai";
import { StrictMode, useState } from "react";
import { createRoot } from "react-dom/client";
import { ResumingTransport } from "stitch-fetch/ai-sdk";

const query = new URLSearchParams(location.search);

function Chat({ id }) {
  const [caughtUp, setCaughtUp] = useState(query.has("eager"));
  const [reconnecting, setReconnecting] = useState(false);
  const transport = new ResumingTransport({
    api: query.get("api") ?? undefined,
    credentials: "include",
    onReconnecting: setReconnecting,
    onMessages: (messages) => chat.setMessages(messages),
    onCaughtUp: () => setCaughtUp(true),
  });
  const chat = useChat({ id, resume: true, transport, sendAutomaticallyWhen });

  function show(part, index) {
    if (part.state !== "approval-requested") return part.text ?? part.output;
    const approve = () => chat.addToolApprovalResponse({ id: part.approval.id, approved: true });
    return <button key={index} type="button" onClick={approve}>Approve</button>;
  }

  return (
    <form action={(form) => void chat.sendMessage({ text: form.get("text") })}>
      {chat.messages.map((message) => (
        <p key={message.id}>{message.parts.map(show)}</p>
      ))}
      <input name="text" aria-label="Message" required />
      <button disabled={!caughtUp || chat.status === "submitted" || chat.status === "streaming"}>Send</button>
      <button type="button" onClick={() => transport.stop(id)}>Stop</button>
      <button type="button" disabled={!caughtUp || !chat.messages.length} onClick={() => chat.stop().then(chat.regenerate)}>Again</button>
      <output>{reconnecting ? "Reconnecting…" : (chat.error?.message ?? chat.status)}</output>
    </form>
  );
}

function App() {
  const [away, setAway] = useState(false);
  return (
    <>
      <button id="route" onClick={() => setAway(!away)}>Change route</button>
      {away ? <h1>Elsewhere</h1> : <Chat id="first" />}
    </>
  );
}

createRoot(document.getElementById("root")).render(
  <StrictMode>
    <App />
  </StrictMode>,
);
