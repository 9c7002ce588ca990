import { AsyncQueue } from "../../shared/async-queue.js";
import type { Sampling, SequenceResult, StepSequence } from "../../shared/generated/node_service.js";
import { pagesFor } from "../../shared/page-ledger.js";

export type SamplingSettings = Omit<Sampling, "suppressed" | "history" | "promptTokens">;

/** A validated request for tokens, for scores, or for both. */
export interface Job {
  readonly prompt: readonly number[];
  /** One for each prompt token: the token whose log-probability after it is wanted. */
  readonly targets?: readonly number[];
  /** Absent when the job only scores. */
  readonly generate?: {
    /** At least 1; with the prompt, at most the context. */
    readonly maxTokens: number;
    readonly minTokens: number;
    readonly endTokens: readonly number[];
    readonly ignoreEnd: boolean;
    readonly sampling: SamplingSettings;
  };
}

export type JobEvent =
  | { readonly type: "scores"; readonly logprobs: readonly number[] }
  | { readonly type: "token"; readonly id: number; readonly finish?: "stop" | "length" };

/** One job's tokens, and how far the ring has got with them. */
export class Sequence {
  readonly events = new AsyncQueue<JobEvent>();
  readonly tokens: number[];
  readonly pages: number[] = [];
  /** Raised whenever work in flight is taken back. */
  generation = 0;
  /** Tokens whose KV is in the pool, or will be before any later step runs. */
  dispatched = 0;
  /** Epochs that have ended in a fault with this sequence in flight, since it last got anywhere. */
  crashes = 0;
  /** The scheduler's count of steps when this sequence was last in one. */
  lastTurn = -1;
  private scored = 0;

  constructor(
    readonly id: number,
    private readonly job: Job,
  ) {
    this.tokens = [...job.prompt];
  }

  get undispatched(): number {
    return this.tokens.length - this.dispatched;
  }

  /** Past its prompt, and needing one token's work for each turn. */
  get decoding(): boolean {
    return this.tokens.length > this.job.prompt.length && this.undispatched <= 1;
  }

  get scoring(): boolean {
    return this.scored < (this.job.targets?.length ?? 0);
  }

  /** Forgets what the pool holds. The tokens stay, so the sequence is prefilled again and goes on. */
  rewind(): void {
    this.generation++;
    this.dispatched = 0;
  }

  dispatch(count: number, pageTokens: number): StepSequence {
    const position = this.dispatched;
    const end = position + count;
    this.dispatched = end;
    return {
      id: this.id,
      generation: this.generation,
      position,
      tokens: this.tokens.slice(position, end),
      pages: this.pages.slice(0, pagesFor(end, pageTokens)),
      targets: this.job.targets?.slice(Math.max(position, this.scored), end) ?? [],
      sampling: end === this.tokens.length ? this.sampling() : undefined,
      failure: "",
    };
  }

  /** Passes a result on to the consumer. Returns whether the job is complete. */
  accept({ targetLogprobs, tokens }: SequenceResult): boolean {
    const { generate, prompt } = this.job;
    if (targetLogprobs.length + tokens.length > 0) this.crashes = 0;
    if (targetLogprobs.length > 0) {
      this.scored += targetLogprobs.length;
      this.events.push({ type: "scores", logprobs: targetLogprobs });
    }
    if (!generate) return !this.scoring;
    for (const id of tokens) {
      this.tokens.push(id);
      const ended = !generate.ignoreEnd && generate.endTokens.includes(id);
      const finish = ended ? "stop" : this.tokens.length - prompt.length >= generate.maxTokens ? "length" : undefined;
      this.events.push({ type: "token", id, finish });
      if (finish) return true;
    }
    return false;
  }

  private sampling(): Sampling | undefined {
    const { generate, prompt } = this.job;
    if (!generate) return undefined;
    const { sampling, minTokens, endTokens } = generate;
    const penalised =
      sampling.frequencyPenalty !== 0 || sampling.presencePenalty !== 0 || sampling.repetitionPenalty !== 1;
    return {
      ...sampling,
      suppressed: this.tokens.length - prompt.length < minTokens ? [...endTokens] : [],
      history: penalised ? [...this.tokens] : [],
      promptTokens: prompt.length,
    };
  }
}
