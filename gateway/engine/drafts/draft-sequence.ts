import type { SequenceResult, StepSequence } from "../../../shared/generated/node_service.js";
import type { Job } from "../job.js";
import { emptyTally, Sequence, type SequenceState } from "../sequence.js";
import { Prompt } from "../tokens.js";

export interface Guess {
  readonly id: number;
  /** The draft model's own probability for it. */
  readonly confidence: number;
}

/** A draft model's copy of another model's sequence. It gives one guess each time that it is asked. */
export class DraftSequence extends Sequence {
  /** The guesses after its last confirmed token. They are also the end of `tokens`. */
  readonly guesses: Guess[] = [];
  isAsked = false;

  constructor(
    id: number,
    job: Job,
    private readonly onGuess: () => void,
  ) {
    super(id, job, new Prompt(job.prompt), { jobs: 1, running: 0, place: 0 }, emptyTally());
  }

  override get state(): SequenceState {
    return this.isAsked ? super.state : "resting";
  }

  override get roomForGuesses(): number {
    return 0;
  }

  override get canRunAhead(): boolean {
    return false;
  }

  override accept(sent: StepSequence, { tokens: drawn, scores }: SequenceResult): boolean {
    const { tokens } = this;
    const end = sent.position + sent.tokens.length;
    // KV that may be taken back does not count, so that no window lets go of pages too soon.
    this.computed = Math.max(this.computed, Math.min(end, tokens.length - tokens.unconfirmed));
    // The target may have got to this token first.
    if (drawn.length === 0 || end < tokens.length) return false;
    tokens.reply.push(drawn[0]);
    tokens.unconfirmed = this.guesses.push({ id: drawn[0], confidence: Math.exp(scores[0].logprob) });
    this.isAsked = false;
    this.onGuess();
    return false;
  }

  /** Takes the target's next token. Unless it equals the next guess, all guesses are dropped, also one in flight. */
  confirm(id: number): void {
    const { tokens, guesses } = this;
    if (guesses[0]?.id === id) guesses.shift();
    else {
      tokens.reply.length -= guesses.splice(0).length;
      if (this.dispatched > tokens.length) this.generation++;
      this.dispatched = Math.min(this.dispatched, tokens.length);
      tokens.reply.push(id);
    }
    tokens.unconfirmed = guesses.length;
  }
}
