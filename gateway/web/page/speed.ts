// Times one reply, from the moment that it is asked for.
import { counted, formatMs, formatRate } from "./format.js";
import type { Piece } from "./generate.js";

/** Text that arrives within this time came in one burst, which says nothing about the rate after the first token. */
const MIN_TIMED_MS = 50;

export class Speed {
  private readonly askedMs = performance.now();
  private firstMs: number | undefined;
  private lastMs = 0;
  private pausedMs = 0;
  private pauses = 0;
  private isPaused = false;
  private pieces = 0;
  private tokens: number | undefined;

  /** The next piece, and the wait for it, are then left out of the rate. */
  pause(): void {
    this.isPaused = true;
  }

  get paused(): boolean {
    return this.isPaused;
  }

  record({ content, reasoning, finish, tokens }: Piece): void {
    this.tokens ??= tokens;
    if (content || reasoning) this.pieces++;
    else if (!finish) return;
    const nowMs = performance.now();
    if (this.isPaused && this.firstMs !== undefined) {
      this.pausedMs += nowMs - this.lastMs;
      this.pauses++;
    }
    this.isPaused = false;
    this.lastMs = nowMs;
    this.firstMs ??= this.lastMs;
  }

  /** The gateway counts a reply's tokens only at its end. Until then each piece stands for one, marked by "≈". */
  describe(): string[] {
    if (this.firstMs === undefined) return [];
    const tokens = this.tokens ?? this.pieces;
    const about = this.tokens === undefined ? "≈ " : "";
    const afterFirstMs = this.lastMs - this.firstMs - this.pausedMs;
    const timedTokens = tokens - 1 - this.pauses;
    const perMs =
      afterFirstMs >= MIN_TIMED_MS && timedTokens > 0
        ? timedTokens / afterFirstMs
        : tokens / (this.firstMs - this.askedMs + afterFirstMs);
    return [
      `${about}${formatRate(1000 * perMs)} tokens/s`,
      `${about}${counted(tokens, "token")}`,
      `first in ${formatMs(this.firstMs - this.askedMs)}`,
    ];
  }
}
