// Choosing a device, and planning round its limits. It needs no GPU.
import { describe, expect, it } from "vitest";
import { place } from "../../gateway/ring/placement.js";
import { obstacleTo, requirementsOf } from "../../gateway/ring/requirements.js";
import { explainChoice, findDevices } from "../../node/devices/choose.js";
import { fastestDevice } from "../../node/devices/fastest.js";
import { memoryPools } from "../../node/devices/resources.js";
import { parseDevice, parseDevices } from "../../shared/devices.js";
import { decodeFloats, encodeHalves } from "../../shared/floats.js";
import { GIB, MIB } from "../../shared/format.js";
import { specOf } from "../../shared/model/families/index.js";
import { layoutOf, ROUNDINGS } from "../../shared/model/layout.js";
import { open, tiny } from "../support/fixtures.js";
import { SMALL_HEADS, withSmallHeads } from "../support/pretend-hardware.js";
import { failure, serve } from "../support/processes.js";
import { Simulation } from "../support/simulation.js";

const card = (name, gigabytes, capability = 8.6) => ({ id: name, name, freeBytes: gigabytes * GIB, capability });
const works = (flops, libraries = []) => ({ flops, libraries });

function find(wanted, hardware, probes, arch = "x64") {
  return findDevices(parseDevices(wanted), {
    platform: { platform: "linux", arch },
    hardware: { nvidia: [], amd: [], mayHaveGpu: true, hasCudaProvider: false, ...hardware },
    probe: async (device) => ({ device, ...probes[device.kind] }),
  });
}
const explain = (choices) => choices.map(explainChoice).join(" | ");

it.each([
  [
    { nvidia: [card("A", 8), card("B", 24)], hasCudaProvider: true },
    { cuda: works(900) },
    /^using cuda:0 \(A\) \| using cuda:1 \(B\) \| using cpu [^|;]*$/,
  ],
  [
    { nvidia: [card("A", 8, 6.1), card("B", 24)], hasCudaProvider: true },
    { cuda: works(900) },
    /^using cuda:1 \(B\); passed over cuda:0: A has compute capability 6.1[^|]*\| using cpu [^|]*$/,
  ],
  [
    { nvidia: [card("A", 8), card("A", 8)] },
    { webgpu: works(900) },
    /^using webgpu \(A\); passed over cuda: [^;]*ringlet install-cuda[^;]*$/,
  ],
  [
    { nvidia: [card("A", 8, 6.1)], hasCudaProvider: true },
    { webgpu: works(900) },
    /^using webgpu.*compute capability 6.1/,
  ],
  [
    {},
    { webgpu: works(900, ["/usr/lib/libvulkan.so.1", "/usr/lib/libvulkan_lvp.so"]) },
    /^using cpu.*webgpu: it is a software rasteriser/,
  ],
  // However slow it is on small matrices.
  [{}, { webgpu: works(1) }, /^using webgpu.*\| using cpu/],
  [{}, { webgpu: { failure: "it failed its self-test" } }, /^using cpu.*webgpu: it failed its self-test/],
  [{ mayHaveGpu: false }, {}, /^using cpu.*this machine has no GPU/],
])("auto %# says what it lends and why not the others", async (hardware, probes, explanation) => {
  expect(explain(await find("auto", hardware, probes))).toMatch(explanation);
});

it("advises no driver on Linux on Arm, where the runtime has no GPU backend", async () => {
  const explanation = explain(await find("auto", { nvidia: [card("A", 8)] }, {}, "arm64"));
  expect(explanation).toMatch(/^using cpu.*passed over cuda: .*passed over webgpu: .*Arm/);
  expect(explanation).not.toMatch(/install-cuda|Vulkan/);
});

describe("outside a ring, auto", () => {
  const times = (decodeMs, prefillMs) => ({ decodeMs, prefillMs });

  /** The CPU takes 10 ms to decode and 1 ms for a prompt's token. `onGpu` is an error, or the GPU's times. */
  async function pick(onGpu, cards = [card("A", 8), card("B", 24)], folder = tiny("qwen3")) {
    const model = await open(folder);
    await model.close();
    const found = await find("auto", { nvidia: cards, hasCudaProvider: true }, { cuda: works(1) });
    const holding = { layers: { start: 0, end: model.spec.layers }, contextTokens: 64, kvTokens: 64 };
    const measure = async ({ device }) =>
      device.kind === "cpu" ? times(10, 1) : onGpu instanceof Error ? Promise.reject(onGpu) : onGpu;
    return explainChoice(await fastestDevice(found, { model, quant: "int8", holding }, measure));
  }

  it("takes the roomiest card where that is faster, and gives the figures", async () => {
    expect(await pick(times(0.5, 0.0123))).toBe(
      "using cuda:1 (B); passed over cpu: a layer takes 10 ms for a reply's token and 1 ms for a prompt's, " +
        "and on cuda:1 a layer takes 0.5 ms for a reply's token and 0.012 ms for a prompt's",
    );
  });

  it.each([
    ["slower to decode, and makes up for it on prompts", times(13, 0.01), /^using cuda:1/],
    ["as good as level", times(11, 1.1), /^using cuda:1/],
    ["faster to decode, and far slower on prompts", times(1, 9), /^using cpu.*passed over cuda:1: a layer takes 1 ms/],
    ["broken", new Error("no shader"), /^using cpu.*passed over cuda:1: it failed to measure: no shader$/],
  ])("judges a GPU that is %s", async (_name, onGpu, verdict) => {
    expect(await pick(onGpu)).toMatch(verdict);
  });

  it("takes the CPU for a model that the GPU cannot hold or run", async () => {
    expect(await pick(times(1, 0.1), [card("A", 0.55)])).toMatch(/^using cpu.*cuda:0: it lacks \d+ MiB of memory$/);
    expect(await pick(times(1, 0.1), undefined, withSmallHeads())).toMatch(new RegExp(`^using cpu.*: ${SMALL_HEADS}$`));
  });
});

it("never falls back from a device asked for by name", async () => {
  await expect(find("cuda:2", { nvidia: [card("A", 8)], hasCudaProvider: true }, {})).rejects.toThrow(
    /cuda:2: nvidia-smi lists only 1/,
  );
  const env = { CUDA_VISIBLE_DEVICES: "", VK_DRIVER_FILES: "/nonexistent.json" };
  const refusal = (device) => failure(["serve", tiny("gpt2"), "--port", 0, "--device", device], { env });
  expect(await refusal("cuda")).toMatch(/cannot use cuda:0: nvidia-smi lists no NVIDIA GPU/);
  expect(await refusal("webgpu:1")).toMatch(/webgpu takes no index/);
  if (process.platform === "linux")
    expect(await refusal("webgpu")).toMatch(
      /cannot use webgpu: (there is no usable adapter|libvulkan.so.1 is missing); it needs a GPU driver/,
    );
});

it("never takes a software rasteriser by itself", async () => {
  const api = await serve(tiny("gpt2"), ["--device", "auto"]);
  const [, chip] = await api.process.printed(/node-1: using \S+ \((.*?)\)/);
  expect(chip).not.toMatch(/software/);
});

it("budgets a GPU's own memory, or what --memory says", () => {
  const bytes = (choice, limit?) =>
    memoryPools({ instance: "me" }, { device: parseDevice("webgpu"), ...choice }, limit, () => {}).map(
      (pool) => pool.bytes,
    );
  expect(bytes({ gpu: card("A", 80) })).toEqual([79.5 * GIB]);
  expect(bytes({ gpu: card("A", 8) }, GIB)).toEqual([7.5 * GIB, GIB]);
  expect(bytes({}, 48 * GIB).at(-1)).toBe(48 * GIB);
  // An adapter of unknown size may be using the machine's memory.
  const limitOf = (instance, name) =>
    memoryPools({ instance, group: { id: "both" } }, { device: parseDevice(name) }, GIB, () => {}).at(-1);
  expect([limitOf("a", "webgpu"), limitOf("b", "cpu")]).toEqual(Array(2).fill({ id: "both", bytes: GIB }));
});

it("keeps every weight and every layer's pool within WebGPU's binding size", () => {
  const spec = specOf({
    model_type: "qwen2",
    num_hidden_layers: 80,
    hidden_size: 8192,
    intermediate_size: 29568,
    vocab_size: 152064,
    num_attention_heads: 64,
    num_key_value_heads: 8,
  });
  const parts = ROUNDINGS.flatMap((quant) =>
    [0, "head"].flatMap((unit) => layoutOf({ spec }, unit, { quant, kernels: "gpu" }).slabs),
  ).flatMap(({ parts }) => parts);
  expect(Math.max(...parts.map(({ bytes }) => bytes))).toBeLessThanOrEqual(128 * MIB);

  const blocks = Array(2).fill({ bytes: 1, kvBytes: 4096, work: 1 });
  const gpu = { layers: 2, blocks, embeddingBytes: 0, headBytes: 0, scratchBytes: 0, headWork: 1 };
  const wanted = { footprints: { cpu: gpu, gpu }, contextTokens: 8192, objective: "throughput" };
  const node = { device: "webgpu", flops: 1, threads: 1, memory: [{ id: "a", bytes: 80 * GIB }] };
  expect(place([node], wanted).kvTokens).toBe(64_000);
  const obstacleAt = (contextTokens, holder = node) => obstacleTo({ spec }, { ...wanted, contextTokens }, holder);
  expect(obstacleAt(8192)).toBeUndefined();
  expect(obstacleAt(131_072)).toMatch(/holds 64000 tokens.*--context/);
  const probed = { ...node, maxBufferBytes: 2 * GIB };
  expect([obstacleAt(131_072, probed), place([probed], wanted).kvTokens]).toEqual([undefined, 16 * 8192]);
});

it("gives no experts to a GPU that failed their self-test", async () => {
  const obstacleFor = async (family) => {
    const model = await open(tiny(family));
    const requirements = requirementsOf(model, { quant: "int8", contextTokens: 128, objective: "throughput" });
    return obstacleTo(model, requirements, { device: "cuda:0", lacksExperts: true });
  };
  expect([await obstacleFor("qwen3"), await obstacleFor("qwen3_moe")]).toEqual([
    undefined,
    "this GPU failed its self-test of experts",
  ]);
  const [{ chip }] = await findDevices([parseDevice("cuda")], {
    platform: { platform: "linux", arch: "x64" },
    hardware: { nvidia: [card("A", 8, 7.5)], amd: [], mayHaveGpu: true, hasCudaProvider: true },
    probe: async (device) => ({ device: { ...device, lacksExperts: true }, flops: 1, libraries: [] }),
  });
  expect(chip).toBe("A, avoiding experts, which failed the self-test");
});

it("moves the whole ring to pages that a CUDA node accepts", async () => {
  const sim = new Simulation(1);
  sim.join("a");
  await sim.clock.advance(1000);
  sim.join("b", undefined, { device: "cuda:0" });
  await sim.clock.advance(2000);
  expect(sim.plans.map(({ pageTokens }) => pageTokens)).toEqual([16, 256]);
});

it("rounds to float16 as IEEE 754 does", () => {
  const finite = Uint16Array.from({ length: 65536 }, (_, bits) => bits).filter((bits) => (bits & 0x7c00) !== 0x7c00);
  expect(
    Buffer.compare(
      Buffer.from(encodeHalves(decodeFloats(new Uint8Array(finite.buffer), "F16")).buffer),
      Buffer.from(finite.buffer),
    ),
  ).toBe(0);
  const ties = [1 + 2 ** -11, 1 + 3 * 2 ** -11, 2 ** -25, 3 * 2 ** -25, 65519, 65520, -Infinity, Number.NaN];
  expect([...encodeHalves(Float32Array.from(ties))]).toEqual([0x3c00, 0x3c02, 0, 2, 0x7bff, 0x7c00, 0xfc00, 0x7e00]);
});
