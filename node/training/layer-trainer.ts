// Trains an adapter on a range of layers, inside a worker. Each call runs one layer, so that chat can have the device between two.
import { Tensor } from "onnxruntime-node";
import { invalid } from "../../shared/errors.js";
import type { OpenRun, Update } from "../../shared/generated/node_service.js";
import type { LayerRange } from "../../shared/model/layers.js";
import type { Attending } from "../../shared/model/parts/attention.js";
import { attentionsIn } from "../../shared/model/parts/block.js";
import { unitsOf } from "../../shared/model/weights.js";
import { IGNORED } from "../../shared/training/examples.js";
import { parametersIn } from "../../shared/training/parameters.js";
import { floatsOf, joinFloats } from "../backends/tensors.js";
import { Embedding } from "../model/embedding.js";
import type { LayerCache } from "../weights/layer-cache.js";
import { headGraph, layerGraph, matricesIn, matrixName } from "./graphs.js";
import { LayerState } from "./layer-state.js";
import { headRowsOf } from "./memory.js";
import { packedFeeds } from "./packed-attention.js";
import { type RunUnit, UnitSessions } from "./unit-sessions.js";

export interface TrainerSettings extends Pick<OpenRun, "rank" | "alpha"> {
  readonly cache: LayerCache;
  readonly layers: LayerRange;
  readonly contextTokens: number;
  readonly threads: number;
}

interface Directions {
  readonly forward: RunUnit;
  readonly backward: RunUnit;
}

interface TrainedLayer extends Directions {
  readonly state: LayerState;
  readonly attention: Attending;
  /** Views of the state's parameters. */
  readonly matrices: Record<string, Tensor>;
}

/** A micro-batch on its way through the layers and back. */
interface Pass {
  readonly lengths: readonly number[];
  readonly learns: boolean;
  /** The input of each layer that it has yet to go back through. Nothing else of the forward pass is kept. */
  readonly inputs: Float32Array[];
  /** Hidden states on the way forward, and their gradient on the way back. */
  flowing: Float32Array;
  readonly attentionFeeds: Map<string, Record<string, Tensor>>;
}

export class LayerTrainer {
  private readonly passes = new Map<number, Pass>();

  static async load(settings: TrainerSettings): Promise<LayerTrainer> {
    const { cache, layers, rank, alpha, threads } = settings;
    const { spec } = cache.model;
    const units = unitsOf(spec, layers).filter((unit) => typeof unit === "number" || unit === "head");
    const sessions = new UnitSessions(cache, units, threads);
    const trained = new Map<number, TrainedLayer>();
    for (let layer = layers.start; layer < layers.end; layer++) {
      const state = new LayerState(parametersIn(spec, layer, rank));
      const { parameters } = state;
      const matrices = matricesIn(parameters).map((matrix) => [
        matrixName(matrix),
        new Tensor(state.range(matrix.start, matrix.end), matrix.dims),
      ]);
      trained.set(layer, {
        state,
        attention: attentionsIn([spec.blocks[layer]])[0],
        matrices: Object.fromEntries(matrices),
        forward: await sessions.prepare(layer, layerGraph(cache, layer, parameters, alpha / rank, "forward")),
        backward: await sessions.prepare(layer, layerGraph(cache, layer, parameters, alpha / rank, "backward")),
      });
    }
    const { output } = spec;
    if (layers.end < spec.layers || output.kind !== "logits") return new LayerTrainer(settings, trained, undefined);
    return new LayerTrainer(settings, trained, {
      forward: await sessions.prepare("head", headGraph(cache, output, "forward")),
      backward: await sessions.prepare("head", headGraph(cache, output, "backward")),
    });
  }

  private readonly embedding: Embedding | undefined;

  private constructor(
    private readonly settings: TrainerSettings,
    private readonly layers: ReadonlyMap<number, TrainedLayer>,
    private readonly head: Directions | undefined,
  ) {
    this.embedding = settings.layers.start === 0 ? new Embedding(settings.cache) : undefined;
  }

  /** `input` is token ids on the first node, and hidden states on any other. */
  begin(id: number, input: readonly number[] | Float32Array, lengths: readonly number[], learns: boolean): void {
    const flowing = input instanceof Float32Array ? input : this.embed(input, lengths);
    this.passes.set(id, { lengths, learns, flowing, inputs: [], attentionFeeds: new Map() });
  }

  async forward(id: number, layer: number): Promise<void> {
    const pass = this.pass(id);
    const { output } = await this.layer(layer).forward(this.feeds(pass, layer, pass.flowing));
    if (pass.learns) pass.inputs.push(pass.flowing);
    pass.flowing = floatsOf(output);
  }

  /** On the last node: `weight` times the summed loss. What flows is then its gradient. */
  async score(id: number, targets: readonly number[], weight: number): Promise<number> {
    const pass = this.pass(id);
    const run = pass.learns ? this.head?.backward : this.head?.forward;
    if (!run) throw invalid("only the last node has a loss");
    const learned = targets.flatMap((target, row) => (target === IGNORED ? [] : row));
    const mostRows = headRowsOf(this.settings.cache.model.spec);
    const gradient = new Float32Array(pass.flowing.length);
    let loss = 0;
    for (let first = 0; first < learned.length; first += mostRows) {
      const rows = learned.slice(first, first + mostRows);
      const results = await run({
        hidden: this.byToken(pass.flowing),
        logit_rows: new Tensor("int32", rows),
        targets: new Tensor(
          "int32",
          rows.map((row) => targets[row]),
          [rows.length, 1],
        ),
        weight: new Tensor("float32", [weight]),
      });
      loss += weight * floatsOf(results.loss)[0];
      const own = pass.learns ? floatsOf(results.d_hidden) : [];
      for (let i = 0; i < own.length; i++) gradient[i] += own[i];
    }
    pass.flowing = gradient;
    return loss;
  }

  /** The layers go in reverse. `gradient` is the next node's, for the last of them. */
  async backward(id: number, layer: number, gradient?: Float32Array): Promise<void> {
    const pass = this.pass(id);
    const input = pass.inputs.pop();
    if (!input) throw invalid("the micro-batch has not been through this layer");
    const { state, backward } = this.layer(layer);
    const results = await backward({
      ...this.feeds(pass, layer, input),
      gradient: this.byToken(gradient ?? pass.flowing),
    });
    for (const matrix of matricesIn(state.parameters))
      state.addGradients(matrix.start, floatsOf(results[`d_${matrixName(matrix)}`]));
    pass.flowing = floatsOf(results.d_hidden);
  }

  flowing(id: number): Float32Array {
    return this.pass(id).flowing;
  }

  end(id: number): void {
    this.passes.delete(id);
  }

  stateOf(layer: number): LayerState {
    return this.layer(layer).state;
  }

  gradientSquares(): number[] {
    return [...this.layers.values()].map(({ state }) => state.gradientSquares());
  }

  update(update: Update): void {
    for (const { state } of this.layers.values()) state.update(update);
  }

  private embed(ids: readonly number[], lengths: readonly number[]): Float32Array {
    const { embedding } = this;
    if (!embedding) throw invalid("only the first node takes token ids");
    let end = 0;
    return joinFloats(
      lengths.map((length) => {
        end += length;
        return embedding.embed(ids.slice(end - length, end), 0);
      }),
    );
  }

  private feeds({ lengths, attentionFeeds }: Pass, layer: number, hidden: Float32Array): Record<string, Tensor> {
    const { attention, matrices } = this.layer(layer);
    const kind = `${attention.rope?.name} ${attention.window}`;
    const ofAttention = attentionFeeds.get(kind) ?? packedFeeds(attention, lengths, this.settings.contextTokens);
    attentionFeeds.set(kind, ofAttention);
    return { ...matrices, ...ofAttention, hidden: this.byToken(hidden) };
  }

  private byToken(values: Float32Array): Tensor {
    const { hidden } = this.settings.cache.model.spec;
    return new Tensor(values, [1, values.length / hidden, hidden]);
  }

  private pass(id: number): Pass {
    const pass = this.passes.get(id);
    if (!pass) throw invalid("the micro-batch has ended");
    return pass;
  }

  private layer(number: number): TrainedLayer {
    const layer = this.layers.get(number);
    if (!layer) throw invalid(`this node does not have layer ${number}`);
    return layer;
  }
}
