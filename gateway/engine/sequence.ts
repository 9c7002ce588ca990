import { bytesOf, decodeFloats } from "../../shared/floats.js";
import type { Sampling, Score, SequenceResult, StepSequence } from "../../shared/generated/node_service.js";
import { pagesFor } from "../../shared/page-ledger.js";
import { mediaOf, ropePositionsOf } from "../../shared/wire/media.js";
import { AsyncQueue } from "./async-queue.js";
import { CrashRecord } from "./crash-record.js";
import type { Drafter } from "./drafts/drafter.js";
import { RepeatDrafter } from "./drafts/repeats.js";
import type { GenerateTask, Job, JobEvent } from "./job.js";
import { BIAS_BYTES, ID_BYTES } from "./step-budget.js";
import { type Prompt, Tokens } from "./tokens.js";

const ANY_TOKEN = new Uint8Array();

/**
 * - `prefilling`: its prompt, or after a replay its reply too, is still to be sent.
 * - `decoding`: it needs one token's work for each turn.
 * - `masking`: it sits out until its grammar has said which tokens may come next.
 * - `resting`: it is a draft model's, and sits out until another guess is wanted.
 */
export type SequenceState = "prefilling" | "decoding" | "masking" | "resting";

/** Totals over a model's life. */
export interface Tally {
  promptTokens: number;
  generatedTokens: number;
  cachedTokens: number;
  draftedTokens: number;
  acceptedDraftTokens: number;
}

export function emptyTally(): Tally {
  return { promptTokens: 0, generatedTokens: 0, cachedTokens: 0, draftedTokens: 0, acceptedDraftTokens: 0 };
}

/** Jobs that were submitted together, or for one owner. They share one request's claim on the ring. */
export interface Request {
  jobs: number;
  running: number;
  /** Its place in line: lower has waited longer. */
  place: number;
}

/** One job's tokens, and how far the ring has got with them. */
export class Sequence {
  readonly events = new AsyncQueue<JobEvent>();
  readonly tokens: Tokens;
  readonly pages: number[] = [];
  /** Raised whenever work in flight is taken back, so that its results can be recognised and dropped. */
  generation = 0;
  /** Tokens, drafts included, whose KV is in the pool or will be before any later step runs. */
  dispatched = 0;
  /** Accepted tokens whose step has returned. */
  computed = 0;
  readonly crashes = new CrashRecord();
  /** Its request's place in line when it started running. */
  place = 0;
  /** The scheduler's count of steps when this sequence was last in one. */
  lastTurn = -1;
  /** Its replica's context, which may be shorter than its job allows for. */
  contextTokens = Infinity;
  /** When it was submitted or, later, last got a token. */
  waitingSinceMs = 0;
  /** Set while a draft model is guessing for it. */
  modelDrafter: Drafter | undefined;
  /** The constraint's mask for the next token. Undefined while it is being worked out. */
  private allowed: Uint8Array | undefined;
  private masking: Promise<void> | undefined;
  private readonly generate: GenerateTask | undefined;
  private readonly targets: readonly number[];
  private scored = 0;
  private cachedTokens = 0;
  /** Guesses at the tokens after `tokens`, in flight and not yet confirmed. */
  private drafts: number[] = [];
  private readonly repeats: Drafter;
  /** The drafter whose guesses are in flight. */
  private drafter: Drafter;

  constructor(
    readonly id: number,
    readonly job: Job,
    prompt: Prompt,
    readonly request: Request,
    private readonly tally: Tally,
  ) {
    this.tokens = new Tokens(prompt);
    tally.promptTokens += job.prompt.length;
    this.repeats = new RepeatDrafter(this.tokens);
    this.drafter = this.repeats;
    this.generate = job.task.type === "generate" ? job.task : undefined;
    this.targets = (job.task.type === "encode" ? undefined : job.task.targets) ?? [];
    this.allowed = this.generate?.constraint?.first ?? ANY_TOKEN;
  }

  /** Tokens that no step has carried yet. */
  get unsent(): number {
    return Math.max(0, this.tokens.length - this.dispatched);
  }

  get state(): SequenceState {
    if (!this.allowed) return "masking";
    return this.generated > 0 && this.unsent <= 1 ? "decoding" : "prefilling";
  }

  get scoring(): boolean {
    return this.scored < this.targets.length;
  }

  get generated(): number {
    return this.tokens.reply.length;
  }

  /** Whether it can go on in a context of this length. */
  fitsIn(contextTokens: number): boolean {
    return this.tokens.length + (this.generate ? 1 : 0) <= contextTokens;
  }

  /** Forgets what the pool holds. The tokens stay, so the sequence is prefilled again and goes on. */
  rewind(): void {
    this.computed = 0;
    this.rollBack();
  }

  /** The pool already holds the first `tokens`, from another request. */
  skipTo(tokens: number): void {
    if (this.generation === 0 && this.generated === 0 && tokens > this.dispatched) {
      this.cachedTokens += tokens - this.dispatched;
      this.tally.cachedTokens += tokens - this.dispatched;
    }
    this.dispatched = Math.max(this.dispatched, tokens);
    this.computed = Math.max(this.computed, tokens);
  }

  /** Settles when the mask that the last result asked for is known. Undefined if it asked for none. */
  takeMasking(): Promise<void> | undefined {
    const { masking } = this;
    this.masking = undefined;
    return masking;
  }

  /** How many guesses it could take in all, those in flight included. */
  get roomForGuesses(): number {
    const { generate } = this;
    // Suppressed ids are the same for a whole chunk, so they must not change within one.
    return generate && this.allowed === ANY_TOKEN && this.generated >= generate.minTokens ? this.tokensLeft - 1 : 0;
  }

  /** Whether its text is repeating itself, which gives guesses without running a draft model. */
  get isRepeating(): boolean {
    return this.drafts.length > 0 ? this.drafter === this.repeats : this.repeats.propose([], 1).length > 0;
  }

  /** Up to `count` more guesses, which `dispatch` will take. */
  guess(count: number): number[] {
    const { drafts, modelDrafter } = this;
    const most = Math.min(count, this.roomForGuesses - drafts.length);
    if (most <= 0) return [];
    if (drafts.length === 0) this.drafter = modelDrafter && !this.isRepeating ? modelDrafter : this.repeats;
    return this.drafter.propose(drafts, most);
  }

  /** About how large `dispatch` would make a step's message. */
  bytesFor(count: number, pageTokens: number, guesses = 0): number {
    const { generate } = this;
    const end = this.dispatched + count + guesses;
    const tableBytes = ID_BYTES * pagesFor(end, pageTokens);
    if (!generate || end < this.tokens.length) return tableBytes;
    const history = this.penalised ? this.promptHistory(guesses > 0).length + this.generated : 0;
    const ids = history + generate.endTokens.length + (generate.suppressed?.length ?? 0);
    return tableBytes + ID_BYTES * ids + BIAS_BYTES * generate.sampling.biases.length + (this.allowed?.length ?? 0);
  }

  /** The next `count` tokens, followed by `guesses` when they are the last. */
  dispatch(count: number, pageTokens: number, guesses: readonly number[] = []): StepSequence {
    const position = this.dispatched;
    const tokens = [...this.tokens.slice(position, position + count), ...guesses];
    const end = position + tokens.length;
    this.drafts.push(...guesses);
    this.tally.draftedTokens += guesses.length;
    this.dispatched = end;
    return {
      id: this.id,
      generation: this.generation,
      position,
      tokens,
      pages: this.pages.slice(0, pagesFor(end, pageTokens)),
      targets: this.targets.slice(Math.max(position, this.scored), end),
      sampling: end >= this.tokens.length ? this.sampling(guesses.length > 0 ? tokens.length - 1 : 0) : undefined,
      topLogprobs: this.job.topLogprobs,
      adapter: this.job.adapter,
      media: mediaOf(this.tokens.prompt.media, position, end),
      ropePositions: ropePositionsOf(this.tokens.prompt.media, position, end),
      pooled: (this.job.task.type === "encode" && end >= this.tokens.length) || undefined,
      failure: "",
    };
  }

  /** Whether the token after the one in flight is wanted, and can be asked for without knowing that one. */
  get canRunAhead(): boolean {
    const { generate, generated } = this;
    if (!generate || generate.constraint || this.penalised || this.modelDrafter || this.crashes.suspect) return false;
    const oneInFlight = generated > 0 && this.dispatched === this.tokens.length;
    return oneInFlight && generated >= generate.minTokens && this.tokensLeft > 1;
  }

  /** The step for the token in flight, which the node fills in once it has drawn it. */
  dispatchAhead(pageTokens: number): StepSequence {
    const step = this.dispatch(0, pageTokens);
    this.dispatched++;
    const ropePositions = ropePositionsOf(this.tokens.prompt.media, step.position, this.dispatched);
    return {
      ...step,
      ropePositions,
      ahead: true,
      tokens: [0],
      pages: this.pages.slice(0, pagesFor(this.dispatched, pageTokens)),
    };
  }

  /** Passes on the result of `sent`. Returns whether the job is complete. */
  accept(sent: StepSequence, { scores, tokens, values }: SequenceResult): boolean {
    const { generate } = this;
    this.crashes.reach(sent.position + sent.tokens.length);
    if (scores.length + tokens.length > 0) this.crashes.clear();
    if (sent.targets.length > 0) {
      this.scored += sent.targets.length;
      this.events.push({ type: "scores", scores: sent.targets.map((id, index) => ({ ...scores[index], id })) });
    }
    if (tokens.length === 0) this.computed = Math.max(this.computed, sent.position + sent.tokens.length);
    if (values) this.events.push({ type: "values", values: decodeFloats(values, "F32") });
    if (!generate) return this.job.task.type === "encode" ? values !== undefined : !this.scoring;
    for (const [index, id] of tokens.entries()) {
      this.computed = this.tokens.length;
      this.tokens.reply.push(id);
      this.tally.generatedTokens++;
      const ended = !generate.ignoreEnd && generate.endTokens.includes(id);
      const finish = ended ? "stop" : this.generated >= generate.maxTokens ? "length" : undefined;
      const score: Score | undefined = scores[sent.targets.length + index];
      this.events.push({
        type: "token",
        id,
        finish,
        cachedTokens: this.cachedTokens,
        scored: score && { ...score, id },
      });
      if (finish) return true;
      if (this.startMasking(id) || !this.confirmDraft(id)) break;
    }
    return false;
  }

  /** Whether the next token has a mask. Drafts were drawn without it, so they are taken back. */
  private startMasking(id: number): boolean {
    const mask = this.generate?.constraint?.after(id);
    this.allowed = mask ? undefined : ANY_TOKEN;
    if (!mask) return false;
    this.masking = mask.then((allowed) => {
      this.allowed = allowed ?? ANY_TOKEN;
    });
    if (this.drafts.length > 0) this.rollBack();
    return true;
  }

  /** A draft stands only if it equals that position's own draw, so drafting never changes what is drawn. */
  private confirmDraft(id: number): boolean {
    if (this.drafts.length === 0) return false;
    if (this.drafts.shift() === id) {
      this.drafter.accepted();
      this.tally.acceptedDraftTokens++;
      return true;
    }
    this.drafter.rejected();
    this.rollBack();
    return false;
  }

  /** KV past `computed` needs no erasing: it is overwritten by position. */
  private rollBack(): void {
    this.generation++;
    this.drafts = [];
    this.dispatched = this.computed;
  }

  private get tokensLeft(): number {
    return Math.min((this.generate?.maxTokens ?? 0) - this.generated, this.contextTokens - this.tokens.length);
  }

  private get penalised(): boolean {
    const sampling = this.generate?.sampling;
    if (!sampling) return false;
    return sampling.frequencyPenalty !== 0 || sampling.presencePenalty !== 0 || sampling.repetitionPenalty !== 1;
  }

  /**
   * Only the repetition penalty looks at the prompt, and only at which tokens it has. But a node finds each draft's
   * history by its position, so a step with drafts carries the whole prompt.
   */
  private promptHistory(drafting: boolean): readonly number[] {
    if (drafting) return this.job.prompt;
    return this.generate?.sampling.repetitionPenalty === 1 ? [] : this.tokens.prompt.distinct;
  }

  private sampling(extraRows: number): Sampling | undefined {
    const { generate } = this;
    if (!generate) return undefined;
    const { sampling, minTokens, endTokens, suppressed = [] } = generate;
    const prompt = this.penalised ? this.promptHistory(extraRows > 0) : [];
    return {
      ...sampling,
      extraRows,
      allowed: bytesOf(this.allowed ?? ANY_TOKEN),
      suppressed: suppressed.concat(this.generated < minTokens ? endTokens : []),
      history: this.penalised ? prompt.concat(this.tokens.reply, this.drafts) : [],
      promptTokens: prompt.length,
    };
  }
}
