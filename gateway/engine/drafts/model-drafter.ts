// Has a draft model guess for the one stream that a ring is running, and decides how long the ring waits for it.
import type { CancelTimer, Clock } from "../../clock.js";
import type { Member } from "../../ring/member.js";
import { hopsOf, type Plan } from "../../ring/plan.js";
import { DRAFT_WINDOW } from "../scheduler.js";
import type { Sequence } from "../sequence.js";
import { DraftCosts } from "./draft-costs.js";
import type { DraftSequence } from "./draft-sequence.js";
import type { Drafter } from "./drafter.js";

/** A reply's first tokens get no guesses: many replies end that soon, and these steps give a plain step's time. */
const PLAIN_TOKENS = 3;
/** A draft model with more than this left to read is not waited for. */
const MOST_BEHIND_TOKENS = 16;
/** The ring waits for a guess as long as a step takes, but at least this long. */
const LEAST_PATIENCE_MS = 200;
/**
 * A window is the guesses of one step. Sending a second while the first is in flight delays the correction if the first
 * is wrong, so the second must be this likely to be needed.
 */
const WORTH_SENDING_AHEAD = 0.4;

/** One stream on the draft model. */
export interface Draft {
  readonly sequence: DraftSequence;
  /** Its ring went down, or its context is full. */
  readonly isOver: boolean;
  confirm(id: number): void;
  ask(): void;
  end(): void;
}

export interface DraftModel {
  /** Undefined while the model is not in memory. */
  start(target: Sequence, onGuess: () => void): Draft | undefined;
  runsOn(node: Member): boolean;
}

export class ModelDrafter implements Drafter {
  private readonly costs = new DraftCosts();
  private target: Sequence | undefined;
  private draft: Draft | undefined;
  /** How many of the target's tokens have been seen. */
  private seenTokens = 0;
  private wait: { readonly sinceMs: number; readonly cancel: CancelTimer } | undefined;
  /** Whether the draft model has run beside the step in flight, which spoils that step's timing. */
  private hasOverlapped = false;

  /** `wake` has the engine ask `review` again. */
  constructor(
    private readonly model: DraftModel,
    private readonly clock: Clock,
    private readonly wake: () => void,
    private readonly vocabulary: number,
  ) {}

  /**
   * `stream` is the ring's only sequence, if it has just one and that is past its prompt. Returns whether the ring's
   * next step should wait for more guesses.
   */
  review(stream: Sequence | undefined, plan: Plan | undefined, stepsInFlight: number): boolean {
    if (stream !== this.target || this.draft?.isOver) this.stop();
    this.target = stream;
    if (!stream || !plan) return false;
    this.follow(stream);
    const isWanted = this.costs.mayDraft && stream.generated >= PLAIN_TOKENS && stream.roomForGuesses > 0;
    if (isWanted && !this.draft && stream.roomForGuesses > DRAFT_WINDOW)
      this.draft = this.model.start(stream, () => this.onGuess());
    const { draft } = this;
    stream.modelDrafter = draft && (isWanted || draft.sequence.guesses.length > 0) ? this : undefined;
    if (!draft) return false;
    const { sequence } = draft;
    if (!isWanted || stream.isRepeating) {
      sequence.isAsked = false;
      return this.stopWaiting();
    }
    const isBehind = sequence.tokens.length - sequence.computed - sequence.guesses.length > MOST_BEHIND_TOKENS;
    const isRingIdle = stream.unsent > 0;
    if (!sequence.isAsked && isBehind) this.costs.noteReading(sequence.unsent);
    if (!sequence.isAsked && (isBehind || this.wantsAnother(stream, plan, isRingIdle))) draft.ask();
    const runsBesideRing = sequence.isAsked && (isBehind || !isRingIdle);
    this.hasOverlapped = runsBesideRing || (stepsInFlight > 0 && this.hasOverlapped);
    if (!sequence.isAsked || isBehind) return this.stopWaiting();
    // The ring is busy, so waiting for a full window costs nothing.
    if (!isRingIdle) return sequence.guesses.length - (stream.dispatched - stream.tokens.length) < DRAFT_WINDOW;
    return this.waitForGuess();
  }

  /** Records the time of a step that carried only the stream, and was sent with no other in flight. */
  noteStep(rows: number, ms: number): void {
    if (!this.hasOverlapped) this.costs.noteStep(rows, ms);
  }

  propose(drafted: readonly number[], count: number): number[] {
    const guesses = this.draft?.sequence.guesses ?? [];
    if (!drafted.every((id, index) => guesses[index]?.id === id)) return [];
    const chances = this.chances();
    const isBehindAnother = this.target?.unsent === 0;
    if (isBehindAnother && !(chances[drafted.length] >= WORTH_SENDING_AHEAD)) return [];
    const worthwhile = guesses.filter((_, index) => this.costs.isWorthChecking(chances[index]) && chances[index] > 0);
    return worthwhile.slice(drafted.length, drafted.length + count).map(({ id }) => id);
  }

  accepted(): void {
    this.costs.noteChecked(true);
  }

  rejected(): void {
    this.costs.noteChecked(false);
  }

  stop(): void {
    this.stopWaiting();
    this.draft?.end();
    this.draft = undefined;
    if (this.target) this.target.modelDrafter = undefined;
    this.seenTokens = 0;
  }

  private follow({ tokens }: Sequence): void {
    const fresh = this.seenTokens > 0 ? tokens.slice(this.seenTokens, tokens.length) : [];
    this.seenTokens = tokens.length;
    if (fresh.length > 0) this.costs.noteTokens(fresh.length);
    for (const id of fresh) {
      const guess = this.draft?.sequence.guesses.at(0);
      if (guess) this.costs.noteOutcome(guess.confidence, guess.id === id);
      this.draft?.confirm(id);
    }
  }

  /** For each guess, the chance that it and all before it are right. */
  private chances(): number[] {
    let chance = 1;
    return (this.draft?.sequence.guesses ?? []).map(({ id, confidence }) => {
      chance *= id < this.vocabulary ? this.costs.chanceOf(confidence) : 0;
      return chance;
    });
  }

  private wantsAnother(stream: Sequence, plan: Plan, isRingIdle: boolean): boolean {
    const chances = this.chances();
    const chance = chances.at(-1) ?? 1;
    if (chances.length >= stream.roomForGuesses) return false;
    if (isRingIdle)
      return chances.length === 0 || (chances.length + 1 < DRAFT_WINDOW && this.costs.isWorthGuessing(chance));
    // While the ring verifies, the draft model goes on only where it has a device that would be idle.
    const hops = hopsOf(plan).length;
    const hasIdleDevice = hops > 1 || !plan.stages.some(({ node }) => this.model.runsOn(node));
    return hasIdleDevice && chances.length < (hops + 1) * DRAFT_WINDOW && chance >= WORTH_SENDING_AHEAD / 2;
  }

  private waitForGuess(): boolean {
    const { clock } = this;
    const patienceMs = Math.max(LEAST_PATIENCE_MS, this.costs.stepMs);
    this.wait ??= { sinceMs: clock.nowMs(), cancel: clock.after(patienceMs, () => this.giveUp()) };
    return true;
  }

  private giveUp(): void {
    this.onGuess();
    this.draft?.end();
  }

  private onGuess(): void {
    if (this.wait) this.costs.noteGuess(this.clock.nowMs() - this.wait.sinceMs);
    this.stopWaiting();
    this.wake();
  }

  private stopWaiting(): false {
    this.wait?.cancel();
    this.wait = undefined;
    return false;
  }
}
