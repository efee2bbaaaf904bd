// The guide's chat, on one of two routes.
import { StrictMode, useState } from "react";
import { createRoot } from "react-dom/client";

import { Chat } from "../guide/usechat/chat.jsx";

function App() {
  const [away, setAway] = useState(false);
  const api = new URLSearchParams(location.search).get("api") ?? undefined;
  return (
    <>
      <button id="route" onClick={() => setAway(!away)}>Change route</button>
      {away ? <h1>Elsewhere</h1> : <Chat id="first" api={api} />}
    </>
  );
}

createRoot(document.getElementById("root")).render(
  <StrictMode>
    <App />
  </StrictMode>,
);
