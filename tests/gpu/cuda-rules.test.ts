// The GPU graph against what ONNX Runtime's CUDA provider accepts. It needs no GPU.

import { readdirSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { textPartOf, towerPartOf } from "../../node/backends/encoder-parts.js";
import { buildEncoderGraph } from "../../node/backends/encoder-session.js";
import { buildGpuGraph } from "../../node/backends/gpu/gpu-graph.js";
import { DEVICES } from "../../shared/devices.js";
import { Model } from "../../shared/generated/onnx.js";
import { ROUNDINGS } from "../../shared/model/layout.js";
import {
  copyOfTiny,
  FAMILIES,
  fixture,
  NEWER_FAMILIES,
  open,
  ROOT,
  readJson,
  scratch,
  tiny,
  VARIANTS,
} from "../support/fixtures.js";
import { KEPT } from "../support/gguf.js";
import { PACKED_FOR_GPUS, packedModel } from "../support/packed.js";

/** Recorded from the provider's own registry by tests/reference/record_cuda_kernels.py. */
const registry = readJson(fixture("cuda-kernels.json"));
const TYPE_NAMES = { 1: "float", 2: "uint8", 6: "int32", 7: "int64", 9: "bool", 10: "float16" };

function settingsFor(model, quant) {
  const { pageTokens, kernels } = DEVICES.cuda;
  const cache = { model, quant, kernels, cacheDir: scratch() };
  const layers = { start: 0, end: model.spec.layers };
  return {
    cache,
    layers,
    device: { kind: "cuda", index: 0 },
    pages: 3,
    pageTokens,
    contextTokens: 256,
    sampledVocabulary: 505,
  };
}

const decoded = (g) => Model.decode(g.encode()).graph;
const graphOf = async (model, quant) => decoded(await buildGpuGraph(settingsFor(model, quant)));

function checkKernels(graph, outer = []) {
  const types = new Map([
    ...outer,
    ...graph.input.map(({ name, type }) => [name, TYPE_NAMES[type.tensorType.elemType]]),
    ...graph.initializer.map(({ name, dataType }) => [name, TYPE_NAMES[dataType]]),
  ]);
  for (const { domain, opType, input, output, attribute } of graph.node) {
    const operator = registry.operators[`${domain}:${opType}`];
    expect(operator, opType).toBeDefined();
    expect(operator.attributes).toEqual(expect.arrayContaining(attribute.map(({ name }) => name)));
    if (opType === "If") {
      for (const { g } of attribute) checkKernels(g, types);
      types.set(output[0], TYPE_NAMES[attribute[0].g.output[0].type.tensorType.elemType]);
      continue;
    }
    const own = opType === "Cast" ? TYPE_NAMES[attribute[0].i] : types.get(input[0]);
    for (const [index, name] of output.entries()) types.set(name, opType === "TopK" && index === 1 ? "int64" : own);
    const bind = (names, formals) =>
      names.flatMap((name, index) => (name ? [[formals[index] ?? formals.at(-1), types.get(name)]] : []));
    const bindings = [...bind(input, operator.inputs), ...bind(output, operator.outputs)];
    const takes = (kernel) => bindings.every(([formal, type]) => kernel[formal]?.includes(type) ?? true);
    expect(operator.kernels.some(takes), `${opType} ${bindings}`).toBe(true);
    expect(new Set(bindings.map(String)).size, `${opType} ${bindings}`).toBe(new Map(bindings).size);
  }
}

it("was recorded from the release that is installed", () => {
  expect(registry.onnxruntime).toBe(readJson(`${ROOT}/package.json`).dependencies["onnxruntime-node"]);
});

describe.each([...FAMILIES, ...VARIANTS].flatMap((family) => ROUNDINGS.map((quant) => [family, quant])))(
  "%s, %s",
  (family, quant) => {
    it("has a CUDA kernel for every operator, with the types and attributes that it uses", async () => {
      const graph = await graphOf(await open(tiny(family)), quant);
      checkKernels(graph);
    });

    // From the kernels' source: paged_attention.cc, paged_attention_helper.h and matmul_nbits.cc.
    it("keeps to the page, head and block sizes of the fast kernels", async () => {
      const graph = await graphOf(await open(tiny(family)), quant);
      const dimsOf = (name) => graph.initializer.find((tensor) => tensor.name === name)?.dims;
      const nodes = (type) =>
        graph.node
          .filter(({ opType }) => opType === type)
          .map((node) => ({ ...node, ...Object.fromEntries(node.attribute.map(({ name, i }) => [name, i])) }));
      expect(nodes("PagedAttention")).toHaveLength(4);
      for (const { input, output, num_heads, kv_num_heads } of nodes("PagedAttention")) {
        const [, pageTokens, heads, headSize] = dimsOf(input[3]);
        expect([pageTokens % 256, headSize % 8, num_heads % kv_num_heads, heads, output.length]).toEqual([
          0,
          0,
          0,
          kv_num_heads,
          1,
        ]);
        expect(headSize).toBeLessThanOrEqual(256);
        if (input[8]) expect(dimsOf(input[8])[1] % 8).toBe(0);
      }
      expect(nodes("MatMulNBits").length > 0).toBe(quant !== "none");
      for (const { input, bits, block_size, K, N } of nodes("MatMulNBits")) {
        expect([[4, 8].includes(bits), block_size, K % block_size, input.length]).toEqual([true, 32, 0, 3]);
        expect(dimsOf(input[1])).toEqual([N, K / 32, 4 * bits]);
      }
      for (const { input, block_size, weights_prepacked } of nodes("QMoE")) {
        const [hidden, intermediate] = [dimsOf(input[5])[1], dimsOf(input[2])[1] / 2];
        expect([block_size, weights_prepacked, hidden % 64, intermediate % 64]).toEqual([
          quant === "int8" ? 64 : 32,
          0,
          0,
          0,
        ]);
      }
    });
  },
);

it.each(NEWER_FAMILIES.filter((name) => name !== "gemma4_moe"))(
  "has a CUDA kernel for every operator of %s",
  async (name) => {
    for (const quant of ["none", "int4"]) checkKernels(await graphOf(await open(tiny(name)), quant));
  },
);

it.each(KEPT)("has a CUDA kernel for every operator that keeps the numbers of %s", async (name) => {
  checkKernels(await graphOf(await open(tiny(name)), "auto"));
});

it.each(PACKED_FOR_GPUS)("has a CUDA kernel for every operator that holds the numbers of %s", async (name) => {
  const graph = await graphOf(await open(packedModel(name)), "auto");
  checkKernels(graph);
  // With zero points that are floats, or with g_idx, it would dequantise a whole matrix for each token.
  for (const { input } of graph.node.filter(({ opType }) => opType === "MatMulNBits")) {
    const zeros = graph.initializer.filter((tensor) => input.slice(3).includes(tensor.name));
    expect(zeros.map(({ dataType }) => TYPE_NAMES[dataType])).toEqual(input.length > 3 ? ["uint8"] : []);
  }
});

const READERS = ["encoders", "vision"].flatMap((kind) =>
  readdirSync(fixture(kind)).flatMap((name) => (name === "pictures" ? [] : `${kind}/${name}`)),
);

it.each(READERS)("has a CUDA kernel for every operator of %s", async (path) => {
  const model = await open(fixture(path));
  for (const quant of ["none", "int4"]) {
    const settings = settingsFor(model, quant);
    const parts = [textPartOf(settings), towerPartOf(settings)].filter(Boolean);
    for (const part of parts) checkKernels(decoded((await buildEncoderGraph(settings, part)).g));
    if (!model.spec.encoder) checkKernels(await graphOf(model, quant));
  }
});

it("refuses a head size that the kernels cannot run", async () => {
  const model = await open(copyOfTiny("gpt2", { n_head: 8 }));
  await expect(graphOf(model, "none")).rejects.toThrow(/heads of size 8; use --device cpu/);
});
