// Decides what goes into each step. It is synchronous and does no I/O.
import type { StepSequence } from "../../shared/generated/node_service.js";
import type { Tail } from "../../shared/model/tail.js";
import type { StepLimits } from "../../shared/step-limits.js";
import { sum } from "../../shared/sum.js";
import { causalTokensAt, mutualTokensAt } from "../../shared/wire/media.js";
import { logitRowsIn } from "../../shared/wire/step.js";
import type { Admission } from "./admission.js";
import { Caches } from "./cache/caches.js";
import type { Sequence } from "./sequence.js";
import { StepBudget } from "./step-budget.js";

/** Rows in one step of a drafting sequence. */
export const DRAFT_WINDOW = 8;
/** With more sequences than this, batching already does what drafts would. */
const MAX_DRAFTING = 2;
/** A request with more chunks than this left to read takes turns with streams. */
const LONG_PROMPT_CHUNKS = 4;
/** A pipeline's nodes idle for a chunk at each hop as it fills, so a prompt is cut into at least this many for each. */
const CHUNKS_PER_HOP = 16;

/** What the scheduler knows of the ring. */
export interface Capacity {
  readonly pages: number;
  readonly pageTokens: number;
  /** How many steps the ring works on at once. */
  readonly depth: number;
  /** The most prompt that one step carries, and so the longest that a prompt delays a stream at each stage. */
  readonly chunkTokens: number;
  /** The same while no stream is running. Default: `chunkTokens`. */
  readonly idleChunkTokens?: number;
  readonly stepLimits: StepLimits;
  readonly tail?: Tail;
}

export const NO_RING: Capacity = {
  pages: 0,
  pageTokens: 1,
  depth: 0,
  chunkTokens: 0,
  stepLimits: { stepTokens: 0, logitRows: 0, passRows: 0 },
};

export interface SchedulerOptions {
  readonly drafts: boolean;
}

export interface Batch {
  /** Empty when there is nothing to send. */
  readonly sequences: StepSequence[];
  /** Whether it carries part of a long prompt while streams are running. */
  readonly delaysStreams: boolean;
}

export class Scheduler {
  capacity = NO_RING;
  private turn = 0;
  private promptTurn = 0;
  private lastWasTile = false;

  constructor(
    private readonly admission: Admission,
    private readonly options: SchedulerOptions,
  ) {}

  reset(capacity: Capacity): void {
    const { pages, pageTokens, tail } = capacity;
    this.capacity = capacity;
    this.admission.reset(new Caches(pages, pageTokens, tail));
  }

  /** A wrong guess is taken back, which a recurrent state cannot be. */
  private get drafts(): boolean {
    return this.options.drafts && this.capacity.tail?.kind !== "state";
  }

  /** With `restLongPrompts`, they are left out for as long as any stream is running. */
  schedule(restLongPrompts: boolean): Batch {
    const { running, waiting } = this.admission;
    const suspect = [...running, ...waiting].find(({ crashes }) => crashes.suspect);
    const batch = suspect ? this.isolate(suspect) : this.batch(restLongPrompts);
    if (batch.sequences.length > 0) this.turn++;
    return batch;
  }

  /**
   * For a ring of one node, which would idle while its tokens go to the gateway and back: the step after `inFlight`,
   * if that is sure to be the same streams' next tokens. Otherwise it is empty.
   */
  scheduleAhead(inFlight: Batch): Batch {
    const { running, waiting } = this.admission;
    const drafts = this.drafts && running.length <= MAX_DRAFTING;
    const goesOn = (sequence: Sequence): boolean =>
      inFlight.sequences.some(({ id, generation }) => id === sequence.id && generation === sequence.generation) &&
      sequence.canRunAhead &&
      !(drafts && sequence.guess(1).length > 0) &&
      this.admission.reserve(sequence, sequence.dispatched + 1);
    const settled = waiting.size === 0 && running.every(goesOn);
    const ahead = (sequence: Sequence): StepSequence =>
      this.withTail(sequence, sequence.dispatchAhead(this.capacity.pageTokens));
    return { sequences: settled ? running.map(ahead) : [], delaysStreams: false };
  }

  /** A sequence that was in flight during repeated crashes is replayed alone, to tell whether it is the cause. */
  private isolate(suspect: Sequence): Batch {
    this.admission.force(suspect);
    const ready = suspect.state === "masking" || suspect.state === "resting" ? [] : [suspect];
    const { chunkTokens, stepLimits } = this.capacity;
    const sequences = this.mutualTile(ready[0]) ?? this.prefill(ready, chunkTokens, stepLimits.logitRows);
    return { sequences, delaysStreams: false };
  }

  private batch(restLongPrompts: boolean): Batch {
    this.admission.admit();
    const { running, waiting } = this.admission;
    const streams = running.filter(({ state }) => state !== "prefilling");
    const unread = running.filter(({ state, unsent }) => state === "prefilling" && unsent > 0);
    const long = streams.length > 0 ? this.longAmong(unread) : [];
    const prompts = restLongPrompts ? unread.filter((sequence) => !long.includes(sequence)) : unread;
    const inTurn = this.inTurn(prompts);
    const tile = streams.length > 0 && this.lastWasTile ? undefined : this.mutualTile(inTurn[0]);
    this.lastWasTile = tile !== undefined;
    if (tile) {
      this.promptTurn++;
      return { sequences: tile, delaysStreams: long.includes(inTurn[0]) };
    }
    const quiet = unread.length + waiting.size === 0 && streams.length <= MAX_DRAFTING;
    const share = Math.min(this.decodeShare(streams, unread), this.capacity.stepLimits.logitRows);
    const decoding = streams.filter(({ state }) => state === "decoding");
    const decodes = this.decode(decoding, share, quiet && this.drafts);
    const chunkTokens = streams.length > 0 ? this.capacity.chunkTokens : this.idleChunkTokens(prompts);
    const chunks = this.prefill(inTurn, chunkTokens, this.capacity.stepLimits.logitRows - decodes.length);
    if (chunks.length > 0) this.promptTurn++;
    return {
      sequences: [...decodes, ...chunks],
      delaysStreams: long.some(({ lastTurn }) => lastTurn === this.turn),
    };
  }

  /** With no stream to delay, a chunk grows, so that the weights are read less often. */
  private idleChunkTokens(prompts: readonly Sequence[]): number {
    const { depth, chunkTokens, idleChunkTokens = chunkTokens } = this.capacity;
    if (depth === 1) return idleChunkTokens;
    const left = sum(prompts.map(({ unsent }) => unsent));
    const pieces = Math.floor(left / (CHUNKS_PER_HOP * (depth - 1) * chunkTokens));
    return Math.min(idleChunkTokens, Math.max(1, pieces) * chunkTokens);
  }

  /** A reply that is being recomputed never counts, since its own stream is the one that waits. */
  private longAmong(unread: readonly Sequence[]): Sequence[] {
    const fresh = unread.filter(({ generated }) => generated === 0);
    return fresh.filter(({ request }) => {
      const left = sum(fresh.map((other) => (other.request === request ? other.unsent : 0)));
      return left > LONG_PROMPT_CHUNKS * this.capacity.chunkTokens;
    });
  }

  /**
   * Turns alternate between the shortest prompt, which is quickly done, and the one that has waited longest, so that
   * none starves. Interrupted replies count as having waited longest.
   */
  private inTurn(prompts: readonly Sequence[]): Sequence[] {
    if (this.promptTurn % 2 === 1) return prompts.toSorted((a, b) => a.unsent - b.unsent);
    return prompts.toSorted(
      (a, b) => Math.sign(b.generated) - Math.sign(a.generated) || a.request.place - b.request.place,
    );
  }

  /** Decoding sequences are spread over the steps in flight, so that every node has work. */
  private decodeShare(streams: readonly Sequence[], unread: readonly Sequence[]): number {
    const { depth } = this.capacity;
    if (!unread.some(({ generated }) => generated > 0)) return Math.ceil(streams.length / depth);
    // A replay keeps every node busy, and is slowed least if they all go in one step of each round.
    return this.turn % depth === 0 ? streams.length : 0;
  }

  private decode(decoding: readonly Sequence[], share: number, drafts: boolean): StepSequence[] {
    const budget = new StepBudget();
    const decodes: StepSequence[] = [];
    // A sequence's next real token comes before anyone's further guesses.
    for (const sequence of decoding.toSorted((a, b) => b.unsent - a.unsent || a.lastTurn - b.lastTurn)) {
      if (decodes.length === share) break;
      const guesses = drafts ? this.guess(sequence) : [];
      const { unsent } = sequence;
      if (unsent + guesses.length === 0) continue;
      if (budget.take(sequence.bytesFor(unsent, this.capacity.pageTokens, guesses.length)))
        decodes.push(this.dispatch(sequence, unsent, guesses));
    }
    return decodes;
  }

  private guess(sequence: Sequence): number[] {
    const { dispatched, unsent } = sequence;
    const guesses = sequence.guess(this.admission.caches.limit(sequence, DRAFT_WINDOW) - unsent);
    return this.admission.reserve(sequence, dispatched + unsent + guesses.length) ? guesses : [];
  }

  /** A tile whose tokens all see each other cannot be cut to the size of a chunk, so it has a step to itself. */
  private mutualTile(sequence: Sequence | undefined): StepSequence[] | undefined {
    if (!sequence?.job.media) return undefined;
    this.admission.caches.share(sequence);
    const tokens = mutualTokensAt(sequence.job.media, sequence.dispatched);
    return tokens > 0 && this.admission.caches.limit(sequence, tokens) === tokens
      ? [this.dispatch(sequence, tokens)]
      : undefined;
  }

  private prefill(prompts: readonly Sequence[], chunkTokens: number, logitRows: number): StepSequence[] {
    const budget = new StepBudget();
    const chunks: StepSequence[] = [];
    let tokens = chunkTokens;
    let rows = logitRows;
    for (const sequence of prompts) {
      if (tokens === 0 || rows === 0) break;
      this.admission.caches.share(sequence);
      if (this.admission.running.some((other) => this.isComputingFor(other, sequence))) continue;
      const wanted = Math.min(sequence.unsent, tokens, sequence.scoring ? rows : Infinity);
      const causal = Math.min(wanted, causalTokensAt(sequence.tokens.prompt.media, sequence.dispatched));
      const count = this.admission.caches.limit(sequence, causal);
      if (count === 0 || !budget.take(sequence.bytesFor(count, this.capacity.pageTokens))) continue;
      const chunk = this.dispatch(sequence, count);
      chunks.push(chunk);
      if (sequence.unsent === 0 && sequence.request.jobs > 1) this.admission.line.sendToBack(sequence.request);
      tokens -= count;
      rows -= logitRowsIn(chunk);
    }
    return chunks;
  }

  /** Whether `other` has the very page in flight that `sequence` needs next, which the cache will soon hand over. */
  private isComputingFor(other: Sequence, sequence: Sequence): boolean {
    const { pageTokens } = this.capacity;
    const page = Math.floor(sequence.dispatched / pageTokens);
    const [start, end] = [page * pageTokens, (page + 1) * pageTokens];
    return (
      other.dispatched > Math.max(other.computed, sequence.dispatched) &&
      other.computed < end &&
      !(other.scoring || sequence.scoring) &&
      end < Math.min(other.tokens.length, sequence.tokens.length) &&
      other.pages[page - 1] === sequence.pages[page - 1] &&
      other.tokens.keyOf(start, end) === sequence.tokens.keyOf(start, end)
    );
  }

  private dispatch(sequence: Sequence, count: number, guesses?: readonly number[]): StepSequence {
    sequence.lastTurn = this.turn;
    return this.withTail(sequence, sequence.dispatch(count, this.capacity.pageTokens, guesses));
  }

  private withTail(sequence: Sequence, chunk: StepSequence): StepSequence {
    const values = this.admission.caches.tailFor(sequence, chunk.position, sequence.dispatched);
    return values ? { ...chunk, tail: { values } } : chunk;
  }
}
