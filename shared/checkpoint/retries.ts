import { setTimeout as sleep } from "node:timers/promises";
import { codeOf, messageOf, RingletError } from "../errors.js";

const MAX_FAILURES = 6;
const FIRST_RETRY_MS = 100;

/** Counts a download's failures in a row and waits between them. Errors that a retry cannot cure are thrown at once. */
export class Retries {
  private failures = 0;

  constructor(
    private readonly what: string,
    private readonly hub: { readonly hasAnswered: boolean },
  ) {}

  progressed(): void {
    this.failures = 0;
  }

  async after(error: unknown): Promise<void> {
    if (error instanceof RingletError || /^E(NOSPC|DQUOT|FBIG)$/.test(String(codeOf(error)))) throw error;
    // A connection takes ten seconds to time out, so a hub that may be behind a firewall gets only two tries.
    const seemsBlocked = codeOf(error) === "UND_ERR_CONNECT_TIMEOUT" && !this.hub.hasAnswered;
    this.failures += seemsBlocked ? MAX_FAILURES / 2 : 1;
    if (this.failures >= MAX_FAILURES) {
      const message = `could not download ${this.what}: ${messageOf(error)}; check the network, HF_ENDPOINT and proxy variables`;
      throw new RingletError("unavailable", message, { cause: error });
    }
    await sleep(FIRST_RETRY_MS * 2 ** (this.failures - 1));
  }
}
