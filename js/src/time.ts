/** Like setTimeout, which would fire at once for a delay that is too long for it. */
export function startTimer(delay: number | undefined, fire: () => void): () => void {
  const timer = delay === undefined ? undefined : setTimeout(fire, Math.min(delay, 2 ** 31 - 1));
  return () => clearTimeout(timer);
}

/** Resolves after the delay or on abort; with `endEarly`, also when the page comes online or into view. */
export function sleep(delay: number, signal?: AbortSignal, endEarly = false): Promise<void> {
  // Node has neither of these, and a worker has no document.
  const scope = (endEarly ? globalThis : {}) as Partial<Window>;
  return new Promise((resolve) => {
    function listen(method: "addEventListener" | "removeEventListener"): void {
      signal?.[method]("abort", wake);
      scope[method]?.("online", wake);
      scope.document?.[method]("visibilitychange", wakeIfVisible);
    }
    function wake(): void {
      stopTimer();
      listen("removeEventListener");
      resolve();
    }
    function wakeIfVisible(): void {
      if (!scope.document?.hidden) wake();
    }
    const stopTimer = startTimer(signal?.aborted ? 0 : delay, wake);
    listen("addEventListener");
  });
}

/** Returns the milliseconds of silence that are a drop after a marked answer, if it promises heartbeats. */
export function silenceLimitOf({ headers }: Response): number | undefined {
  const seconds = Number(headers.get("stitch-heartbeat"));
  return seconds > 0 ? seconds * 2500 : undefined;
}
