import { DefaultChatTransport, readUIMessageStream } from "ai";
import { createFetch } from "stitch-fetch";

const credentials = "include";

export class ResumingTransport extends DefaultChatTransport {
  constructor({ api, onReconnecting, onMessages, onCaughtUp }) {
    super({ api, credentials, fetch: createFetch({ relayed: true, onReconnecting }) });
    Object.assign(this, { onMessages, onCaughtUp });
  }

  #request(chatId, route, init) {
    const { api, fetch } = this;
    return fetch(`${api}/${encodeURIComponent(chatId)}/${route}`, { credentials, ...init });
  }

  async #loadHistory(chatId, signal) {
    const history = (await (await this.#request(chatId, "history", { signal })).json()) ?? [];
    this.onMessages(history);
    return history;
  }

  stop(chatId) {
    return this.#request(chatId, "stop", { method: "POST" });
  }

  async reconnectToStream({ chatId, abortSignal: signal }) {
    try {
      await this.#loadHistory(chatId, signal);
      const response = await this.#request(chatId, "stream", { signal });
      if (!response.ok) throw new Error(await response.text());
      const history = await this.#loadHistory(chatId, signal); // again: a turn may have ended, or begun, in between
      if (response.status === 204) return null;
      const stream = this.processResponseStream(response.body);
      if (!response.headers.has("Stitch-Continues")) return stream;

      // The stream lacks the beginning of its message, and useChat cannot add a replay to one that it has.
      for await (const message of readUIMessageStream({ message: structuredClone(history.at(-1)), stream, terminateOnError: true })) {
        this.onMessages([...history.slice(0, -1), message]);
      }
      await this.#loadHistory(chatId, signal);
      return null;
    } finally {
      if (!signal?.aborted) this.onCaughtUp();
    }
  }

  // A stopped turn ends with an abort chunk. useChat ignores that, and might send the next turn by itself.
  processResponseStream(body) {
    function transform(chunk, controller) {
      if (chunk.type === "abort") throw new DOMException("The turn was stopped", "AbortError");
      controller.enqueue(chunk);
    }
    return super.processResponseStream(body).pipeThrough(new TransformStream({ transform }));
  }
}
