// Trains an adapter on a range of layers, inside a worker. Each call runs one layer, so that a model which is being
// served can have the device between calls.
import { Tensor } from "onnxruntime-node";
import { invalid } from "../../shared/errors.js";
import type { OpenRun, Update } from "../../shared/generated/node_service.js";
import type { LayerRange } from "../../shared/model/layers.js";
import { attentionsIn } from "../../shared/model/parts/block.js";
import { IGNORED } from "../../shared/training/examples.js";
import { parametersIn } from "../../shared/training/parameters.js";
import { floatsOf, joinFloats, startsOf } from "../backends/tensors.js";
import { Embedding } from "../model/embedding.js";
import type { LayerCache } from "../weights/layer-cache.js";
import { type Direction, headGraph } from "./graphs.js";
import type { LayerState } from "./layer-state.js";
import { HEAD_ROWS, trainedUnitsOf } from "./memory.js";
import { packedFeeds } from "./packed-attention.js";
import { byToken, TrainedLayer } from "./trained-layer.js";
import { type RunUnit, UnitSessions } from "./unit-sessions.js";

export interface TrainerSettings extends Pick<OpenRun, "rank" | "alpha"> {
  readonly cache: LayerCache;
  readonly layers: LayerRange;
  readonly contextTokens: number;
  readonly threads: number;
}

/** A micro-batch on its way through the layers and back. */
interface Pass {
  readonly lengths: readonly number[];
  readonly learns: boolean;
  /**
   * For each layer that it has yet to go back through, its branches' inputs. Nothing else of the forward pass is kept.
   */
  readonly inputs: Float32Array[][];
  /** Hidden states on the way forward, and their gradient on the way back. */
  flowing: Float32Array;
  readonly attentionFeeds: Map<string, Record<string, Tensor>>;
}

export class LayerTrainer {
  private readonly passes = new Map<number, Pass>();

  static async load(settings: TrainerSettings): Promise<LayerTrainer> {
    const { cache, layers, rank, alpha, threads } = settings;
    const { spec } = cache.model;
    const sessions = new UnitSessions(cache, trainedUnitsOf(spec, layers), threads);
    const trained = new Map<number, TrainedLayer>();
    for (let layer = layers.start; layer < layers.end; layer++) {
      const toTrain = { layer, parameters: parametersIn(spec, layer, rank), scale: alpha / rank };
      trained.set(layer, await TrainedLayer.load(cache, toTrain, sessions));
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
    private readonly head: Record<Direction, RunUnit> | undefined,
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
    const streams = await this.layer(layer).forward(pass.flowing, this.attentionFeeds(pass, layer));
    if (pass.learns) pass.inputs.push(streams.slice(0, -1));
    pass.flowing = streams[streams.length - 1];
  }

  /** On the last node: returns `weight` times the summed loss, and leaves that loss's gradient in `flowing`. */
  async score(id: number, targets: readonly number[], weight: number): Promise<number> {
    const pass = this.pass(id);
    const run = pass.learns ? this.head?.backward : this.head?.forward;
    if (!run) throw invalid("only the last node has a loss");
    const learned = targets.flatMap((target, row) => (target === IGNORED ? [] : row));
    const { spec } = this.settings.cache.model;
    const gradient = new Float32Array(pass.flowing.length);
    let loss = 0;
    for (let first = 0; first < learned.length; first += HEAD_ROWS) {
      const rows = learned.slice(first, first + HEAD_ROWS);
      const results = await run({
        hidden: byToken(pass.flowing, spec.hidden),
        logit_rows: new Tensor("int32", rows),
        targets: new Tensor(
          "int32",
          rows.map((row) => targets[row]),
          [rows.length, 1],
        ),
      });
      loss += weight * floatsOf(results.loss)[0];
      const own = pass.learns ? floatsOf(results.d_hidden) : [];
      for (let i = 0; i < own.length; i++) gradient[i] += weight * own[i];
    }
    pass.flowing = gradient;
    return loss;
  }

  /** The layers go in reverse. `gradient` is the next node's, for the last of them. */
  async backward(id: number, layer: number, gradient?: Float32Array): Promise<void> {
    const pass = this.pass(id);
    const inputs = pass.inputs.pop();
    if (!inputs) throw invalid("the micro-batch has not been through this layer");
    pass.flowing = await this.layer(layer).backward(inputs, gradient ?? pass.flowing, this.attentionFeeds(pass, layer));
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
    const examples = startsOf(lengths).map((start, index) => ids.slice(start, start + lengths[index]));
    return joinFloats(examples.map((example) => embedding.embed(example, 0)));
  }

  private attentionFeeds({ lengths, attentionFeeds }: Pass, layer: number): Record<string, Tensor> {
    const { cache, contextTokens } = this.settings;
    const [attention] = attentionsIn([cache.model.spec.blocks[layer]]);
    const kind = `${attention.rope?.name} ${attention.window}`;
    const feeds = attentionFeeds.get(kind) ?? packedFeeds(attention, lengths, contextTokens);
    attentionFeeds.set(kind, feeds);
    return feeds;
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
