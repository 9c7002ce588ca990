// One layer in training: its state, and its two branches in both directions.
import { Tensor } from "onnxruntime-node";
import type { Matrix } from "../../shared/training/parameters.js";
import { floatsOf, joinFloats } from "../backends/tensors.js";
import type { LayerCache } from "../weights/layer-cache.js";
import { BRANCHES, branchGraph, type LayerToTrain, matrixName } from "./graphs.js";
import { LayerState } from "./layer-state.js";
import { FEED_FORWARD_TOKENS } from "./memory.js";
import type { RunUnit, UnitSessions } from "./unit-sessions.js";

type Feeds = Record<string, Tensor>;

interface Branch {
  readonly forward: RunUnit;
  readonly backward: RunUnit;
  readonly matrices: readonly Matrix[];
  /** In one run. Only attention needs all of them at once. */
  readonly mostTokens: number;
}

export function byToken(values: Float32Array, width: number): Tensor {
  return new Tensor(values, [1, values.length / width, width]);
}

export class TrainedLayer {
  /** Views of the state's parameters. */
  private readonly matrixFeeds: Feeds;

  static async load(cache: LayerCache, toTrain: LayerToTrain, sessions: UnitSessions): Promise<TrainedLayer> {
    const branches: Branch[] = [];
    for (const name of BRANCHES) {
      const backward = branchGraph(cache, toTrain, name, "backward");
      branches.push({
        forward: await sessions.prepare(toTrain.layer, branchGraph(cache, toTrain, name, "forward")),
        backward: await sessions.prepare(toTrain.layer, backward),
        matrices: backward.matrices,
        mostTokens: name === "mixer" ? Infinity : FEED_FORWARD_TOKENS,
      });
    }
    return new TrainedLayer(new LayerState(toTrain.parameters.count), branches, cache.model.spec.hidden);
  }

  private constructor(
    readonly state: LayerState,
    private readonly branches: readonly Branch[],
    private readonly width: number,
  ) {
    const matrices = branches.flatMap((branch) => branch.matrices);
    this.matrixFeeds = Object.fromEntries(
      matrices.map((matrix) => [matrixName(matrix), new Tensor(state.range(matrix.start, matrix.end), matrix.dims)]),
    );
  }

  /** Returns each branch's input, and last the layer's output. */
  async forward(hidden: Float32Array, ofAttention: Feeds): Promise<Float32Array[]> {
    const streams = [hidden];
    for (const [index, branch] of this.branches.entries()) {
      const outputs: Float32Array[] = [];
      for (const piece of this.piecesOf(streams[index], branch)) {
        outputs.push(floatsOf((await branch.forward({ ...this.matrixFeeds, ...ofAttention, hidden: piece })).output));
      }
      streams.push(joinFloats(outputs));
    }
    return streams;
  }

  /** Adds to the state's gradients, and returns that of the layer's input. `inputs` are as `forward` gave them. */
  async backward(inputs: readonly Float32Array[], ofOutput: Float32Array, ofAttention: Feeds): Promise<Float32Array> {
    let flowing = ofOutput;
    for (const [index, branch] of [...this.branches.entries()].reverse()) {
      const gradients = this.piecesOf(flowing, branch);
      const outputs: Float32Array[] = [];
      for (const [at, hidden] of this.piecesOf(inputs[index], branch).entries()) {
        const results = await branch.backward({ ...this.matrixFeeds, ...ofAttention, hidden, gradient: gradients[at] });
        for (const matrix of branch.matrices)
          this.state.addGradients(matrix.start, floatsOf(results[`d_${matrixName(matrix)}`]));
        outputs.push(floatsOf(results.d_hidden));
      }
      flowing = joinFloats(outputs);
    }
    return flowing;
  }

  private piecesOf(values: Float32Array, { mostTokens }: Branch): Tensor[] {
    const { width } = this;
    const tokens = values.length / width;
    const each = width * Math.ceil(tokens / Math.max(1, Math.ceil(tokens / mostTokens)));
    return Array.from({ length: Math.ceil(values.length / each) }, (_, piece) =>
      byToken(values.subarray(piece * each, (piece + 1) * each), width),
    );
  }
}
