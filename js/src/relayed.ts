import type { Call } from "./call.js";
import { throwIfAborted } from "./error.js";
import { markOf } from "./mark.js";
import { backoff } from "./outage.js";
import { discard, locationOf, Remote } from "./remote.js";
import { isServerError, Resumer } from "./resumer.js";
import { sleep } from "./time.js";

/** For how long a POST may still be on its way to the relay, and for how long the relay may be away. */
const overtakenFor = 5000;
const unreachableFor = 30_000;

export interface Settings {
  readonly maxOutage: number;
  /** Whether leaving stops the run that gave an answer. With no answer: whether it may. */
  readonly stops: (answer?: Response) => boolean;
}

/** A response, and the location at which it was found if it is not the request's own. */
export interface Answer {
  readonly response: Response;
  readonly remote?: Remote;
}

/** Sends a POST with a stream id, by which its run is found again if the POST is lost before its headers. */
export async function sendRelayed(call: Call, settings: Settings): Promise<Answer> {
  const { headers, signal } = call;
  const stream = (headers["stitch-stream"] ??= newStreamID());
  let failed: Response | undefined;
  let error: unknown;
  try {
    failed = await call.send(headers);
    // With a run's id, the status is the relay's or the handler's own.
    if (![502, 503, 504].includes(failed.status) || failed.headers.has("stitch-run")) return { response: failed };
  } catch (thrown) {
    if (neverConnected(thrown)) throw thrown;
    error = thrown;
  }

  const remote = new Remote(call, locationOf(call.url, stream));
  let marked: Response | undefined;
  try {
    marked = await findRun(remote, stream, signal);
    const response = marked && (await new Resumer(remote, settings.maxOutage, marked).resume({ stream, after: 0 }, signal));
    // A 410 with no mark says that the run ended as no stream.
    if (response && (response.status !== 410 || markOf(response))) {
      discard(failed);
      return { response, remote };
    }
    discard(response);
  } catch {
    if (signal?.aborted) {
      void stopRun(remote, stream, marked, settings);
      throwIfAborted(signal);
    }
  }
  if (failed) return { response: failed };
  throw error;
}

function newStreamID(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Node's errors say whether a request can have been sent. A browser's do not. */
function neverConnected(error: unknown): boolean {
  const { cause, errors, code, syscall } = Object(error) as { cause?: unknown; errors?: unknown[]; code?: string; syscall?: string };
  if (cause) return neverConnected(cause);
  if (errors) return errors.every(neverConnected); // one for each address of the host
  return /^(connect|getaddrinfo)$/.test(syscall ?? "") || /CONNECT_TIMEOUT|CERT|UNABLE_TO_VERIFY|INVALID_URL/.test(code ?? "");
}

/** Returns an answer to HEAD that has a mark of the stream, which proves that a relay has the run. */
async function findRun(remote: Remote, stream: string, signal?: AbortSignal): Promise<Response | undefined> {
  const startedAt = Date.now();
  for (let failures = 1; ; failures++) {
    const answer = await remote.head(signal).catch(() => undefined);
    discard(answer);
    if (answer && markOf(answer)?.stream === stream) return answer;
    throwIfAborted(signal);
    const patience = !answer || isServerError(answer.status) ? unreachableFor : answer.status === 410 ? overtakenFor : 0;
    const left = patience - (Date.now() - startedAt);
    if (left <= 0) return undefined;
    await sleep(Math.min(backoff(failures), left), signal);
  }
}

/** Sends no DELETE without a mark: at a server that is no relay, it could destroy something. */
async function stopRun(remote: Remote, stream: string, marked: Response | undefined, { stops }: Settings): Promise<void> {
  if (!stops()) return;
  marked ??= await findRun(remote, stream);
  if (marked && stops(marked)) remote.stop();
}
