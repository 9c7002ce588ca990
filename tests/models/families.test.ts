// Reading configs, and planning for checkpoints too large to keep here.

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { place } from "../../gateway/ring/placement.js";
import { buildUnit } from "../../node/weights/layer-cache.js";
import { GIB } from "../../shared/format.js";
import { chooseContext } from "../../shared/model/context.js";
import { deviceObstacle } from "../../shared/model/device-support.js";
import { specOf } from "../../shared/model/families/index.js";
import {
  footprintOf,
  loadedBytes,
  poolTokensFor,
  rangeBytes,
  rangeKvBytes,
  rangeWork,
  workOf,
} from "../../shared/model/footprint.js";
import { manifestSchema, modelOf } from "../../shared/model/manifest.js";
import { hasTiedHead } from "../../shared/model/spec.js";
import { storedShape, unitsOf, weightsOf } from "../../shared/model/weights.js";
import { sum } from "../../shared/sum.js";
import { MAX_MESSAGE_BYTES } from "../../shared/wire/channel.js";
import {
  copyOfTiny,
  logitsOf,
  maxDifference,
  open,
  referenceOf,
  scratch,
  tensorsIn,
  tiny,
} from "../support/fixtures.js";
import { REPO, startHub } from "../support/hub.js";
import { loadShards } from "../support/shards.js";

const GRANITE_4 = {
  model_type: "granitemoehybrid",
  layer_types: Array(4).fill("attention"),
  num_local_experts: 0,
  position_embedding_type: "rope",
  shared_intermediate_size: 64,
};

it.each([
  ["gemma3_text", { final_logit_softcapping: 30 }, /sets final_logit_softcapping to 30, but softcapping is not/],
  ["gemma3", { text_config: { attn_logit_softcapping: 50 } }, /sets attn_logit_softcapping to 50/],
  ["gemma3_text", { use_bidirectional_attention: true }, /sets use_bidirectional_attention to true/],
  ["mistral", { layer_types: Array(4).fill("chunked_attention") }, /layer_types.0: only full and sliding/],
  ["mistral", { layer_types: ["full_attention"] }, /layer_types: /],
  ["phi3", { rope_scaling: { type: "longrope", short_factor: [1], long_factor: [1] } }, /short_factor: /],
  ["qwen3_moe", { num_experts_per_tok: 9 }, /num_experts_per_tok is 9, of 8 experts/],
  ["qwen3_moe", { hidden_act: "gelu_new" }, /hidden_act: experts support only silu/],
  ["qwen3_moe_fused", { moe_intermediate_size: 32 }, /experts.0.gate_proj.weight.* is \[64,64\], but config.json/],
  ["qwen3_5_moe", { output_gate_type: "sigmoid" }, /output_gate_type: linear attention supports only a silu/],
  ["qwen3_5_moe", { attn_output_gate: false }, /attn_output_gate: attention without its gate/],
  ["qwen3_5_moe", { norm_topk_prob: false }, /norm_topk_prob: /],
  ["qwen3_5_moe", { mlp_only_layers: [1] }, /mlp_only_layers: dense layers among/],
  ["qwen3_5_moe", { model_type: "qwen3_next" }, /model type "qwen3_next" is not supported/],
  ["qwen3_5_moe", { quantization_config: { quant_method: "modelopt", quant_algo: "NVFP4" } }, /ModelOpt's "NVFP4"/],
  ["gpt_oss", { quantization: { bits: 4, group_size: 32, mode: "nvfp4" } }, /MLX's "nvfp4" mode/],
  ["gemma4_e", { use_bidirectional_attention: "all" }, /use_bidirectional_attention: bidirectional attention is not/],
  ["gemma4_e", { hidden_activation: "silu" }, /hidden_activation: /],
  ["gemma4", { tie_word_embeddings: false }, /no tensor "lm_head.weight"/],
  ["glm4_moe", { scoring_func: "softmax" }, /scoring_func: only sigmoid/],
  ["minimax_m2", { attn_type_list: [0, 0, 0, 1] }, /attn_type_list.0: only softmax attention/],
  ["minimax_m2", { use_qk_norm: false }, /use_qk_norm: /],
  ["minimax_m2", { use_routing_bias: false }, /use_routing_bias: /],
  ["minimax_m2", { qk_norm_type: "per_head" }, /qk_norm_type: /],
  ["minimax_m2", { sliding_window: 8 }, /sets sliding_window to 8/],
  ["minimax_m2", { shared_intermediate_size: 64 }, /sets shared_intermediate_size to 64/],
  ["deepseek_v3", { index_topk: 2048 }, /sets index_topk to 2048, but sparse attention is not/],
  ["deepseek_v3", { topk_method: "group_limited_greedy" }, /topk_method: only noaux_tc/],
  ["deepseek_v3", { moe_layer_freq: 2 }, /moe_layer_freq: /],
  ["deepseek_v3", { attention_bias: true }, /sets attention_bias to true/],
  ["granite", { ...GRANITE_4, layer_types: ["mamba", "attention"] }, /layer_types.0: Mamba layers are not/],
  ["granite", { ...GRANITE_4, layer_types: null }, /layer_types: Mamba layers are not/],
  ["granite", { ...GRANITE_4, num_local_experts: 64 }, /num_local_experts: Granite's experts are not/],
  ["granite", { ...GRANITE_4, position_embedding_type: "nope" }, /position_embedding_type: attention without rope/],
])("refuses %s with %j", async (family, config, message) => {
  await expect(open(copyOfTiny(family, config))).rejects.toThrow(message);
});

it("runs a dense Granite 4 as the Granite 3 whose gate and up it has in one tensor", async () => {
  const folder = copyOfTiny("granite", { ...GRANITE_4, intermediate_size: 1 });
  const tensors = Object.entries(tensorsIn(folder)).flatMap(([name, tensor]) => {
    if (name.includes("up_proj")) return [];
    if (!name.includes("gate_proj")) return [[name.replace("mlp.down_proj", "shared_mlp.output_linear"), tensor]];
    // In the file, each up follows its gate.
    const [start, end] = tensor.data_offsets;
    const fused = { ...tensor, shape: [128, 64], data_offsets: [start, 2 * end - start] };
    return [[name.replace("mlp.gate_proj", "shared_mlp.input_linear"), fused]];
  });
  const path = join(folder, "model.safetensors");
  const bytes = readFileSync(path);
  bytes.write(JSON.stringify(Object.fromEntries(tensors)).padEnd(Number(bytes.readBigUInt64LE())), 8);
  writeFileSync(path, bytes);
  const shards = await loadShards(folder);
  const logits = await shards.logits(referenceOf("granite").prompt, 0, [1, 2, 3]);
  await shards.close();
  expect(maxDifference(logits, logitsOf("granite").at(-1))).toBeLessThan(1e-4);
});

it("allows YaRN's stretched context, and keeps to LongRoPE's original one unless asked", async () => {
  const rope_scaling = { type: "yarn", factor: 4, original_max_position_embeddings: 256 };
  const { spec } = await open(copyOfTiny("qwen3", { rope_scaling }));
  const labels = { context: "context", kvTokens: "--kv-tokens" };
  expect(chooseContext(spec, 1024, undefined, labels)).toBe(1024);
  expect(() => chooseContext(spec, 1025, undefined, labels)).toThrow(/^context 1025 is more than this model's 1024/);
  expect(() => chooseContext(spec, 512, 511, labels)).toThrow("--kv-tokens 511 cannot hold one context of 512 tokens");
  const phi = (await open(tiny("phi3"))).spec;
  expect([undefined, 512].map((asked) => chooseContext(phi, asked, undefined, labels))).toEqual([32, 512]);
});

it("fills in what a multimodal Gemma 3 config leaves out", () => {
  const rope_scaling = { rope_type: "linear", factor: 8 };
  const text_config = { hidden_size: 2560, intermediate_size: 10240, num_hidden_layers: 34, sliding_window: 1024 };
  const spec = specOf({ model_type: "gemma3", text_config: { ...text_config, rope_scaling } });
  const mixers = spec.blocks.map(({ mixer }) => mixer);
  expect([spec.vocabulary, hasTiedHead(spec)]).toEqual([262_208, true]);
  expect(mixers[0]).toMatchObject({ heads: 8, kvHeads: 4, headDim: 256, scale: 1 / 16, window: 1024 });
  expect(mixers.flatMap(({ window }, layer) => (window ? [] : layer))).toEqual([5, 11, 17, 23, 29]);
  expect([5, 0].map((layer) => mixers[layer].rope.frequencies[64])).toEqual([1e-3 / 8, 1e-2]);
});

it("counts each layer as it is when only some have experts", async () => {
  const model = await open(tiny("qwen3_moe_fused"));
  const storage = { quant: "int8", kernels: "cpu" };
  const footprint = footprintOf(model, storage, 128);
  for (const layer of [1, 2]) {
    const range = { start: layer, end: layer + 1 };
    expect(rangeBytes(footprint, range, 0) - footprint.scratchBytes).toBe(loadedBytes(model, layer, storage));
    expect(rangeWork(footprint, range)).toBe(workOf(model.spec, layer));
  }
});

it.each(["qwen3_moe", "qwen3_moe_fused"])("downloads %s's experts together, each byte once", async (family) => {
  const hub = await startHub(tiny(family));
  const model = await open(REPO, hub.env);
  hub.requests.length = 0;
  await buildUnit({ model, quant: "int8", kernels: "cpu", cacheDir: scratch() }, 3, model, () => {});
  await model.close();
  const own = Object.entries(model.manifest.tensors).filter(([name]) => name.startsWith("layers.3."));
  const bytes = sum(own.map(([, { shape }]) => shape.reduce((product, size) => product * size, 2)));
  expect(sum(hub.requests.map(({ start, end }) => end - start))).toBe(bytes);
  expect(hub.requests).toHaveLength(own.filter(([name]) => !name.includes("experts")).length + 1);
});

describe("a model of Qwen3-235B-A22B's shape", () => {
  const config = {
    model_type: "qwen3_moe",
    num_hidden_layers: 94,
    hidden_size: 4096,
    intermediate_size: 12288,
    moe_intermediate_size: 1536,
    num_attention_heads: 64,
    head_dim: 128,
    vocab_size: 151936,
  };
  const spec = specOf(config);
  const units = unitsOf(spec, { start: 0, end: spec.layers });
  const file = "model-00001-of-00118.safetensors";
  const entries = units
    .flatMap((unit) => weightsOf(spec, unit))
    .flatMap((weight) =>
      weight.sources.map((source) => [
        source.tensor,
        { file, dtype: "BF16", shape: storedShape(weight, source), offset: 3e9 },
      ]),
    );
  const json = JSON.stringify({
    name: "moe",
    fingerprint: "0".repeat(16),
    config,
    files: {},
    tensors: Object.fromEntries(entries),
  });
  const model = modelOf(manifestSchema.parse(JSON.parse(json)));

  it("has a manifest that fits one message", () => {
    expect(json.length).toBeLessThan(MAX_MESSAGE_BYTES / 4);
  });

  it("is placed by all 235 billion weights, and timed by the 22 billion that a token uses", () => {
    expect(Math.round(sum(units.map((unit) => workOf(spec, unit))) / 1e9)).toBe(22);
    const cpu = footprintOf(model, { quant: "int8", kernels: "cpu" }, 8192);
    const demand = { footprints: { cpu, gpu: cpu }, contextTokens: 8192, objective: "throughput" };
    const node = (id) => ({ device: "cpu", flops: 1, threads: 1, memory: [{ id, bytes: 64 * GIB }] });
    expect(["abc", "abcd"].map((ids) => place([...ids].map(node), demand).fits)).toEqual([false, true]);
  });

  it("gives its KV pool the stated share of spare memory", () => {
    const footprint = footprintOf(model, { quant: "int8", kernels: "cpu" }, 8192);
    const range = { start: 10, end: 20 };
    // K and V of 4 heads, each 128 bytes and a scale, in 10 layers.
    expect(rangeKvBytes(footprint, range)).toBe(10_560);
    const bytes = rangeBytes(footprint, range, 8192 + 40_000);
    expect(poolTokensFor(footprint, range, bytes, 8192)).toBe(8192 + 20_000);
    expect(poolTokensFor(footprint, range, bytes, 8192, 0.25)).toBe(8192 + 10_000);
  });

  it("is accepted by every device", () => {
    expect(["cpu", "webgpu", "cuda"].flatMap((kind) => deviceObstacle(model, { kind, index: 0 }) ?? [])).toEqual([]);
  });
});
