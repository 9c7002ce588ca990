// Runs built-in models on a device and on the CPU, so that a bad driver or a changed kernel is an error, not garbage.
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { CPU, DEVICES, type Device } from "../../shared/devices.js";
import { messageOf, RingletError } from "../../shared/errors.js";
import { Sampling, type SequenceResult, StepSequence } from "../../shared/generated/node_service.js";
import type { Quant } from "../../shared/model/layout.js";
import { unitsOf } from "../../shared/model/weights.js";
import { pagesFor } from "../../shared/page-ledger.js";
import { LONG_CHUNK_TOKENS } from "../backends/gpu/runs.js";
import { LayerRunner } from "../stage/layer-runner.js";
import { buildUnit } from "../weights/layer-cache.js";
import { type BuiltIn, builtInModel } from "./built-in-model.js";

/**
 * In log-probability. On lavapipe, rounding comes to a third of this, and the wrong window shader to over ten times it.
 */
const TOLERANCE = 0.05;
/** The shader with which WebGPU attends to a long chunk in a window gives wrong numbers on Mesa's lavapipe. */
const SHORT_CHUNK_TOKENS = LONG_CHUNK_TOKENS - 1;
/** Where each of two sequences has got to after each step: prefills, decodes, both together, and across a page. */
const STEPS = [
  [40, 3],
  [41, 4],
  [42, 32],
  [43, 33],
];

interface Check extends BuiltIn {
  /** What a failure is said to be in. */
  readonly name: string;
  readonly quant: Quant;
  /** Slower or narrower ways to use the device. If the check fails, the first with which it passes is taken. */
  readonly remedies: readonly Partial<Device>[];
}

/** The first layer has experts, and the second a plain MLP. */
const EXPERTS = {
  model_type: "qwen3_moe",
  attention_bias: true,
  num_experts: 4,
  num_experts_per_tok: 2,
  moe_intermediate_size: 64,
  norm_topk_prob: true,
  mlp_only_layers: [1],
};
const NO_EXPERTS = { mlp_only_layers: [0, 1] };
const LAYER_REMEDIES = [
  { float32Residual: true },
  { lacksExperts: true },
  { float32Residual: true, lacksExperts: true },
];

/** Shaders are built for a head size, so the checks try several. */
const CHECKS: readonly Check[] = [
  {
    // A driver may read float16's smallest values as zero, which a real model's first layers would suffer from.
    name: "float16 layers with small values",
    quant: "none",
    config: { ...EXPERTS, head_dim: 16, rms_norm_eps: 1e-12 },
    streamScale: 2 ** -7,
    remedies: LAYER_REMEDIES,
  },
  { name: "int8 layers", quant: "int8", config: { ...EXPERTS, head_dim: 64 }, remedies: LAYER_REMEDIES },
  { name: "int4 layers", quant: "int4", config: { ...EXPERTS, head_dim: 128 }, remedies: LAYER_REMEDIES },
  {
    name: "sliding windows",
    quant: "none",
    config: { model_type: "mistral", head_dim: 16, sliding_window: 12 },
    remedies: [{ maxChunkTokens: SHORT_CHUNK_TOKENS }],
  },
];
const PAGES_EACH = 3;
const GREEDY = Sampling.create({ topP: 1, repetitionPenalty: 1 });

/** Log-probabilities of fixed tokens over several steps, then of the token that the device itself picks. */
async function exercise(device: Device, quant: Quant, cacheDir: string, builtIn: BuiltIn): Promise<number[]> {
  const model = builtInModel(builtIn);
  const { kernels, pageTokens } = DEVICES[device.kind];
  const { vocabulary } = model.spec;
  const cache = { model, quant, kernels, cacheDir };
  const layers = { start: 0, end: model.spec.layers };
  for (const unit of unitsOf(model.spec, layers)) await buildUnit(cache, unit, model, () => {});
  const pool = { pages: 1 + 2 * PAGES_EACH, pageTokens, contextTokens: 48 };
  const runner = await LayerRunner.load({ ...pool, cache, layers, device, threads: 1, sampledVocabulary: vocabulary });

  async function run(parts: Partial<StepSequence>[]): Promise<SequenceResult[]> {
    const output = await runner.runStep(
      parts.map((part) => StepSequence.create(part)),
      undefined,
    );
    return "results" in output ? output.results : [];
  }
  function part(id: number, position: number, end: number): Partial<StepSequence> {
    const text = Array.from({ length: end + 1 }, (_, index) => (7 * index * index + 31 * id + 5) % vocabulary);
    const pages = Array.from({ length: pagesFor(end, pageTokens) }, (_, index) => 2 * (PAGES_EACH - index) - id);
    return { id, position, pages, tokens: text.slice(position, end), targets: text.slice(position + 1) };
  }

  try {
    const scores: number[] = [];
    for (const [step, ends] of STEPS.entries()) {
      const results = await run(ends.map((end, id) => part(id, STEPS[step - 1]?.[id] ?? 0, end)));
      scores.push(...results.flatMap((result) => result.scores.map(({ logprob }) => logprob)));
    }
    const [{ tokens }] = await run([{ ...part(0, 43, 44), targets: [], sampling: GREEDY }]);
    const [picked] = await run([{ ...part(0, 43, 44), targets: tokens }]);
    return [...scores, picked.scores[0].logprob];
  } finally {
    await runner.close();
  }
}

interface Passed {
  /** With any remedies that it needed. */
  readonly device: Device;
  /** Its largest difference from the CPU. */
  readonly error: number;
}

/** Throws if the device is wrong, or cannot run the check's model. */
async function attempt({ config, quant, streamScale }: Check, device: Device, cacheDir: string): Promise<Passed> {
  const builtIn = { streamScale, config: { ...config, ...(device.lacksExperts && NO_EXPERTS) } };
  const expected = await exercise(CPU, "none", cacheDir, builtIn);
  const actual = await exercise(device, quant, cacheDir, builtIn);
  const error = Math.max(...expected.map((score, index) => Math.abs(score - actual[index])));
  if (error <= TOLERANCE) return { device, error };
  throw new Error(`it is ${error.toFixed(3)} from the CPU, and the limit is ${TOLERANCE}`);
}

async function pass(check: Check, device: Device, cacheDir: string): Promise<Passed> {
  let failure: unknown;
  for (const remedy of [{}, ...check.remedies]) {
    try {
      return await attempt(check, { ...device, ...remedy }, cacheDir);
    } catch (error) {
      failure ??= error;
    }
  }
  throw new RingletError("failed", `it failed its self-test of ${check.name}: ${messageOf(failure)}`);
}

export async function selfTest(asked: Device): Promise<Passed> {
  const cacheDir = await mkdtemp(join(tmpdir(), "ringlet-self-test-"));
  try {
    let passed = { device: asked, error: 0 };
    for (const check of CHECKS) {
      const { device, error } = await pass(check, passed.device, cacheDir);
      passed = { device, error: Math.max(error, passed.error) };
    }
    return passed;
  } finally {
    await rm(cacheDir, { recursive: true, force: true });
  }
}
