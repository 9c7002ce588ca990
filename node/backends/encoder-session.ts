// Runs a range of an encoder or of a tower on any device. It keeps nothing from one step to the next.
import { type InferenceSession, Tensor } from "onnxruntime-node";
import { DEVICES } from "../../shared/devices.js";
import type { HeadShape } from "../../shared/model/parts/attention.js";
import type { Gathering } from "../../shared/model/parts/readout.js";
import type { Rope } from "../../shared/model/rope.js";
import { pagesFor, ZERO_PAGE } from "../../shared/page-ledger.js";
import { sum } from "../../shared/sum.js";
import type { EncoderKernels } from "../model/encoder.js";
import { Graph, type Value } from "../model/graph.js";
import { cacheFolder } from "../weights/layer-cache.js";
import type { RunnerSettings } from "./backend.js";
import { CPU_PRODUCTS } from "./cpu/products.js";
import { WholeAttention, wholeAttentionFeeds } from "./cpu/whole-attention.js";
import { pageFeeds } from "./gpu/feeds.js";
import { checkRunnable, ensureEmptyPool } from "./gpu/gpu-graph.js";
import { PagedAttention } from "./gpu/paged-attention.js";
import { gpuProducts } from "./gpu/products.js";
import { type PassInput, readoutFeeds } from "./readout-feeds.js";
import { createSession } from "./session.js";
import { floatsOf } from "./tensors.js";

/** A range of an encoder's blocks, with whatever comes before or after them there. */
export interface EncoderPart {
  readonly heads: HeadShape;
  readonly causal: boolean;
  readonly fedRope?: Rope;
  /** Of its longest input. */
  readonly mostRows: number;
  /** Set when it ends in a readout. */
  readonly gathering?: Gathering;
  build(g: Graph, kernels: EncoderKernels): Value;
}

interface DeviceKernels extends EncoderKernels {
  /** What attention needs to be told of a step's inputs. */
  feeds(lengths: readonly number[]): Record<string, Tensor>;
}

async function gpuKernels(g: Graph, settings: RunnerSettings, part: EncoderPart): Promise<DeviceKernels> {
  checkRunnable(settings);
  const { cache, device } = settings;
  const { pageTokens, stepLimits } = DEVICES[device.kind];
  const pages = 1 + stepLimits.logitRows + pagesFor(Math.max(stepLimits.passRows, part.mostRows), pageTokens);
  const emptyPool = await ensureEmptyPool({ cache, pages, pageTokens }, part.heads);
  const { heads, kvHeads, headDim } = part.heads;
  return {
    products: gpuProducts(g, device),
    attention: new PagedAttention(
      g,
      () => ({ heads, kvHeads, headDim, pages, emptyPool, fedRope: part.fedRope }),
      part,
    ),
    feeds(lengths) {
      let page = ZERO_PAGE;
      const pagesOf = (tokens: number): number[] => Array.from({ length: pagesFor(tokens, pageTokens) }, () => ++page);
      return pageFeeds(lengths.map((tokens) => ({ position: 0, tokens, pages: pagesOf(tokens) })));
    },
  };
}

export async function buildEncoderGraph(
  settings: RunnerSettings,
  part: EncoderPart,
): Promise<{ g: Graph; kernels: DeviceKernels }> {
  const g = new Graph();
  const kernels =
    settings.cache.kernels === "gpu"
      ? await gpuKernels(g, settings, part)
      : {
          products: CPU_PRODUCTS,
          attention: new WholeAttention(g, part.heads, part.causal, part.fedRope),
          feeds: wholeAttentionFeeds,
        };
  g.output("output", "float32", part.build(g, kernels));
  return { g, kernels };
}

export class EncoderSession {
  static async load(settings: RunnerSettings, part: EncoderPart): Promise<EncoderSession> {
    const { g, kernels } = await buildEncoderGraph(settings, part);
    const session = await createSession(g, { ...settings, folder: cacheFolder(settings.cache) });
    return new EncoderSession(session, kernels, part.gathering);
  }

  private constructor(
    private readonly session: InferenceSession,
    private readonly kernels: DeviceKernels,
    private readonly gathering: Gathering | undefined,
  ) {}

  /** `states` has the inputs' rows end to end, and so has the result. */
  async run(
    inputs: readonly PassInput[],
    states: Float32Array,
    moreFeeds?: Record<string, Tensor>,
  ): Promise<Float32Array> {
    const lengths = inputs.map(({ tokens }) => tokens);
    const { output } = await this.session.run({
      hidden: new Tensor(states, [sum(lengths), states.length / sum(lengths)]),
      ...this.kernels.feeds(lengths),
      ...moreFeeds,
      ...(this.gathering && readoutFeeds(this.gathering, inputs)),
    });
    return floatsOf(output);
  }

  close(): Promise<void> {
    return this.session.release();
  }
}
