// One member's slice of a range of layers. A run stops after each branch, for the group to add up its parts.
import { Tensor } from "onnxruntime-node";
import { leads } from "../../../shared/model/portion.js";
import { sum } from "../../../shared/sum.js";
import { Graph } from "../../model/graph.js";
import { type Segment, segmentsOf } from "../../model/segments.js";
import { attentionSettingsOf, ofLayer, ropeValues } from "../attention-settings.js";
import type { Backend, Chunk, ChunkOutput, Exchanger, RunnerSettings } from "../backend.js";
import { floatsOf } from "../tensors.js";
import { CpuRuns, OPSET } from "./cpu-runs.js";
import { CPU_PRODUCTS } from "./products.js";
import { SegmentSessions } from "./segment-sessions.js";

/** From each member's columns of `rows` rows to whole rows. */
function sideBySide(parts: readonly Float32Array[], rows: number): Float32Array {
  const joined = new Float32Array(sum(parts.map(({ length }) => length)));
  let at = 0;
  for (let row = 0; row < rows; row++) {
    for (const part of parts) {
      const width = part.length / rows;
      joined.set(part.subarray(row * width, (row + 1) * width), at);
      at += width;
    }
  }
  return joined;
}

export class SliceBackend implements Backend {
  static async load(settings: RunnerSettings, exchange: Exchanger): Promise<SliceBackend> {
    const g = new Graph(OPSET);
    const byLayer = await attentionSettingsOf(settings);
    // Layers share these, so they cannot belong to the first one's branch.
    for (const { rope } of byLayer.values()) if (rope) ropeValues(g, rope);
    const runs = new CpuRuns(g, settings, byLayer);
    const segments = segmentsOf(g, settings, CPU_PRODUCTS, runs.attention);
    const sessions = await SegmentSessions.load(g, segments, runs.groupsByLayer, settings);
    return new SliceBackend(settings, sessions, runs, segments, exchange);
  }

  private constructor(
    private readonly settings: RunnerSettings,
    private readonly sessions: SegmentSessions,
    private readonly runs: CpuRuns,
    private readonly segments: readonly Segment[],
    private readonly exchange: Exchanger,
  ) {}

  /** Only the first member has the logits. Any other's outputs are of no use. */
  async forward(chunks: readonly Chunk[]): Promise<(ChunkOutput | undefined)[]> {
    if (chunks.length === 0) return [];
    const { runs, segments, settings } = this;
    const { spec } = settings.cache.model;
    if (leads(spec.slice)) await this.exchange({ kind: "start", chunks });
    const feeds = runs.feeds(chunks);
    const fresh = new Map(runs.groups.map((group): [object, Tensor[][]] => [group, []]));
    let output: Float32Array = floatsOf(feeds.hidden);
    for (const [index, segment] of segments.entries()) {
      const [total] = index === 0 ? [output] : await this.exchange({ kind: "sum", values: output });
      feeds.sum = new Tensor(total, feeds.hidden.dims);
      const results = await this.sessions.run(segment, feeds);
      feeds.hidden = results.stream;
      output = floatsOf(results.output);
      if (segment.layer !== undefined) fresh.get(ofLayer(runs.groupsByLayer, segment.layer))?.push(results.planes);
    }
    const newKv = Object.assign({}, ...runs.groups.map((group) => group.pool.joinOutputs(fresh.get(group) ?? [])));
    return runs.finish(chunks, settings.layers.end < spec.layers ? output : await this.gather(chunks, output), newKv);
  }

  close(): Promise<void> {
    return this.sessions.close();
  }

  private async gather(chunks: readonly Chunk[], values: Float32Array): Promise<Float32Array> {
    const rows = sum(chunks.map(({ logitRows }) => logitRows));
    return sideBySide(rows > 0 ? await this.exchange({ kind: "gather", values }) : [], rows);
  }
}
