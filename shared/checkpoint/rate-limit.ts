// Waiting out the hub's rate limit, which it counts in windows of five minutes.
import type { IncomingHttpHeaders } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { RingletError } from "../errors.js";

/** The `code` of the error for a limit that was not waited out. */
export const RATE_LIMITED = "hub_rate_limited";

const MAX_WAITED_SECONDS = 900;
/** With no hint from the hub, this many waits outlast one of its windows. */
const MAX_WAITS = 12;
const MAX_UNHINTED_SECONDS = 60;

/** The longest wait that the headers ask for; undefined when they name none. */
export function secondsToWait(headers: IncomingHttpHeaders, nowMs: number): number | undefined {
  // `"resolvers";r=0;t=123` for each policy: the requests that remain, and the seconds until there are more.
  const policies = String(headers.ratelimit ?? "").split(",");
  const spent = policies.filter((policy) => /;\s*r=0\b/.test(policy));
  const resets = (spent.length > 0 ? spent : policies).map((policy) => Number(/;\s*t=(\d+)/.exec(policy)?.[1]));
  const retryAfter = String(headers["retry-after"] ?? "").trim();
  // A date is on the server's clock, which may differ from this machine's.
  const serverNowMs = Date.parse(headers.date ?? "") || nowMs;
  const retry = /^[\d.]+$/.test(retryAfter) ? Number(retryAfter) : (Date.parse(retryAfter) - serverNowMs) / 1000;
  const hints = [...resets, retry].filter(Number.isFinite);
  return hints.length > 0 ? Math.max(1, Math.ceil(Math.max(...hints))) : undefined;
}

function cureOf(hasToken: boolean): string {
  return hasToken ? "the limit is that of your HF_TOKEN's account" : "set HF_TOKEN for a higher limit";
}

export function rateLimitError(headers: IncomingHttpHeaders, hasToken: boolean): RingletError {
  const seconds = secondsToWait(headers, Date.now());
  const when = seconds === undefined ? "later" : `in ${seconds} s`;
  return new RingletError(
    "unavailable",
    `the hub is limiting requests (HTTP 429); try again ${when}; ${cureOf(hasToken)}`,
    { code: RATE_LIMITED },
  );
}

/** Requests that are refused together share one wait, and one notice. */
export class RateLimitWaits {
  private current: Promise<void> | undefined;
  private waits = 0;
  private waitedSeconds = 0;

  constructor(
    private readonly signal: AbortSignal,
    private readonly log?: (message: string) => void,
  ) {}

  served(): void {
    this.waits = 0;
    this.waitedSeconds = 0;
  }

  /** Resolves when a request that was refused with these headers may be sent again, or when `signal` fires. */
  after(headers: IncomingHttpHeaders, hasToken: boolean): Promise<void> {
    if (this.current) return this.current;
    const seconds = secondsToWait(headers, Date.now()) ?? Math.min(MAX_UNHINTED_SECONDS, 2 ** this.waits);
    if (this.waits >= MAX_WAITS || this.waitedSeconds + seconds > MAX_WAITED_SECONDS) {
      throw rateLimitError(headers, hasToken);
    }
    this.waits++;
    this.waitedSeconds += seconds;
    this.log?.(`the hub is limiting requests (HTTP 429); waiting ${seconds} s; ${cureOf(hasToken)}`);
    const ended = (): void => {
      this.current = undefined;
    };
    this.current = sleep(1000 * seconds, undefined, { signal: this.signal }).then(ended, ended);
    return this.current;
  }
}
