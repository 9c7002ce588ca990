// The GPU graph at real models' shapes, with no weights. It needs no GPU.
import { describe, expect, it } from "vitest";
import { LLAMA3_8B, QWEN3_0_6B, QWEN3_30B_A3B } from "../../bench/synthetic-model.js";
import { buildGpuGraph } from "../../node/backends/gpu/gpu-graph.js";
import { GIB, MIB } from "../../shared/format.js";
import { Model } from "../../shared/generated/onnx.js";
import { specOf } from "../../shared/model/families/index.js";
import { layoutNameOf, layoutOf, ROUNDINGS } from "../../shared/model/layout.js";
import { scratch } from "../support/fixtures.js";

const SHAPES = {
  "Qwen3 0.6B": QWEN3_0_6B,
  "Llama 3.1 8B": LLAMA3_8B,
  "Qwen3 32B": { ...QWEN3_0_6B, hidden_size: 5120, intermediate_size: 25600, num_attention_heads: 64 },
  "Llama 3.3 70B": { ...LLAMA3_8B, hidden_size: 8192, intermediate_size: 28672, num_attention_heads: 64 },
  "Qwen3 30B-A3B": QWEN3_30B_A3B,
};
const CUDA = { kind: "cuda", index: 0 };
const LEAST_WEBGPU = { kind: "webgpu", index: 0 };
const cacheDir = scratch();

async function graphOf(config, quant, device, end, kept?) {
  const model = { spec: specOf(config), manifest: { fingerprint: "0".repeat(16) } };
  const cache = { model, quant, kernels: "gpu", cacheDir, kept };
  const pool = { pages: 2, pageTokens: 256, contextTokens: 16 };
  const g = await buildGpuGraph({ ...pool, cache, device, layers: { start: 0, end }, sampledVocabulary: 49_000 });
  return Model.decode(g.encode()).graph;
}

/** Without those that take only constants, which ONNX Runtime computes as it loads the graph. */
function operatorsOf({ node, initializer }) {
  const constants = new Set(["", ...initializer.map(({ name }) => name)]);
  return node.flatMap(({ opType, input, output }) => {
    if (!input.every((name) => constants.has(name))) return opType;
    for (const name of output) constants.add(name);
    return [];
  });
}

const largestTensor = ({ initializer }) =>
  Math.max(
    ...initializer.map(({ externalData }) => Number(externalData.find(({ key }) => key === "length")?.value ?? 0)),
  );

describe.each(Object.entries(SHAPES))("%s", (_, config) => {
  it.each(ROUNDINGS)("has at most 12 operators in a layer, at %s", async (quant) => {
    for (const device of [CUDA, { ...LEAST_WEBGPU, maxBufferBytes: 2 * GIB }]) {
      const count = async (layers) => operatorsOf(await graphOf(config, quant, device, layers)).length;
      expect((await count(3)) - (await count(2))).toBeLessThanOrEqual(12);
    }
  });

  it.each(ROUNDINGS)("keeps every tensor within the least buffer that WebGPU allows, at %s", async (quant) => {
    const graph = await graphOf({ ...config, num_hidden_layers: 1 }, quant, LEAST_WEBGPU, 1);
    expect(largestTensor(graph)).toBeLessThanOrEqual(128 * MIB);
  });
});

it("splits experts only as far as the buffer limit makes it", async () => {
  const count = async (quant, maxBufferBytes) =>
    operatorsOf(await graphOf(QWEN3_30B_A3B, quant, { ...LEAST_WEBGPU, maxBufferBytes }, 1)).filter(
      (name) => name === "QMoE",
    ).length;
  expect([await count("int4", 128 * MIB), await count("int8", 128 * MIB), await count("int8", GIB)]).toEqual([2, 4, 1]);
});

it("sorts a vocabulary on WebGPU in a few rounds, each of one shader", async () => {
  const sorts = async (device) =>
    operatorsOf(await graphOf(LLAMA3_8B, "int4", device, 4)).filter((name) => name === "TopK").length;
  expect([await sorts(LEAST_WEBGPU), await sorts(CUDA)]).toEqual([3, 1]);
});

it("names the new layout only where the bytes differ, which never makes a file larger", () => {
  const names = Object.values(SHAPES).map((config) => {
    const model = { spec: specOf(config) };
    return ROUNDINGS.map((quant) => {
      const storage = { quant, kernels: "gpu" };
      const [current, earlier] = [[], [0]].map((kept) => layoutOf(model, 0, { ...storage, kept }));
      const name = layoutNameOf(model, 0, storage);
      expect(JSON.stringify(current) === JSON.stringify(earlier)).toBe(name === "gpu1");
      expect(current.bytes).toBeLessThanOrEqual(earlier.bytes);
      return name.at(-1);
    }).join("");
  });
  expect(names).toEqual(["111", "121", "122", "122", "121"]);
});

it("runs int8 experts that an earlier release cached on CUDA, and names the cure on WebGPU", async () => {
  expect(operatorsOf(await graphOf(QWEN3_30B_A3B, "int8", CUDA, 1, [0]))).toContain("QMoE");
  await expect(graphOf(QWEN3_30B_A3B, "int8", LEAST_WEBGPU, 1, [0])).rejects.toThrow(/only CUDA runs.*--upgrade/);
});
