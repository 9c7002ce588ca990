import { invalid } from "../shared/errors.js";

/** Resolves with the first signal to stop. A second Ctrl-C ends the process at once. */
export function stopSignal(): Promise<NodeJS.Signals> {
  return new Promise((resolve) => {
    let firstMs: number | undefined;
    const onSignal = (signal: NodeJS.Signals): void => {
      // npm passes on a Ctrl-C that this process has already had from the terminal.
      if (signal === "SIGINT" && performance.now() - (firstMs ?? Infinity) > 1000) dieNow();
      firstMs ??= performance.now();
      resolve(signal);
    };
    // Windows has no SIGTERM: there Ctrl-Break, or "ringlet stop", asks for the same orderly end.
    process.on("SIGINT", onSignal).on("SIGTERM", onSignal).on("SIGBREAK", onSignal);
  });
}

/** Aborts at the first signal to stop, with an error that has this message. */
export function abortOnStop(message: string): AbortSignal {
  const interrupted = new AbortController();
  void stopSignal().then(() => interrupted.abort(invalid(message)));
  return interrupted.signal;
}

/** `process.exit` would wait for a run that may never end, or abort in the middle of one. */
export function dieNow(): void {
  process.kill(process.pid, "SIGKILL");
}
