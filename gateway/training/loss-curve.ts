import type { RunView } from "../../shared/training/views.js";

const MAX_POINTS = 256;

/** A run's losses for a plot, in bounded space: whenever it fills, neighbours are merged. */
export class LossCurve {
  private readonly buckets: { step: number; total: number; count: number }[] = [];
  private stepsEach = 1;

  get points(): RunView["losses"] {
    return this.buckets.map(({ step, total, count }) => [step, Number((total / count).toPrecision(4))]);
  }

  add(step: number, loss: number): void {
    this.merge({ step, total: loss, count: 1 });
    if (this.buckets.length <= MAX_POINTS) return;
    this.stepsEach *= 2;
    for (const bucket of this.buckets.splice(0)) this.merge(bucket);
  }

  private merge({ step, total, count }: (typeof this.buckets)[number]): void {
    const last = this.buckets.at(-1);
    if (!last || last.count >= this.stepsEach) this.buckets.push({ step, total, count });
    else Object.assign(last, { step, total: last.total + total, count: last.count + count });
  }
}
