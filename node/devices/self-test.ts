// Runs the built-in model on a device and on the CPU, so that a bad driver or a changed kernel is an error, not garbage.
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { CPU, DEVICES, type Device } from "../../shared/devices.js";
import { RingletError } from "../../shared/errors.js";
import { Sampling, type SequenceResult, StepSequence } from "../../shared/generated/node_service.js";
import { QUANTS, type Quant } from "../../shared/model/layout.js";
import { unitsOf } from "../../shared/model/weights.js";
import { pagesFor } from "../../shared/page-ledger.js";
import { LayerRunner } from "../stage/layer-runner.js";
import { buildUnit } from "../weights/layer-cache.js";
import { builtInModel } from "./built-in-model.js";

/** In log-probability. Rounding comes to a sixth of this, and the fault below to three times it. */
const TOLERANCE = 0.05;
/** From 32 tokens up WebGPU attends with another shader, which gives wrong numbers on Mesa's lavapipe. */
const SHORT_CHUNK_TOKENS = 31;
/** Where each of two sequences has got to after each step: prefills, decodes, both together, and across a page. */
const STEPS = [
  [40, 3],
  [41, 4],
  [42, 30],
  [43, 31],
];
/** Shaders are built for a head size, so each quantisation tries another. */
const HEAD_SIZES: Record<Quant, number> = { none: 16, int8: 64, int4: 128 };
const PAGES_EACH = 3;
const GREEDY = Sampling.create({ topP: 1, repetitionPenalty: 1 });

/** Log-probabilities of fixed tokens over several steps, then of the token that the device itself picks. */
async function exercise(device: Device, quant: Quant, cacheDir: string, headDim: number): Promise<number[]> {
  const model = builtInModel(headDim);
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

/** Returns the device as it must be used to be right, and its largest difference from the CPU. */
export async function selfTest(asked: Device): Promise<{ device: Device; error: number }> {
  const cacheDir = await mkdtemp(join(tmpdir(), "ringlet-self-test-"));
  try {
    let error = 0;
    for (const device of asked.kind === "webgpu"
      ? [asked, { ...asked, maxChunkTokens: SHORT_CHUNK_TOKENS }]
      : [asked]) {
      error = 0;
      for (const quant of QUANTS) {
        const expected = await exercise(CPU, "none", cacheDir, HEAD_SIZES[quant]);
        const actual = await exercise(device, quant, cacheDir, HEAD_SIZES[quant]);
        error = Math.max(error, ...expected.map((score, index) => Math.abs(score - actual[index])));
        if (!(error <= TOLERANCE)) break;
      }
      if (error <= TOLERANCE) return { device, error };
    }
    throw new RingletError(
      "failed",
      `it failed its self-test: it is ${error.toFixed(3)} from the CPU, and the limit is ${TOLERANCE}`,
    );
  } finally {
    await rm(cacheDir, { recursive: true, force: true });
  }
}
