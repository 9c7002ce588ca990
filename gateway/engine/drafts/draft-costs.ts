// Whether a draft model's next guess is worth making, and worth checking, by the times and acceptance seen so far.

/** Guesses are sorted into this many classes by the draft model's confidence. */
const CLASSES = 8;
/** What is assumed of a new pair of models counts as this many observations. */
const PRIOR_WEIGHT = 4;
/** After this many observations, a row's share counts as known. */
const SETTLED_WEIGHT = 12;
/** While drafting does not pay, this share of the time goes on finding out whether that has changed. */
const PROBING_SHARE = 0.015;
/** The draft model prefills about this many tokens in the time of one guess. */
const READ_TOKENS_PER_GUESS = 8;

/** A mean of about the last `span` values. */
class Mean {
  constructor(
    public value: number,
    public weight: number,
    private readonly span: number,
  ) {}

  add(value: number): void {
    this.weight = Math.min(this.span, this.weight + 1);
    this.value += (value - this.value) / this.weight;
  }
}

export class DraftCosts {
  /** The milliseconds that a step of one row takes. */
  private readonly step = new Mean(0, 0, 12);
  /** The time of one more row in a step, and of one guess by the draft model, as shares of a step's. */
  private readonly rowShare = new Mean(0.1, 1, 32);
  private readonly guessShare = new Mean(0.1, 1, 16);
  private readonly acceptance = new Mean(0.6, PRIOR_WEIGHT, 48);
  private readonly byConfidence = Array.from(
    { length: CLASSES },
    (_, index) => new Mean(0.2 + (0.75 * (index + 0.5)) / CLASSES, PRIOR_WEIGHT, 128),
  );
  private readonly tokensPerStep = new Mean(1, PRIOR_WEIGHT, 32);
  /** The time that probing may still spend, in steps. */
  private credit = 0;

  get stepMs(): number {
    return this.step.value;
  }

  /** Whether to draft for the next step. */
  get mayDraft(): boolean {
    return this.stepMs > 0 && (this.isWorthGuessing(1) || this.credit > 0);
  }

  /** The chance that a guess is right, if those before it are. */
  chanceOf(confidence: number): number {
    return this.classOf(confidence).value;
  }

  /** Whether the ring should wait for one more guess. `chance` is that of all the guesses so far being right. */
  isWorthGuessing(chance: number): boolean {
    const { acceptance, guessShare, rowShare } = this;
    // The first guess decides whether to draft at all, so it is weighed against plain steps.
    const tokenSteps = chance === 1 ? 1 : this.tokenSteps;
    return chance * acceptance.value * tokenSteps > guessShare.value + rowShare.value;
  }

  /** `chance` is that of this guess and all before it being right. */
  isWorthChecking(chance: number): boolean {
    return chance * this.tokenSteps > this.rowShare.value;
  }

  /** Records the time of a step that had the ring to itself. */
  noteStep(rows: number, ms: number): void {
    const { step, rowShare } = this;
    if (rows > 1 && step.value > 0) rowShare.add(Math.min(2, Math.max(-0.5, (ms / step.value - 1) / (rows - 1))));
    // Steps get slower as the context grows. Once a row's share is known, steps of several rows can track that too.
    if (rows === 1 || rowShare.weight > SETTLED_WEIGHT) step.add(ms / (1 + (rows - 1) * Math.max(0, rowShare.value)));
  }

  noteTokens(count: number): void {
    this.tokensPerStep.add(count);
    this.credit = Math.min(1, this.credit + count * PROBING_SHARE);
  }

  /** The ring waited this long for a guess. */
  noteGuess(ms: number): void {
    this.guessShare.add(Math.min(2, ms / this.stepMs));
    this.spend(ms / this.stepMs);
  }

  /** The draft model prefilled this many tokens. */
  noteReading(tokens: number): void {
    this.spend((tokens / READ_TOKENS_PER_GUESS) * this.guessShare.value);
  }

  /** Whether a guess was right, which is known whether or not the ring checked it. */
  noteOutcome(confidence: number, wasRight: boolean): void {
    this.acceptance.add(Number(wasRight));
    this.classOf(confidence).add(Number(wasRight));
  }

  /** The ring checked a guess. */
  noteChecked(wasRight: boolean): void {
    this.spend(this.rowShare.value - Number(wasRight));
  }

  /** What a token now takes, in steps, and so what one more right guess saves. */
  private get tokenSteps(): number {
    const tokens = this.tokensPerStep.value;
    return Math.min(1, (1 + tokens * (this.guessShare.value + this.rowShare.value)) / tokens);
  }

  private spend(steps: number): void {
    this.credit = this.isWorthGuessing(1) ? 0 : Math.min(1, this.credit - steps);
  }

  private classOf(confidence: number): Mean {
    return this.byConfidence[Math.min(CLASSES - 1, Math.floor(confidence * CLASSES))];
  }
}
