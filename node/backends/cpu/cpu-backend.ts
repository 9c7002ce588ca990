import type { InferenceSession } from "onnxruntime-node";
import { buildDecoder } from "../../model/decoder.js";
import { Graph } from "../../model/graph.js";
import { cacheFolder } from "../../weights/layer-cache.js";
import { attentionSettingsOf } from "../attention-settings.js";
import type { Backend, Chunk, ChunkOutput, RunnerSettings } from "../backend.js";
import { createSession } from "../session.js";
import { StateSlots } from "../state-slots.js";
import { floatsOf } from "../tensors.js";
import { CpuRuns, OPSET } from "./cpu-runs.js";
import { CPU_PRODUCTS } from "./products.js";

/** Where its layers allow, it runs a whole step at once, so that prompt chunks and decodes read the weights together. */
export class CpuBackend implements Backend {
  static async load(settings: RunnerSettings): Promise<CpuBackend> {
    const g = new Graph(OPSET);
    const runs = new CpuRuns(g, settings, await attentionSettingsOf(settings));
    g.output("output", "float32", buildDecoder(g, settings, CPU_PRODUCTS, runs.attention));
    for (const { pool, fresh } of runs.groups) pool.addOutputs(g, fresh);
    const session = await createSession(g, { ...settings, folder: cacheFolder(settings.cache) });
    return new CpuBackend(session, runs, new StateSlots(settings));
  }

  private constructor(
    private readonly session: InferenceSession,
    private readonly runs: CpuRuns,
    private readonly states: StateSlots,
  ) {}

  async forward(chunks: readonly Chunk[]): Promise<(ChunkOutput | undefined)[]> {
    if (chunks.length === 0) return [];
    const outputs: (ChunkOutput | undefined)[] = [];
    for (const run of this.states.runsOf(chunks)) {
      const results = await this.session.run({ ...this.states.feeds(run), ...this.runs.feeds(run) });
      this.states.store(run, results);
      outputs.push(...this.runs.finish(run, floatsOf(results.output), results));
    }
    return outputs;
  }

  close(): Promise<void> {
    return this.session.release();
  }
}
