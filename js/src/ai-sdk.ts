import {
  type ChatTransport,
  DefaultChatTransport,
  type HttpChatTransportInitOptions,
  readUIMessageStream,
  type UIMessage,
  type UIMessageChunk,
} from "ai";

import { Call } from "./call.js";
import { PartialStreamError, stopFailure, throwIfAborted } from "./error.js";
import { createFetch, type Options } from "./index.js";
import { kindOf, markOf } from "./mark.js";
import { newStreamID } from "./relayed.js";
import { discard, locationOf, Remote } from "./remote.js";

type Chunks = ReadableStream<UIMessageChunk>;

/** All the options of `DefaultChatTransport`, those of `createFetch` that apply, and these. */
export interface ResumingTransportOptions<Message extends UIMessage = UIMessage>
  extends HttpChatTransportInitOptions<Message>,
    Pick<Options, "onReconnecting" | "maxOutage" | "maxEventSize"> {
  /** Is given the chat's messages whenever the transport has newer ones than `useChat`. Pass them to `setMessages`. */
  onMessages: (messages: Message[]) => void;
  /** Is called once a page that has mounted has its history, and follows the running turn if there is one. */
  onCaughtUp?: () => void;
  /** Returns a chat's saved messages. The default asks `GET {api}/{chatId}/history` for them, as JSON. */
  loadHistory?: (chatId: string, signal: AbortSignal) => Promise<Message[]>;
}

/** What a page is doing with a chat. */
interface Activity {
  /** Ends the requests that come before the turn has a location. */
  readonly starting: AbortController;
  readonly follows: boolean;
  hasHistory: boolean;
  turn?: Remote;
}

/** By the chat's URL. It is not a transport's own, since a component may make a new one each time that it renders. */
const activities = new Map<string, Activity>();

/**
 * A transport for `useChat` whose turns survive a drop, a reload and a second tab.
 * It needs a Stitch relay with the AI SDK's routes.
 *
 * @example
 * const transport = new ResumingTransport({ onMessages: (messages) => chat.setMessages(messages) });
 * const chat = useChat({ id, resume: true, transport });
 * const stop = () => transport.stop(id);
 */
export class ResumingTransport<Message extends UIMessage = UIMessage> implements ChatTransport<Message> {
  readonly resumeStreamIsReplay = true;
  readonly #options: ResumingTransportOptions<Message>;

  constructor(options: ResumingTransportOptions<Message>) {
    this.#options = options;
  }

  /**
   * Stops the chat's running turn, in every tab. `useChat`'s own `stop` only disconnects.
   * A turn that this page has sent or follows is stopped by its id too, which is tried for 30 s.
   * The promise rejects if the turn may still be running.
   */
  async stop(chatId: string): Promise<void> {
    const activity = activities.get(this.#url(chatId));
    if (activity && !activity.follows && !activity.turn) activity.starting.abort();
    const byID = activity?.turn?.stop();
    // This one is sent once, since a repeat could hit the next turn.
    const byName = this.#request(chatId, "stop", { method: "POST", keepalive: true }).then((answer) => {
      discard(answer);
      if (!answer.ok) throw stopFailure(answer);
    });
    await Promise.all([byID, byID ? byName.catch(() => undefined) : byName]);
  }

  async sendMessages(request: Parameters<ChatTransport<Message>["sendMessages"]>[0]): Promise<Chunks> {
    const { chatId } = request;
    const earlier = activities.get(this.#url(chatId));
    if (earlier?.follows) earlier.starting.abort(); // its history would replace the new question
    const activity = this.#begin(chatId, { follows: false, hasHistory: earlier?.hasHistory ?? true });
    let { messages } = request;
    if (!activity.hasHistory) {
      // Sent alone, the question would be taken for the whole chat.
      const history = await this.#loadHistory(chatId, either(request.abortSignal, activity.starting));
      if (!history.some(({ id }) => id === messages[0]?.id)) messages = [...history, ...messages];
      this.#show(activity, messages);
    }
    const chunks = await this.#sdk(activity).sendMessages({ ...request, messages });
    return this.#untilStopped(chatId, activity, chunks);
  }

  async reconnectToStream(request: Parameters<ChatTransport<Message>["reconnectToStream"]>[0]): Promise<Chunks | null> {
    const { chatId } = request;
    const activity = this.#begin(chatId, { follows: true, hasHistory: false });
    const abortSignal = either(request.abortSignal, activity.starting);
    const refresh = async (): Promise<Message[]> => this.#show(activity, await this.#loadHistory(chatId, abortSignal));
    try {
      await refresh();
      // A turn that began just after the 204 looks unfinished, so the relay is asked once more.
      for (let asked = 0; asked < 2; asked++) {
        const seen = { continues: false };
        const sdk = this.#sdk(activity, ({ headers }) => (seen.continues = headers.has("stitch-continues")));
        const replay = await sdk.reconnectToStream({ ...request, abortSignal });
        const history = await refresh(); // again: a turn may have ended, or begun, in between
        if (replay) {
          const chunks = this.#untilStopped(chatId, activity, replay);
          if (!seen.continues) return chunks;
          await this.#continueLast(history, chunks);
          await refresh();
          return null;
        }
        if (!isUnfinished(history)) {
          this.#forget(chatId, activity);
          return null;
        }
      }
      throw new UnfinishedAnswerError();
    } catch (error) {
      activity.starting.abort(); // a replay may be open
      throw error;
    } finally {
      if (!request.abortSignal?.aborted) this.#options.onCaughtUp?.();
    }
  }

  /** The chunks lack the beginning of their message, and `useChat` cannot add a replay to one that it has. */
  async #continueLast(history: Message[], stream: Chunks): Promise<void> {
    for await (const message of readUIMessageStream({ message: structuredClone(history.at(-1)), stream, terminateOnError: true })) {
      this.#options.onMessages([...history.slice(0, -1), message]);
    }
  }

  #begin(chatId: string, what: Omit<Activity, "starting">): Activity {
    const activity = { ...what, starting: new AbortController() };
    activities.set(this.#url(chatId), activity);
    return activity;
  }

  #forget(chatId: string, activity: Activity): void {
    if (activities.get(this.#url(chatId)) === activity) activities.delete(this.#url(chatId));
  }

  #show(activity: Activity, messages: Message[]): Message[] {
    activity.hasHistory = true;
    this.#options.onMessages(messages);
    return messages;
  }

  /** Returns the SDK's own transport, over a fetch that resumes, and that notes where the turn can be stopped. */
  #sdk(activity: Activity, onResponse?: (response: Response) => void): DefaultChatTransport<Message> {
    const { fetch: send = fetch } = this.#options;
    const resuming = createFetch({ ...this.#options, relayed: true, stopOnAbort: false });
    return new DefaultChatTransport({
      ...this.#options,
      async fetch(input, init) {
        throwIfAborted(activity.starting.signal);
        const call = new Call(send, input, init);
        const { headers } = call;
        if (!activity.follows) activity.turn = new Remote(call, locationOf(call.url, (headers["stitch-stream"] ??= newStreamID())));
        const response = await resuming(input, { ...init, headers });
        if (response.headers.get("stitch-outcome") === "stopped") throw stopped();
        const kind = kindOf(response);
        const place = kind && markOf(response, kind);
        activity.turn = place && Remote.of(call, response, response.url, kind, place.stream);
        onResponse?.(response);
        return response;
      },
    });
  }

  /** A stopped turn ends with an abort chunk. `useChat` ignores that, and might send the next turn by itself. */
  #untilStopped(chatId: string, activity: Activity, chunks: Chunks): Chunks {
    const forget = (): void => this.#forget(chatId, activity);
    return chunks.pipeThrough(
      new TransformStream({
        transform(chunk, controller) {
          if (chunk.type === "abort") {
            forget();
            throw stopped();
          }
          controller.enqueue(chunk);
        },
        flush: forget,
      }),
    );
  }

  async #loadHistory(chatId: string, signal: AbortSignal): Promise<Message[]> {
    const history = await (this.#options.loadHistory ?? this.#fetchHistory)(chatId, signal);
    throwIfAborted(signal);
    return history;
  }

  readonly #fetchHistory = async (chatId: string, signal: AbortSignal): Promise<Message[]> => {
    const response = await this.#request(chatId, "history", { signal, cache: "no-store" });
    if (!response.ok) throw new Error(`The chat's history could not be loaded (HTTP ${response.status})`);
    return ((await response.json()) as Message[] | null) ?? [];
  };

  async #request(chatId: string, route: string, init: RequestInit): Promise<Response> {
    const { fetch: send = fetch, headers, credentials } = this.#options;
    return send(this.#url(chatId, `/${route}`), {
      ...init,
      headers: await (typeof headers === "function" ? headers() : headers),
      credentials: await (typeof credentials === "function" ? credentials() : credentials),
    });
  }

  #url(chatId: string, route = ""): string {
    return (this.#options.api ?? "/api/chat").replace(/\/?(?=[?#]|$)/, `/${encodeURIComponent(chatId)}${route}`);
  }
}

/** `useChat` has this error after a reload if no turn runs, and the saved chat ends in a question or in half an answer. */
export class UnfinishedAnswerError extends PartialStreamError {
  constructor() {
    super("gone");
    this.message = "The last answer was not finished.";
  }
}

function isUnfinished(history: UIMessage[]): boolean {
  const last = history.at(-1);
  return last?.role === "user" || !!last?.parts.some((part) => "state" in part && /streaming$/.test(part.state ?? ""));
}

function stopped(): Error {
  return Object.assign(new Error("The turn was stopped"), { name: "AbortError" });
}

/** Returns the controller's signal, which `signal` now aborts too. React Native has no `AbortSignal.any`. */
function either(signal: AbortSignal | undefined, controller: AbortController): AbortSignal {
  if (signal?.aborted) controller.abort();
  signal?.addEventListener("abort", () => controller.abort());
  return controller.signal;
}
