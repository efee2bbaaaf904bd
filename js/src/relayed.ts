import type { Call } from "./call.js";
import { stopFailure, throwIfAborted } from "./error.js";
import { markOf } from "./mark.js";
import { awayFor, discard, isServerError, locationOf, Remote } from "./remote.js";
import { Resumer } from "./resumer.js";

/** For how long a POST may still be on its way to the relay. */
const overtakenFor = 5000;

export interface Settings {
  readonly maxOutage: number;
  /** Calls `stop` if leaving stops the run that gave an answer, or with no answer if it may, and reports its failure. */
  readonly leave: (stop: () => Promise<void>, answer?: Response) => void;
}

/** A response, and the location at which it was found if it is not the request's own. */
export interface Answer {
  readonly response: Response;
  readonly remote?: Remote;
}

/** Sends a POST with a stream id, by which its run is found again if the POST is lost before its headers. */
export async function sendRelayed(call: Call, { maxOutage, leave }: Settings): Promise<Answer> {
  const { headers, signal } = call;
  const stream = (headers["stitch-stream"] ??= newStreamID());
  if (!/^[\da-f]{32}$/.test(stream)) return { response: await call.send() }; // no run can have it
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
  const hasRun = (answer: Response): boolean => markOf(answer)?.stream === stream;
  let found: Response | undefined;
  try {
    found = await look(remote, hasRun, signal);
    throwIfAborted(signal);
    const response = found && hasRun(found) ? await new Resumer(remote, maxOutage, found).resume({ stream, after: 0 }, signal) : undefined;
    // A 410 with no mark says that the run ended as no stream.
    if (response && (response.status !== 410 || markOf(response))) {
      discard(failed);
      return { response, remote };
    }
    discard(response);
  } catch {
    if (signal?.aborted) {
      // No DELETE is sent unless a relay is there: anywhere else, it could destroy something.
      // A relay that has no such run yet remembers the stop.
      const isRelay = (answer: Response): boolean => hasRun(answer) || (answer.status === 410 && answer.headers.has("stitch-run"));
      leave(async () => {
        if (!found || !isRelay(found)) found = await look(remote, isRelay);
        if (found && isRelay(found)) leave(() => remote.stop(), found);
        else if (!found || isServerError(found.status)) throw stopFailure(found);
      });
      throwIfAborted(signal);
    }
  }
  if (failed) return { response: failed };
  throw error;
}

export function newStreamID(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Node's errors say whether a request can have been sent. A browser's do not. */
function neverConnected(error: unknown): boolean {
  const { cause, errors, code, syscall } = Object(error) as { cause?: unknown; errors?: unknown[]; code?: string; syscall?: string };
  if (cause) return neverConnected(cause);
  if (errors) return errors.every(neverConnected); // one for each address of the host
  return /^(connect|getaddrinfo)$/.test(syscall ?? "") || /CONNECT_TIMEOUT|CERT|UNABLE_TO_VERIFY|INVALID_URL/.test(code ?? "");
}

/** Asks by HEAD until an answer is the wanted one or there is no more hope of it, and returns the last. */
function look(remote: Remote, isWanted: (answer: Response) => boolean, signal?: AbortSignal): Promise<Response | undefined> {
  function patience(answer: Response): number {
    if (isWanted(answer)) return 0;
    return isServerError(answer.status) ? awayFor : answer.status === 410 ? overtakenFor : 0;
  }
  return remote.insist("HEAD", patience, signal);
}
