import { join } from "node:path";
import { type InferenceSession, Tensor } from "onnxruntime-node";
import { isIntact, writeCacheFile } from "../../../shared/cache-file.js";
import { DEVICES } from "../../../shared/devices.js";
import { invalid, RingletError } from "../../../shared/errors.js";
import { allFinite } from "../../../shared/floats.js";
import { deviceRefusal } from "../../../shared/model/device-support.js";
import { headShapeOf, type ModelSpec } from "../../../shared/model/spec.js";
import { pagesFor, ZERO_PAGE } from "../../../shared/page-ledger.js";
import { sum } from "../../../shared/sum.js";
import { buildDecoder } from "../../model/decoder.js";
import { type ExternalTensor, Graph } from "../../model/graph.js";
import { cacheFolder } from "../../weights/layer-cache.js";
import { attentionSettingsOf } from "../attention-settings.js";
import type { Backend, Chunk, RunnerSettings } from "../backend.js";
import { createSession } from "../session.js";
import { floatsOf, joinFloats, logitRowsOf, stackHidden } from "../tensors.js";
import { PagedAttention } from "./paged-attention.js";
import { gpuProducts } from "./products.js";
import { piecesOf, planRuns } from "./runs.js";

/** How many of a row's best logits the device picks out. */
const TOP_K = 64;
/** Chunk sizes on either side of where the kernels change shader. */
const WARM_UP_TOKENS = [1, 8, 64];

async function ensureEmptyPool({ cache, pages, pageTokens }: RunnerSettings): Promise<ExternalTensor> {
  const { kvHeads, headDim } = headShapeOf(cache.model.spec);
  const dims = [pages, pageTokens, kvHeads, headDim];
  const bytes = dims.reduce((total, size) => total * size, 2);
  // Sparse, so it takes no disk; sized in powers of two, so that few are made.
  const fileBytes = 2 ** Math.ceil(Math.log2(bytes));
  const file = `zeros-${fileBytes}`;
  const path = join(cacheFolder(cache), file);
  if (!(await isIntact(path))) await writeCacheFile(path, fileBytes, async () => {});
  return { file, offset: 0, bytes, type: "float16", dims };
}

/** The graph that WebGPU and CUDA both run. */
export async function buildGpuGraph(settings: RunnerSettings): Promise<Graph> {
  const { cache, layers, contextTokens, sampledVocabulary } = settings;
  const { spec } = cache.model;
  const refusal = deviceRefusal(cache.model, cache.quant, settings.device.kind);
  if (refusal) throw invalid(refusal);
  const g = new Graph();
  const attention = new PagedAttention(
    g,
    await ensureEmptyPool(settings),
    await attentionSettingsOf(cache, layers, contextTokens),
  );
  const output = buildDecoder(g, cache, layers, gpuProducts(g), attention);
  g.output("output", "float32", output);
  if (layers.end < spec.layers) return g;
  const real = g.op("Slice", [output, g.ints(0), g.ints(sampledVocabulary), g.ints(1)]);
  const [values, ids] = g.ops("TopK", [real, g.ints(Math.min(TOP_K, sampledVocabulary))], [true, true]);
  g.output("top_values", "float32", values);
  g.output("top_ids", "int64", ids);
  // A NaN is never among the best, so it shows only here.
  g.output("row_sums", "float32", g.op("ReduceSum", [output, g.ints(1)]));
  return g;
}

export class GpuBackend implements Backend {
  private readonly spec: ModelSpec;
  private readonly last: boolean;
  private spoiled = false;

  static async load(settings: RunnerSettings): Promise<GpuBackend> {
    const session = await createSession(await buildGpuGraph(settings), {
      ...settings,
      folder: cacheFolder(settings.cache),
    });
    const backend = new GpuBackend(settings, session);
    try {
      await backend.warmUp();
    } catch (error) {
      await backend.close();
      throw error;
    }
    return backend;
  }

  private constructor(
    private readonly settings: RunnerSettings,
    private readonly session: InferenceSession,
  ) {
    this.spec = settings.cache.model.spec;
    this.last = settings.layers.end === this.spec.layers;
  }

  /** The pool cannot be cleaned from here, so output that is not finite is an error, and the layers must be reloaded. */
  async forward(chunks: readonly Chunk[]): Promise<Float32Array[]> {
    const outputs = chunks.map((): Float32Array[] => []);
    for (const run of planRuns(chunks, headShapeOf(this.spec), this.settings.device)) {
      for (const [index, output] of (await this.run(run)).entries()) outputs[run[index].chunk].push(output);
    }
    return outputs.map(joinFloats);
  }

  close(): Promise<void> {
    return this.session.release();
  }

  /** Compiles the shaders now, so that the first request neither waits for them nor looks hung. */
  private async warmUp(): Promise<void> {
    const { contextTokens, pageTokens, device } = this.settings;
    const room = Math.min(
      contextTokens,
      (this.settings.pages - 1) * pageTokens,
      DEVICES[device.kind].stepLimits.stepTokens,
    );
    for (const tokens of WARM_UP_TOKENS.filter((count) => count <= room)) {
      const pages = Array.from({ length: pagesFor(tokens, pageTokens) }, (_, index) => ZERO_PAGE + 1 + index);
      const hidden = new Float32Array(tokens * this.spec.hidden).fill(0.01);
      await this.run([{ position: 0, tokens, pages, hidden, logitRows: 1 }]);
    }
  }

  private async run(chunks: readonly Chunk[]): Promise<Float32Array[]> {
    const { hidden, vocabulary } = this.spec;
    const topOnly =
      this.last && chunks.every(({ logitRows, candidates = Infinity }) => logitRows === 0 || candidates <= TOP_K);
    const wanted = topOnly ? ["top_values", "top_ids", "row_sums"] : ["output"];
    const result = this.spoiled ? undefined : await this.session.run(this.feeds(chunks), wanted);
    if (!result || !allFinite(floatsOf(result[topOnly ? "row_sums" : "output"]))) {
      this.spoiled = true;
      throw new RingletError(
        "failed",
        "the GPU produced numbers that are not finite; float16 may be too narrow for this model",
      );
    }
    const output = topOnly ? this.spread(result.top_values, result.top_ids) : floatsOf(result.output);
    let end = 0;
    return chunks.map(({ tokens, logitRows }) => {
      const length = this.last ? logitRows * vocabulary : tokens * hidden;
      end += length;
      return output.subarray(end - length, end);
    });
  }

  /** Whole rows of logits, in which only the best can be drawn. */
  private spread(values: Tensor, ids: Tensor): Float32Array {
    const [rows, count] = values.dims;
    const { vocabulary } = this.spec;
    const logits = new Float32Array(rows * vocabulary).fill(-Infinity);
    for (const [index, value] of floatsOf(values).entries()) {
      logits[Math.floor(index / count) * vocabulary + Number(ids.data[index])] = value;
    }
    return logits;
  }

  private feeds(chunks: readonly Chunk[]): Record<string, Tensor> {
    const ints = (values: number[]): Tensor => new Tensor(Int32Array.from(values), [values.length]);
    const pieces = chunks.flatMap((chunk) => piecesOf(chunk, this.settings.device.maxChunkTokens));
    const counts = pieces.map(({ tokens }) => tokens);
    const width = Math.max(...pieces.map(({ pages }) => pages.length));
    const table = new Int32Array(pieces.length * width).fill(ZERO_PAGE);
    for (const [row, { pages }] of pieces.entries()) table.set(pages, row * width);
    const rows = logitRowsOf(chunks);
    return {
      hidden: new Tensor(stackHidden(chunks), [sum(counts), this.spec.hidden]),
      token_starts: ints([0, ...counts.map((_, index) => sum(counts.slice(0, index + 1)))]),
      past_tokens: ints(pieces.map(({ position }) => position)),
      page_table: new Tensor(table, [pieces.length, width]),
      length_bounds: ints([Math.max(...counts), Math.max(...chunks.map(({ position, tokens }) => position + tokens))]),
      // Not every GPU kernel takes an empty tensor.
      ...(this.last && { logit_rows: rows.size > 0 ? rows : ints([0]) }),
    };
  }
}
