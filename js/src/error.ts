/**
 * Why a stream could not be read to its end.
 *
 * - `gone`: the run was stopped or died, or the relay has forgotten it (410).
 * - `refused`: a resume got a status that waiting will not change, such as 401.
 * - `exhausted`: the relay stayed out of reach for `maxOutage`.
 * - `too-large`: an event passed `maxEventSize`.
 */
export type PartialReason = "gone" | "refused" | "exhausted" | "too-large";

const explanations: Record<PartialReason, string> = {
  gone: "its run was stopped, has failed or has expired",
  refused: "the server refused to resume it",
  exhausted: "it could not be resumed within maxOutage",
  "too-large": "an event is larger than maxEventSize",
};

/** A response's body fails with this error, after its last whole event, when the rest cannot be had. */
export class PartialStreamError extends Error {
  override readonly name = "PartialStreamError";
  readonly reason: PartialReason;
  /** The status of the last answer to a resume, if there was one. */
  readonly status: number | undefined;
  /** Whether the relay said that the run's owner stopped it. The reason is then `gone`. */
  readonly stopped: boolean;

  constructor(reason: PartialReason, details: { status?: number; stopped?: boolean; cause?: unknown } = {}) {
    const explanation = details.stopped ? "its owner stopped the run" : explanations[reason];
    super(`The stream is partial: ${explanation}${suffix(details.status)}`, details);
    this.reason = reason;
    this.status = details.status;
    this.stopped = details.stopped ?? false;
  }
}

/** Returns the error for a stop whose last request got this answer, or none. */
export function stopFailure(answer: Response | undefined): Error {
  return new Error(`The run could not be stopped${suffix(answer?.status)}`);
}

function suffix(status: number | undefined): string {
  return status ? ` (HTTP ${status})` : "";
}

/** What fetch fails with once a signal has aborted. React Native's signals have no reason. */
export function abortReason(signal: AbortSignal): unknown {
  return signal.reason ?? Object.assign(new Error("The operation was aborted"), { name: "AbortError" });
}

export function throwIfAborted(signal: AbortSignal | undefined): void {
  if (signal?.aborted) throw abortReason(signal);
}
