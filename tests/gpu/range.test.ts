// Models whose residual stream passes float16's 65,504.
import { expect, it, onTestFinished } from "vitest";
import { LayerRunner } from "../../node/stage/layer-runner.js";
import { buildUnit, unitPath } from "../../node/weights/layer-cache.js";
import { isIntact } from "../../shared/cache-file.js";
import { collect } from "../../shared/checkpoint/store.js";
import { CPU, DEVICES } from "../../shared/devices.js";
import { modelOf } from "../../shared/model/manifest.js";
import { unitsOf } from "../../shared/model/weights.js";
import {
  copyOfTiny,
  editTensor,
  fixture,
  logitsOf,
  maxDifference,
  open,
  REAL_CACHE,
  readJson,
  referenceOf,
  SMOLLM2,
  scratch,
} from "../support/fixtures.js";
import { needsGpu } from "../support/gpu.js";
import { loadShards } from "../support/shards.js";

const GPU = await needsGpu();
/** Scaling these scales the stream, and no logit, because whatever reads the stream norms it first. */
const WRITES_STREAM = /embed_tokens|o_proj|down_proj/;
const peakOf = (values) => values.reduce((peak, value) => Math.max(peak, Math.abs(value)), 0);

/** Multiplies bfloat16 values by 2 ** `power`, which rounds nothing. */
function scale(bytes, power) {
  for (let at = 0; at < bytes.length; at += 2) {
    const bits = bytes.readUInt16LE(at);
    if (bits & 0x7f80) bytes.writeUInt16LE(bits + (power << 7), at);
  }
}

async function scaledTiny(family, power) {
  const folder = copyOfTiny(family);
  for (const name of Object.keys((await open(folder)).manifest.tensors)) {
    if (WRITES_STREAM.test(name)) editTensor(folder, `model.${name}`, (bytes) => scale(bytes, power));
  }
  return folder;
}

async function runnerOf(model, device, start, end, cacheDir) {
  const { kernels } = DEVICES[device.kind];
  const cache = { model, quant: "int8", kernels, cacheDir };
  const layers = { start, end };
  for (const unit of unitsOf(model.spec, layers)) {
    if (!(await isIntact(unitPath(cache, unit)))) await buildUnit(cache, unit, model, () => {});
  }
  const pool = { pages: 2, pageTokens: 256, contextTokens: 128, sampledVocabulary: model.spec.vocabulary };
  const runner = await LayerRunner.load({ ...pool, cache, layers, device, threads: 2 });
  onTestFinished(() => runner.close());
  return (input, position) => runner.runDirect({ position, pages: [1], input });
}

it.each(["qwen3", "mistral", "qwen3_moe"])(
  "gives transformers' logits for %s, with a stream past 65,504",
  async (family) => {
    const folder = await scaledTiny(family, 15);
    const { prompt } = referenceOf(family);
    const threeLayers = await runnerOf(await open(folder), CPU, 0, 3, scratch());
    expect(peakOf(await threeLayers(prompt, 0))).toBeGreaterThan(2 * 65_504);

    const shards = await loadShards(folder, { device: GPU, cuts: [3] });
    onTestFinished(() => shards.close());
    for (const [position, end] of [
      [0, 44],
      [44, 45],
    ]) {
      const logits = await shards.logits(prompt.slice(position, end), position, [1, 2, 3]);
      expect(maxDifference(logits, logitsOf(family)[end - 1])).toBeLessThan(0.03);
    }
  },
);

it("fails, and gives no wrong numbers, for a stream past a million", async () => {
  const onGpu = await runnerOf(await open(copyOfTiny("qwen3")), GPU, 1, 3, scratch());
  const hidden = (peak) => Float32Array.from({ length: 64 }, (_, index) => (index === 3 ? peak : 1));
  expect((await onGpu(hidden(1e6), 0))[3] / 1e6).toBeCloseTo(1, 2);
  await expect(onGpu(hidden(1.1e6), 0)).rejects.toThrow(/not finite/);
});

// Its own stream jumps to 26,000 in layer 11, on the first token. No model that tests can download goes higher.
it("gives transformers' reply from SmolLM2, with its stream scaled past 200,000 on the GPU", async () => {
  const real = await open(SMOLLM2, {}, REAL_CACHE);
  onTestFinished(() => real.close());
  const { config, tensors } = real.manifest;
  const scaled = {
    ...modelOf({ ...real.manifest, config: { ...config, rms_norm_eps: config.rms_norm_eps * 8 ** 2 } }),
    async *read(file, start, end) {
      const bytes = Buffer.from(await collect(real.read(file, start, end)));
      const holds = ({ offset, shape }) => offset <= start && start < offset + 2 * shape.reduce((a, b) => a * b);
      if (Object.entries(tensors).some(([name, tensor]) => WRITES_STREAM.test(name) && holds(tensor))) scale(bytes, 3);
      yield bytes;
    },
  };
  const before = await runnerOf(real, CPU, 0, 10, REAL_CACHE);
  const onGpu = await runnerOf(scaled, GPU, 10, 13, scratch());
  const after = await runnerOf(real, CPU, 13, 30, REAL_CACHE);

  const [{ ids, greedy: reply }] = readJson(fixture("smollm2.json")).chats;
  // Whether it ends after its sentence is a near tie, which int8 weights break the other way.
  const greedy = reply.slice(0, -1);
  const text = [...ids];
  let peak = 0;
  for (let position = 0; text.length < ids.length + greedy.length; position = text.length - 1) {
    const input = await before(text.slice(position), position);
    const hidden = await onGpu(
      input.map((value) => value * 8),
      position,
    );
    peak = Math.max(peak, peakOf(hidden));
    const logits = await after(
      hidden.map((value) => value / 8),
      position,
    );
    text.push(logits.indexOf(Math.max(...logits)));
  }
  expect(peak).toBeGreaterThan(200_000);
  expect(text.slice(ids.length)).toEqual(greedy);
});
