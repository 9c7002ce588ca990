// Timing a device on stand-ins for a model's layers. No test here depends on what the times are.
import { readdirSync, readFileSync } from "node:fs";
import { afterEach, beforeEach, describe, expect, it, onTestFinished, vi } from "vitest";
import { LayerTimer, layerShareMs } from "../../node/devices/layer-timer.js";
import { FIRST_STAND_IN, standInModel, writeStandIn } from "../../node/devices/stand-in.js";
import { LayerRunner } from "../../node/stage/layer-runner.js";
import { unitPath } from "../../node/weights/layer-cache.js";
import { CPU } from "../../shared/devices.js";
import { decodeFloats } from "../../shared/floats.js";
import { GIB, MIB } from "../../shared/format.js";
import { specOf } from "../../shared/model/families/index.js";
import { layoutOf } from "../../shared/model/layout.js";
import { FAMILIES, open, scratch, tiny } from "../support/fixtures.js";
import { workingGpu } from "../support/gpu.js";

const gpu = await workingGpu();

let temporary: string;
beforeEach(() => {
  temporary = scratch();
  vi.stubEnv("TMPDIR", temporary);
});
afterEach(() => vi.unstubAllEnvs());

async function modelOf(family) {
  const model = await open(tiny(family));
  await model.close();
  return { spec: model.spec, manifest: model.manifest };
}

/** An executor whose runs take `msOf(layers, tokens)`. With `real`, it also runs them, here in this process. */
function timerOn(device, msOf, real = false) {
  const loads = [];
  const runs = [];
  function load(settings) {
    const layers = settings.layers.end - settings.layers.start;
    loads.push(layers);
    const ready = real ? LayerRunner.load(settings) : Promise.resolve();
    onTestFinished(async () => (await ready)?.close());
    async function runStep(sequences, hidden) {
      const output = await (await ready)?.runStep(sequences, hidden);
      expect(output?.failures ?? [""]).toEqual([""]);
      runs.push(sequences[0].tokens.length);
      return { ms: msOf(layers, sequences[0].tokens.length) };
    }
    return { settings, ready, runStep };
  }
  const executor = { load, unload() {}, async whenFreed() {} };
  return { timer: new LayerTimer(executor, { device, flops: 1, threads: 1 }), loads, runs };
}

const quick = () => 100;

it.each([...FAMILIES.map((family) => [family, "int8"]), ["qwen3_moe", "int4"], ["qwen3_moe_fused", "none"]])(
  "runs stand-ins for %s at %s on the CPU, and leaves no file",
  async (family, quant) => {
    const { timer, loads } = timerOn(CPU, quick, true);
    await timer.measure({ model: await modelOf(family), quant }, GIB);
    expect([loads.length, readdirSync(temporary)]).toEqual([2, []]);
  },
);

it.skipIf(!gpu)("runs stand-ins for experts on the GPU", async () => {
  const { timer, loads } = timerOn(gpu, () => 200, true);
  await timer.measure({ model: await modelOf("qwen3_moe"), quant: "int4" }, GIB);
  expect(loads).toEqual([1, 2]);
});

it("gives each expert a row of its own in the router", async () => {
  const model = standInModel(await modelOf("qwen3_moe"), 1);
  const cache = { model, quant: "int4", kernels: "gpu", cacheDir: scratch() };
  await writeStandIn(cache, FIRST_STAND_IN);
  const router = layoutOf(model, FIRST_STAND_IN, cache).slabs.find(({ weight }) => weight.name === "router");
  const [{ offset, bytes }] = router.parts;
  const values = decodeFloats(readFileSync(unitPath(cache, FIRST_STAND_IN)).subarray(offset, offset + bytes), "F16");
  const { columns } = router.weight;
  const rows = Array.from({ length: router.rows }, (_, row) => values.subarray(row * columns, (row + 1) * columns));
  expect(new Set(rows.map((row) => row.join())).size).toBe(model.spec.blocks[0].feedForward.count);
});

describe("on the shape of Llama 3.1 8B", () => {
  async function served(quant = "int4") {
    const spec = specOf({
      model_type: "llama",
      num_hidden_layers: 32,
      hidden_size: 4096,
      intermediate_size: 14336,
      num_attention_heads: 32,
      num_key_value_heads: 8,
      vocab_size: 128256,
    });
    return { model: { spec, manifest: (await modelOf("llama")).manifest }, quant };
  }

  it("charges a run's fixed cost once for the model, not once for each layer", async () => {
    const { timer, runs } = timerOn(CPU, (layers, tokens) => 64 + layers * (tokens === 1 ? 16 : tokens / 8));
    const { decodeMs, prefillMs } = await timer.measure(await served(), 8 * GIB);
    expect([decodeMs, prefillMs, Math.max(...runs)]).toEqual([16 + 64 / 32, (16 + 64 / 32) / 128, 128]);
  });

  it("gives a slow device one layer, one short chunk and two runs of each step", async () => {
    const { timer, loads, runs } = timerOn(CPU, () => 3200);
    expect(await timer.measure(await served(), 8 * GIB)).toEqual({ decodeMs: 3200, prefillMs: 100 });
    expect([loads, runs]).toEqual([[1], [32, 32, 1, 1]]);
  });

  it("times decoding past a busy spell of over half a second", async () => {
    const busyMs = Array(10).fill(60);
    const { timer } = timerOn(CPU, (_, tokens) => (tokens === 1 ? (busyMs.pop() ?? 15) : 3200));
    expect((await timer.measure(await served(), 8 * GIB)).decodeMs).toBe(15);
  });

  it("stays within the spare memory, and tries again after it had too little", async () => {
    const { timer, loads } = timerOn(CPU, quick);
    const refusal = await timer.measure(await served(), 100 * MIB).catch(({ message }) => message);
    const [, needed] = /^one layer needs (\d+) MiB of memory, and 100 MiB is free$/.exec(refusal);
    await timer.measure(await served(), needed * MIB);
    expect(loads).toEqual([1]);
  });

  it("measures a shape once for each quantisation", async () => {
    const { timer, loads } = timerOn(CPU, () => 3200);
    const all = [await served(), await served(), await served("int8")];
    await Promise.all(all.map((each) => timer.measure(each, 8 * GIB)));
    expect(loads).toEqual([1, 1]);
  });
});

it("bounds what noise can make of the fixed cost", () => {
  // One layer ran from the cache; then many took no longer than one.
  expect([layerShareMs(1, 40, 4, 32), layerShareMs(50, 32, 4, 32)]).toEqual([10, 8 / 4 + 24 / 32]);
});
