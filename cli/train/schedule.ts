// Which examples each step learns, and how fast. It all follows from the step's number, so a resumed run repeats it.
import { createHash } from "node:crypto";

export const DEFAULT_BATCH_SIZE = 4;
/** A small file is gone through often enough for about this many steps, since an adapter starts from nothing. */
const ENOUGH_STEPS = 60;
const EPOCHS = { least: 3, most: 50 };
const WARM_UP_SHARE = 0.05;

export interface Recipe {
  readonly epochs: number;
  readonly lr: number;
  readonly rank: number;
  readonly batchSize: number;
}

export function defaultEpochs(examples: number, batchSize: number): number {
  const enough = Math.ceil(ENOUGH_STEPS / Math.ceil(examples / batchSize));
  return Math.min(EPOCHS.most, Math.max(EPOCHS.least, enough));
}

/** A wider model needs smaller steps: this is about 0.001 for a 135M model, and 0.00015 for an 8B one. */
export function defaultLearningRate(hidden: number): number {
  return Number((0.6 / hidden).toPrecision(2));
}

export class Schedule {
  readonly stepsPerEpoch: number;
  readonly steps: number;
  private shuffled: { epoch: number; order: number[] } | undefined;

  constructor(
    private readonly examples: number,
    private readonly recipe: Recipe,
  ) {
    this.stepsPerEpoch = Math.ceil(examples / recipe.batchSize);
    this.steps = this.stepsPerEpoch * recipe.epochs;
  }

  /** Steps and epochs count from 1. */
  epochOf(step: number): number {
    return Math.ceil(step / this.stepsPerEpoch);
  }

  /** The indexes of a step's examples. */
  batchOf(step: number): number[] {
    const epoch = this.epochOf(step);
    if (this.shuffled?.epoch !== epoch) {
      const noise = createHash("shake256", { outputLength: 4 * this.examples })
        .update(String(epoch))
        .digest();
      const order = Array.from({ length: this.examples }, (_, index) => index);
      this.shuffled = { epoch, order: order.sort((a, b) => noise.readUInt32LE(4 * a) - noise.readUInt32LE(4 * b)) };
    }
    const first = ((step - 1) % this.stepsPerEpoch) * this.recipe.batchSize;
    return this.shuffled.order.slice(first, first + this.recipe.batchSize);
  }

  /** A linear warm-up, and then a linear decay to nearly 0. */
  learningRateAt(step: number): number {
    const warmUp = Math.ceil(WARM_UP_SHARE * this.steps);
    return this.recipe.lr * Math.min(step / warmUp, (this.steps - step + 1) / (this.steps - warmUp + 1));
  }
}
