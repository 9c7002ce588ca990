import { spansWithin } from "../../shared/wire/media.js";
import type { MediaSpan } from "./job.js";

/** A request's prompt, held once however many choices continue it. */
export class Prompt {
  private distinctTokens: number[] | undefined;

  constructor(
    readonly tokens: readonly number[],
    readonly media: readonly MediaSpan[] = [],
    readonly adapter?: string,
  ) {}

  get distinct(): readonly number[] {
    this.distinctTokens ??= [...new Set(this.tokens)];
    return this.distinctTokens;
  }

  /** How many tokens the two start with alike, up to the first picture of either. */
  tokensInCommon(other: Prompt): number {
    if (other.adapter !== this.adapter) return 0;
    const most = Math.min(...[this, other].map(({ media, tokens }) => media[0]?.start ?? tokens.length));
    let count = 0;
    while (count < most && this.tokens[count] === other.tokens[count]) count++;
    return count;
  }
}

/** A shared prompt followed by one sequence's own reply, read as one list. */
export class Tokens {
  readonly reply: number[] = [];
  /** How many of the last may yet be taken back, as a draft model's are. The prefix cache leaves those alone. */
  unconfirmed = 0;

  constructor(readonly prompt: Prompt) {}

  get length(): number {
    return this.prompt.tokens.length + this.reply.length;
  }

  get(index: number): number {
    const { tokens } = this.prompt;
    return index < tokens.length ? tokens[index] : this.reply[index - tokens.length];
  }

  /** Equal for two runs only if the model reads the same in both: their ids, any pictures among them, and its adapter. */
  keyOf(start: number, end: number): string {
    const { media, adapter } = this.prompt;
    const pictures = spansWithin(media, start, end).map((span) => `${span.key}@${span.start}`);
    return [...this.slice(start, end), ...pictures, ...(adapter ? [`+${adapter}`] : [])].join();
  }

  slice(start: number, end: number): number[] {
    const { tokens } = this.prompt;
    const fromPrompt = tokens.slice(start, end);
    if (end <= tokens.length) return fromPrompt;
    return fromPrompt.concat(this.reply.slice(Math.max(0, start - tokens.length), end - tokens.length));
  }
}
