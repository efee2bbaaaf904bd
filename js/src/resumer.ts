import { PartialStreamError, throwIfAborted } from "./error.js";
import { formatPlace, type Kind, kindOf, markOf, type Place } from "./mark.js";
import { Outage } from "./outage.js";
import { discard, isTemporary, type Remote, timedOut } from "./remote.js";
import { silenceLimitOf, sleep } from "./time.js";

/** The least time between two requests that each get a 202. */
const pollGap = 250;

/** Asks for the rest of a stream until there is an answer that asking again would not change. */
export class Resumer {
  readonly #remote: Remote;
  readonly #maxOutage: number;
  readonly #kind: Kind | undefined;
  #silenceLimit: number | undefined;
  #outage: Outage | undefined;

  /** `marked` is the latest answer that had a mark. The kind is unknown until the run has sent its headers. */
  constructor(remote: Remote, maxOutage: number, marked: Response, kind?: Kind) {
    this.#remote = remote;
    this.#maxOutage = maxOutage;
    this.#kind = kind;
    this.#silenceLimit = silenceLimitOf(marked);
  }

  /** Makes the next attempt immediate, and the first of a new outage. */
  noteProgress(): void {
    this.#outage = undefined;
  }

  /**
   * Returns a 200 or 204 that starts exactly at the place, a 410, or a refusal. Throws if
   * the outage lasts too long. `onDelay` is called whenever an attempt has to wait.
   */
  async resume(place: Place, signal: AbortSignal | undefined, onDelay?: () => void): Promise<Response> {
    let answer: Response | undefined;
    let cause: unknown;
    for (;;) {
      throwIfAborted(signal);
      const outage = (this.#outage ??= new Outage(this.#maxOutage));
      if (outage.retrying) onDelay?.();
      // With no heartbeats, an attempt is given all the time that is left.
      const usedUp = cause === timedOut && !this.#silenceLimit;
      if (usedUp || !(await outage.next(answer, signal))) {
        throw new PartialStreamError("exhausted", { status: answer?.status, cause });
      }

      const askedAt = Date.now();
      try {
        answer = await this.#remote.get(place.after, signal, this.#silenceLimit ?? outage.patience);
        cause = undefined;
      } catch (error) {
        answer = undefined;
        cause = error;
        continue;
      }

      const { status } = answer;
      if (![200, 202, 204].includes(status)) {
        if (!isTemporary(status)) return answer;
      } else if (this.#continues(answer, place)) {
        this.#silenceLimit = silenceLimitOf(answer);
        outage.reached();
        if (status !== 202) return answer;
        this.noteProgress();
        await sleep(Math.min(askedAt + pollGap - Date.now(), pollGap), signal);
      }
      discard(answer);
    }
  }

  /** A gateway may drop the query or answer from a cache, so only the mark can be trusted. */
  #continues(answer: Response, place: Place): boolean {
    const found = kindOf(answer);
    const wanted = this.#kind ?? found;
    const sameKind = found && found.mark === wanted?.mark && found.mediaType === wanted.mediaType;
    const mark = markOf(answer, wanted);
    return (answer.status !== 200 || !!sameKind) && !!mark && formatPlace(mark) === formatPlace(place);
  }
}
