import { setTimeout as sleep } from "node:timers/promises";
import { codeOf, messageOf, RingletError } from "../errors.js";

const MAX_FAILURES = 6;
const FIRST_RETRY_MS = 100;
/** A connection takes ten seconds to time out. This is two tries, or one that had to wait for its turn. */
const BLOCKED_AFTER_MS = 15_000;

/** Counts a download's failures in a row and waits between them. Errors that a retry cannot cure are thrown at once. */
export class Retries {
  private failures = 0;
  private readonly startedMs = performance.now();

  constructor(
    private readonly what: string,
    private readonly hub: { readonly hasAnswered: boolean },
  ) {}

  progressed(): void {
    this.failures = 0;
  }

  async after(error: unknown): Promise<void> {
    if (error instanceof RingletError || /^E(NOSPC|DQUOT|FBIG)$/.test(String(codeOf(error)))) throw error;
    const timedOut = codeOf(error) === "UND_ERR_CONNECT_TIMEOUT";
    const seemsBlocked = timedOut && !this.hub.hasAnswered && performance.now() - this.startedMs > BLOCKED_AFTER_MS;
    if (++this.failures >= MAX_FAILURES || seemsBlocked) {
      const message = `could not download ${this.what}: ${messageOf(error)}; check the network, HF_ENDPOINT and proxy variables`;
      throw new RingletError("unavailable", message, { cause: error });
    }
    await sleep(FIRST_RETRY_MS * 2 ** (this.failures - 1));
  }
}
