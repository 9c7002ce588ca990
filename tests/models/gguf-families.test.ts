// The families with experts, latent attention or recurrent layers, from the files that llama.cpp's converter makes.
import { cpSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, onTestFinished } from "vitest";
import { checkpointOf } from "../../shared/checkpoint/checkpoint.js";
import { deepseek2 } from "../../shared/checkpoint/gguf/architectures/deepseek2.js";
import { bytesOf } from "../../shared/floats.js";
import { capabilitiesOfModel } from "../../shared/model/capabilities.js";
import { requantisedIn } from "../../shared/model/requantised.js";
import { fixture, logitsOf, maxDifference, open, referenceOf, scratch, tiny } from "../support/fixtures.js";
import { changedGguf, ggufOf, NEWER_GGUFS, readGguf, writeGguf } from "../support/gguf.js";
import { checkOwnShapes } from "../support/own-shape.js";
import { paritySuite } from "../support/parity-suite.js";
import { PUBLISHED } from "../support/published.js";
import { loadShards } from "../support/shards.js";

const EXACT = 1e-4;
const CPU = { quant: "auto", kernels: "cpu" };

async function errorOf(path, name, quant = "none") {
  const shards = await loadShards(path, { quant });
  onTestFinished(() => shards.close());
  return maxDifference(await shards.logits(referenceOf(name).prompt, 0, [1, 2, 3]), logitsOf(name).at(-1));
}

const without = (prefix, ...keys) => Object.fromEntries(keys.map((key) => [`${prefix}.${key}`, undefined]));

/** A tiny model's file, with `attn_kv_b` in place of `attn_k_b` and `attn_v_b`. */
async function withWholeExpansion(name) {
  const { manifest, read, spec } = await open(tiny(name));
  const { metadata, tensors } = await readGguf(ggufOf(name));
  const whole = [];
  for (const [layer, { mixer }] of spec.blocks.entries()) {
    const pieces = [];
    for (const module of mixer.expansionModules) {
      const tensor = `layers.${layer}.${module}.weight`;
      const [to, columns] = manifest.tensors[tensor].shape;
      for await (const values of checkpointOf(manifest, read).floats(tensor, { from: 0, to, columns })) {
        pieces.push(bytesOf(values.slice()));
      }
    }
    whole.push({
      name: `blk.${layer}.attn_kv_b.weight`,
      dtype: "F32",
      shape: [224, 32],
      bytes: Buffer.concat(pieces),
    });
  }
  return { metadata, tensors: [...tensors.filter(({ name }) => !/attn_[kv]_b/.test(name)), ...whole] };
}

for (const name of NEWER_GGUFS) paritySuite(name, { quant: "none" }, EXACT, [[1, 3]]);

it.each(NEWER_GGUFS)("keeps %s's numbers, and is near transformers' logits with them", async (name) => {
  expect(requantisedIn(await open(tiny(name)), CPU)).toBeUndefined();
  expect(await errorOf(tiny(name), name, "auto")).toBeLessThan(0.2);
});

it.each([
  ["gguf_gpt_oss", "layers.0.mlp.experts.3.up_proj.weight", "MXFP4"],
  ["gguf_gemma4_moe", "layers.0.experts.4.up_proj.weight", "Q4_1"],
  ["gguf_deepseek_v3", "layers.0.self_attn.k_b_proj.3.weight", "Q8_0"],
])("%s has %s as %s", async (name, tensor, dtype) => {
  expect((await open(tiny(name))).manifest.tensors[tensor].dtype).toBe(dtype);
});

describe("other converters' files", () => {
  it("have DeepSeek's expansion whole", async () => {
    const name = "gguf_deepseek_v3";
    const { metadata, tensors } = await withWholeExpansion(name);
    const path = writeGguf({
      metadata: {
        ...metadata,
        ...without("deepseek2.attention", "key_length_mla", "value_length_mla"),
        "deepseek2.attention.head_count_kv": 4,
        "deepseek2.attention.key_length": 48,
        "deepseek2.attention.value_length": 24,
      },
      tensors,
    });
    expect(await errorOf(path, name)).toBeLessThan(EXACT);
  });

  it("leave out DeepSeek-V3's groups of experts, which Kimi K2 does not have", async () => {
    const { metadata, tensors } = await readGguf(ggufOf("gguf_deepseek_v3"));
    const unstated = without("deepseek2", "expert_group_count", "expert_group_used_count");
    function configWith(experts) {
      const sizes = { "deepseek2.block_count": 61, "deepseek2.expert_count": experts };
      const named = new Map(tensors.map((tensor) => [tensor.name, tensor]));
      return deepseek2(
        { metadata: { ...metadata, ...unstated, ...sizes }, tensors: named, ropeFactors: {} },
        "deepseek2",
      );
    }
    expect(configWith(256)).toMatchObject({ n_group: 8, topk_group: 4 });
    expect(configWith(384)).toMatchObject({ n_group: 1, topk_group: 1 });
  });

  it.each(["moonshotai/Kimi-K2-Instruct", "moonshotai/Kimi-K2.5", "deepseek-ai/DeepSeek-R1"])(
    "leave out YaRN's beta_fast, which is then %s's own",
    async (name) => {
      const { config } = PUBLISHED.find((published) => published.name === name);
      const { num_hidden_layers, n_routed_experts, rope_scaling } = config.text_config ?? config;
      const { metadata, tensors } = await readGguf(ggufOf("gguf_deepseek_v3"));
      function betaFastWith(stated) {
        const keys = {
          "deepseek2.block_count": num_hidden_layers,
          "deepseek2.expert_count": n_routed_experts,
          "deepseek2.rope.scaling.factor": rope_scaling.factor,
          "deepseek2.rope.scaling.yarn_beta_fast": stated,
        };
        const named = new Map(tensors.map((tensor) => [tensor.name, tensor]));
        const model = { metadata: { ...metadata, ...keys }, tensors: named, ropeFactors: {} };
        return deepseek2(model, "deepseek2").rope_scaling.beta_fast ?? 32;
      }
      expect([betaFastWith(undefined), betaFastWith(8)]).toEqual([rope_scaling.beta_fast, 8]);
    },
  );

  it("have a tensor for each of Mixtral's experts", async () => {
    function unstack(tensor) {
      if (!tensor.name.includes("_exps")) return tensor;
      const [count, ...shape] = tensor.shape;
      const each = tensor.bytes.length / count;
      return Array.from({ length: count }, (_, expert) => ({
        ...tensor,
        name: tensor.name.replace("_exps", `.${expert}`),
        shape,
        bytes: tensor.bytes.subarray(expert * each, (expert + 1) * each),
      }));
    }
    expect(await errorOf(await changedGguf(ggufOf("gguf_mixtral"), {}, unstack), "gguf_mixtral")).toBeLessThan(EXACT);
  });

  it("have Ollama's names for gpt-oss", async () => {
    const { metadata, tensors } = await readGguf(ggufOf("gguf_gpt_oss"));
    const unstated = without("gpt-oss", "rope.scaling.type", "expert_feed_forward_length");
    const keys = Object.entries({ ...metadata, ...unstated }).map(([key, is]) => [
      key.replace("gpt-oss", "gptoss"),
      is,
    ]);
    const ollamaName = (name) =>
      name.replace("attn_output", "attn_out").replace("sinks.weight", "sinks").replace("post_attention", "ffn");
    const path = writeGguf({
      metadata: { ...Object.fromEntries(keys), "general.architecture": "gptoss", "tokenizer.ggml.pre": "default" },
      tensors: tensors.map((tensor) => ({ ...tensor, name: ollamaName(tensor.name) })),
    });
    expect(await errorOf(path, "gguf_gpt_oss")).toBeLessThan(EXACT);
    expect((await open(path)).texts["tokenizer.json"]).toContain("{Lu}");
  });

  it.each([
    [
      "gguf_qwen3_5_moe",
      {
        ...without("qwen35moe", "full_attention_interval"),
        "qwen35moe.attention.recurrent_layers": [true, false, true, false],
      },
    ],
    ["gguf_granite", { "granite.attention.head_count_kv": [2, 2, 2, 2] }],
    ["gguf_deepseek_v3", without("deepseek2", "expert_gating_func")],
  ])("give %s the same blocks with %j", async (name, keys) => {
    expect((await open(await changedGguf(ggufOf(name), keys))).spec.blocks).toEqual(
      (await open(tiny(name))).spec.blocks,
    );
  });
});

describe("Ollama's own conversion", () => {
  const UNUSED_TOWER = expect.stringMatching(/towers .* are not used, so the model takes only text/);
  const stubs = (...names) => names.map((name) => ({ name, dtype: "F32", shape: [8], bytes: Buffer.alloc(32) }));
  const renamed = (tensors, from, to) => tensors.map((tensor) => ({ ...tensor, name: tensor.name.replace(from, to) }));

  async function noticesOf(path) {
    const said = [];
    await open(path, {}, scratch(), (line) => said.push(line));
    return said;
  }

  async function qwen(name, keys = {}) {
    const { metadata, tensors } = await readGguf(ggufOf(name));
    const prefix = metadata["general.architecture"];
    const { blocks } = (await open(tiny(name))).spec;
    const kvHeads = metadata[`${prefix}.attention.head_count_kv`];
    const own = {
      "attention.head_count_kv": blocks.map(({ mixer }) => (mixer.kind === "delta" ? 0 : kvHeads)),
      "ssm.v_head_reordered": true,
      full_attention_interval: undefined,
      feed_forward_length: metadata[`${prefix}.feed_forward_length`] ?? 0,
      block_count: blocks.length,
      nextn_predict_layers: undefined,
      ...keys,
    };
    const text = tensors.filter(({ name }) => !name.startsWith(`blk.${blocks.length}.`));
    return writeGguf({
      metadata: {
        ...metadata,
        ...Object.fromEntries(Object.entries(own).map(([key, is]) => [`${prefix}.${key}`, is])),
      },
      tensors: [...renamed(text, "ssm_dt.bias", "ssm_dt"), ...stubs("v.pos_embed.weight", "mtp.fc.weight")],
    });
  }

  async function gemma4(name, ...more) {
    const { metadata, tensors } = await readGguf(ggufOf(name));
    const tokenizer = {
      "tokenizer.ggml.model": "llama",
      "tokenizer.ggml.pre": "gemma4",
      "tokenizer.ggml.scores": metadata["tokenizer.ggml.tokens"].map((_, id) => id),
      // Its bytes are plain tokens.
      "tokenizer.ggml.token_type": metadata["tokenizer.ggml.token_type"].map((type) => (type === 6 ? 1 : type)),
      "tokenizer.ggml.add_bos_token": false,
      "tokenizer.ggml.add_space_prefix": undefined,
    };
    const text = renamed(tensors, "ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale");
    return writeGguf({ metadata: { ...metadata, ...tokenizer }, tensors: [...text, ...stubs(...more)] });
  }

  it.each(["gguf_qwen3_5", "gguf_qwen3_5_moe"])("of %s gives transformers' logits, without its tower", async (name) => {
    const path = await qwen(name);
    expect(await errorOf(path, name)).toBeLessThan(EXACT);
    expect(await noticesOf(path)).toEqual([UNUSED_TOWER]);
  });

  it.each(["gguf_gemma4_moe", "gguf_gemma4_e"])(
    "of %s gives transformers' logits, without its towers",
    async (name) => {
      const path = await gemma4(name, "a.blk.0.ln1.weight", "v.patch_embd.weight", "mm.input_projection.weight");
      expect(await errorOf(path, name)).toBeLessThan(EXACT);
      expect(await noticesOf(path)).toEqual([UNUSED_TOWER]);
    },
  );

  it("of Gemma 4 has the model's tokenizer, and no notice if it has no tower", async () => {
    const path = await gemma4("gguf_gemma4");
    expect((await open(path)).texts["tokenizer.json"]).toBe((await open(tiny("gguf_gemma4"))).texts["tokenizer.json"]);
    expect(await noticesOf(path)).toEqual([]);
  });

  it.each(["split", "whole"])("of GLM-4.7-Flash gives transformers' logits, with its expansion %s", async (form) => {
    const name = "gguf_glm4_moe_lite";
    const { metadata, tensors } = form === "split" ? await readGguf(ggufOf(name)) : await withWholeExpansion(name);
    const own = {
      ...metadata,
      ...without("deepseek2", "expert_group_count", "expert_group_used_count"),
      "general.architecture": "glm4moelite",
      "deepseek2.attention.head_count_kv": 4,
      "deepseek2.attention.key_length": 48,
      "deepseek2.attention.value_length": 24,
      "deepseek2.attention.key_length_mla": 48,
      "deepseek2.attention.value_length_mla": 32,
    };
    const keys = Object.entries(own).map(([key, is]) => [key.replace("deepseek2", "glm4moelite"), is]);
    expect(await errorOf(writeGguf({ metadata: Object.fromEntries(keys), tensors }), name)).toBeLessThan(EXACT);
  });

  it.each([
    ["ssm.v_head_reordered", false],
    ["norm_top_k_prob", false],
    ["attention.head_count_kv", [0, 2, 0, 1]],
  ])("of Qwen3.5 is refused by name when %s is %j", async (key, value) => {
    await expect(open(await qwen("gguf_qwen3_5_moe", { [key]: value }))).rejects.toThrow(key);
  });

  it("is refused as such when its layout is not known", async () => {
    await expect(open(await gemma4("gguf_gemma4", "blk.0.layer_scalar"))).rejects.toThrow(
      /Ollama's own conversion, in a layout that is not supported .*"blk.0.layer_scalar".*use the model's safetensors/,
    );
  });
});

it.each([
  ["gguf_deepseek_v3", "deepseek2.expert_gating_func", 1],
  ["gguf_deepseek_v3", "deepseek2.attention.temperature_scale", 0.1],
  ["gguf_glm4_moe", "glm4moe.expert_gating_func", 1],
  ["gguf_minimax_m2", "minimax-m2.expert_gating_func", 1],
  ["gguf_gpt_oss", "gpt-oss.attention.sliding_window_pattern", 4],
  ["gguf_gpt_oss", "gpt-oss.rope.freq_base_swa", 100],
  ["gguf_granite", "granite.rope.scaling.finetuned", false],
  ["gguf_granite", "granite.expert_count", 4],
  ["gguf_granite", "granite.attention.head_count_kv", [2, 1, 2, 2]],
  ["gguf_gemma4", "gemma4.rope.dimension_count_swa", 8],
  ["gguf_gemma4", "gemma4.rope.scaling.type", "linear"],
  ["gguf_gemma4", "gemma4.attention.sliding_window_pattern", [true, false, true, true]],
  ["gguf_gemma4_e", "gemma4.feed_forward_length", [64, 128, 128, 128]],
])("refuses %s by name when %s is %j", async (name, key, value) => {
  const path = await changedGguf(ggufOf(name), { [key]: value });
  await expect(open(path)).rejects.toThrow(key.slice(key.indexOf(".") + 1));
});

it("refuses DeepSeek-V2's softmax scores, which its files leave unsaid", async () => {
  const keys = without("deepseek2", "expert_gating_func");
  const path = await changedGguf(ggufOf("gguf_deepseek_v3"), keys, (tensor) =>
    tensor.name.includes("exp_probs_b") ? [] : tensor,
  );
  await expect(open(path)).rejects.toThrow(/expert_gating_func.*only sigmoid/);
});

it.each([
  ["gguf_gemma4", "rope_freqs.weight", /"rope_freqs.weight" must hold 16 factors/],
  ["gguf_qwen3_5", "blk.0.ssm_a", /A_log" in model.gguf holds values that are not finite/],
])("refuses %s when %s has values that no converter writes", async (name, spoilt, message) => {
  const twos = (tensor) => bytesOf(new Float32Array(tensor.shape[0]).fill(2));
  const path = await changedGguf(ggufOf(name), {}, (tensor) =>
    tensor.name === spoilt ? { ...tensor, bytes: twos(tensor) } : tensor,
  );
  await expect(loadShards(path)).rejects.toThrow(message);
});

it("scores Qwen3.5's reply to two pictures as transformers does, with its projector", () =>
  checkOwnShapes({}, 2e-4, fixture("gguf/qwen3_5")));

it.each([
  ["gguf_qwen3_5", "clip.projector_type", "qwen2.5vl_merger"],
  ["gguf_gemma4", "clip.vision.projector_type", "gemma4v"],
])("serves %s's text, and says why its projector is passed over", async (name, key, type) => {
  const folder = scratch();
  cpSync(ggufOf(name), join(folder, "model.gguf"));
  writeGguf(
    { metadata: { "general.architecture": "clip", [key]: type }, tensors: [] },
    join(folder, "mmproj-F16.gguf"),
  );
  const said = [];
  const model = await open(folder, {}, scratch(), (line) => said.push(line));
  expect(capabilitiesOfModel(model.spec)).toEqual(["completion"]);
  expect(said).toEqual([expect.stringContaining(`its type "${type}" is not supported`)]);
});
