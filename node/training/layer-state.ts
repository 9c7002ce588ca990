// One layer's share of the adapter that is being trained: its parameters, their gradients, and AdamW's moments.
import { invalid } from "../../shared/errors.js";
import type { Update } from "../../shared/generated/node_service.js";
import { STATE_PARTS } from "../../shared/training/parameters.js";

/** PyTorch's defaults. */
const BETAS = [0.9, 0.999];
const EPSILON = 1e-8;
const WEIGHT_DECAY = 0.01;

export class LayerState {
  /** The parameters come first. */
  readonly values: Float32Array;
  readonly gradients: Float32Array;

  constructor(parameters: number) {
    this.values = new Float32Array(STATE_PARTS * parameters);
    this.gradients = new Float32Array(parameters);
  }

  range(start: number, end: number): Float32Array {
    if (start > end || end > this.values.length)
      throw invalid(`the layer's state has ${this.values.length} floats, not ${end}`);
    return this.values.subarray(start, end);
  }

  addGradients(start: number, more: Float32Array): void {
    const { gradients } = this;
    for (let i = 0; i < more.length; i++) gradients[start + i] += more[i];
  }

  gradientSquares(): number {
    const { gradients } = this;
    let squares = 0;
    for (let i = 0; i < gradients.length; i++) squares += gradients[i] * gradients[i];
    return squares;
  }

  update({ step, learningRate, gradientScale }: Update): void {
    const { values, gradients } = this;
    const count = gradients.length;
    const [first, second] = BETAS;
    const stepSize = learningRate / (1 - first ** step);
    const secondCorrection = 1 / (1 - second ** step);
    const decay = 1 - learningRate * WEIGHT_DECAY;
    for (let i = 0; i < count; i++) {
      const gradient = gradients[i] * gradientScale;
      const mean = first * values[count + i] + (1 - first) * gradient;
      const meanSquare = second * values[2 * count + i] + (1 - second) * gradient * gradient;
      values[count + i] = mean;
      values[2 * count + i] = meanSquare;
      values[i] = decay * values[i] - (stepSize * mean) / (Math.sqrt(meanSquare * secondCorrection) + EPSILON);
    }
    gradients.fill(0);
  }
}
