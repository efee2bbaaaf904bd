import { useChat } from "@ai-sdk/react";
import { createRoot } from "react-dom/client";
import { ResumingTransport } from "stitch-fetch/ai-sdk";

function Chat({ id }) {
  const transport = new ResumingTransport({ onMessages: (messages) => chat.setMessages(messages) });
  const chat = useChat({ id, resume: true, transport });
  const stop = () => transport.stop(id);

  return (
    <form action={(form) => void chat.sendMessage({ text: form.get("text") })}>
      {chat.messages.map((message) => <p key={message.id}>{message.parts.map((part) => part.text)}</p>)}
      <input name="text" aria-label="Message" required />
      <button disabled={["submitted", "streaming"].includes(chat.status)}>Send</button>
      <button type="button" onClick={stop}>Stop</button>
      <output>{chat.error?.message ?? chat.status}</output>
    </form>
  );
}

createRoot(document.getElementById("root")).render(<Chat id="first" />);
