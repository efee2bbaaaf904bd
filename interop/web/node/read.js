// Reads one answer for each case with the client that its input names, and prints the results.
// A case is a header that tells the server where to cut.
import { hash } from "node:crypto";
import { json } from "node:stream/consumers";

import { createFetch } from "stitch-fetch";

const { client, url, cases, relayed, abortAfter } = await json(process.stdin);
const resumingFetch = createFetch({ relayed });

const messages = [{ role: "user", content: "A proverb, please" }];

/** Each loads a library, and returns a function that gives the text of one answer. */
const clients = {
  openai: async (baseURL) => openAI(await import("openai"), baseURL),
  openai7: async (baseURL) => openAI(await import("openai7"), baseURL),

  // Its text is a digest of the body.
  bytes: (url) => async (headers) => {
    const response = await resumingFetch(url, { method: "POST", headers });
    return hash("sha256", await response.bytes());
  },

  async anthropic(baseURL) {
    const { default: Anthropic } = await import("@anthropic-ai/sdk");
    const client = new Anthropic({ baseURL, apiKey: "unused", fetch: resumingFetch });
    return (headers) => client.messages.stream({ model: "m", max_tokens: 9, messages }, { headers }).finalText();
  },

  ai6: async (baseURL) => aiSDK(await import("ai6"), baseURL),
  ai7: async (baseURL) => aiSDK(await import("ai7"), baseURL),

  // The last two have no createFetch: they resume by Last-Event-ID.
  async tanstack(baseURL) {
    const { fetchServerSentEvents } = await import("@tanstack/ai-client");
    return async (headers) => {
      let text = "";
      const adapter = fetchServerSentEvents(baseURL, { headers });
      for await (const chunk of adapter.connect(messages, {}, undefined, { threadId: "t", runId: "r" })) {
        text += chunk.delta ?? "";
      }
      return text;
    };
  },

  async "fetch-event-source"(baseURL) {
    Object.assign(globalThis, { window: globalThis, document: new EventTarget() });
    const { fetchEventSource } = await import("@microsoft/fetch-event-source");
    return async (headers) => {
      let text = "";
      let failures = 0;
      await fetchEventSource(baseURL, {
        method: "POST",
        // Until it has an id, it sends the POST again. The key makes that join the first run.
        headers: { ...headers, "Idempotency-Key": "turn-1" },
        onmessage: ({ data }) => (text += JSON.parse(data).text),
        onerror(error) {
          if (++failures > 3) throw error; // it would try for ever
        },
      });
      return text;
    };
  },
};

function openAI({ default: OpenAI }, baseURL) {
  const client = new OpenAI({ baseURL, apiKey: "unused", fetch: resumingFetch });
  return async (headers) => {
    const controller = new AbortController();
    if (abortAfter) fetch(abortAfter).then(() => controller.abort());
    const options = { headers, signal: controller.signal };
    let text = "";
    for await (const chunk of await client.chat.completions.create({ model: "m", messages, stream: true }, options)) {
      text += chunk.choices[0].delta.content;
      if (headers["Test-Case"] === "leaves") break;
    }
    return text;
  };
}

function aiSDK({ DefaultChatTransport, readUIMessageStream }, baseURL) {
  const transport = new DefaultChatTransport({ api: `${baseURL}/api/chat`, fetch: resumingFetch });
  return async (headers) => {
    const stream = await transport.sendMessages({ chatId: "c", trigger: "submit-message", messages, headers });
    const versions = await Array.fromAsync(readUIMessageStream({ stream, terminateOnError: true }));
    return versions.at(-1).parts.map((part) => part.text).join("");
  };
}

const read = await clients[client](url);
const results = {};
async function work() {
  while (cases.length > 0) {
    const name = cases.pop();
    results[name] = await read({ "Test-Case": name }).catch((error) => `error: ${error.message}`);
  }
}
await Promise.all(Array.from({ length: 32 }, work));
console.log(JSON.stringify(results));
