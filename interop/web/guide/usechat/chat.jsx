import { useChat } from "@ai-sdk/react";
import { lastAssistantMessageIsCompleteWithApprovalResponses } from "ai";
import { useState } from "react";
import { ResumingTransport } from "./transport.js";

export function Chat({ id, api = "/api/chat" }) {
  const [caughtUp, setCaughtUp] = useState(false);
  const [reconnecting, setReconnecting] = useState(false);
  const transport = new ResumingTransport({
    api,
    onReconnecting: setReconnecting,
    onMessages: (messages) => chat.setMessages(messages),
    onCaughtUp: () => setCaughtUp(true),
  });
  const sendAutomaticallyWhen = lastAssistantMessageIsCompleteWithApprovalResponses;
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
