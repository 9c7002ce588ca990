// Times one reply, from the moment that it is asked for.
import { counted, formatMs, formatRate } from "./format.js";
import type { Piece } from "./generate.js";

/** Text that arrives within this time came in one burst, which says nothing about the rate after the first token. */
const MIN_TIMED_MS = 50;

export class Speed {
  private readonly askedMs = performance.now();
  private firstMs: number | undefined;
  private lastMs = 0;
  private pieces = 0;
  private tokens: number | undefined;

  record({ content, reasoning, finish, tokens }: Piece): void {
    this.tokens ??= tokens;
    if (content || reasoning) this.pieces++;
    else if (!finish) return;
    this.lastMs = performance.now();
    this.firstMs ??= this.lastMs;
  }

  /** The gateway counts a reply's tokens only at its end. Until then each piece stands for one, marked by "≈". */
  describe(): string[] {
    if (this.firstMs === undefined) return [];
    const tokens = this.tokens ?? this.pieces;
    const about = this.tokens === undefined ? "≈ " : "";
    const afterFirstMs = this.lastMs - this.firstMs;
    const perMs =
      afterFirstMs >= MIN_TIMED_MS && tokens > 1 ? (tokens - 1) / afterFirstMs : tokens / (this.lastMs - this.askedMs);
    return [
      `${about}${formatRate(1000 * perMs)} tokens/s`,
      `${about}${counted(tokens, "token")}`,
      `first in ${formatMs(this.firstMs - this.askedMs)}`,
    ];
  }
}
