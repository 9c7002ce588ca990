// GGUF files on the CPU, against Python's gguf and against transformers on the dequantised weights.

import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, onTestFinished } from "vitest";
import { encodeAs } from "../../bench/ggml-blocks.js";
import { LLAMA3_8B } from "../../bench/synthetic-model.js";
import { Prompts } from "../../gateway/text/prompts.js";
import { textModelOf } from "../../gateway/text/text-model.js";
import { buildUnit, unitFile, unitPath } from "../../node/weights/layer-cache.js";
import { checkpointOf } from "../../shared/checkpoint/checkpoint.js";
import { BLOCK_TYPES } from "../../shared/checkpoint/encodings/ggml-blocks.js";
import { FolderStore } from "../../shared/checkpoint/folder.js";
import { readGgufHeader } from "../../shared/checkpoint/gguf/header.js";
import { decodeFloats } from "../../shared/floats.js";
import { capabilitiesOfModel } from "../../shared/model/capabilities.js";
import { specOf } from "../../shared/model/families/index.js";
import { loadedBytes, sourceBytes } from "../../shared/model/footprint.js";
import { layoutOf } from "../../shared/model/layout.js";
import { modelOf } from "../../shared/model/manifest.js";
import { requantisedIn } from "../../shared/model/requantised.js";
import { storedShape, unitsOf, weightsOf } from "../../shared/model/weights.js";
import { firstPages } from "../../shared/page-ledger.js";
import { sum } from "../../shared/sum.js";
import { checkPictures, checkTexts, edited, errorOf, logitsAfter, referenceIn } from "../support/encoder-suite.js";
import { fixture, maxDifference, open, readJson, referenceOf, scratch, tiny } from "../support/fixtures.js";
import { changedGguf, ggufOf, KEPT, readGguf, writeGguf } from "../support/gguf.js";
import { paritySuite } from "../support/parity-suite.js";
import { loadShards } from "../support/shards.js";

const EXACT = 1e-4;
const CPU = { quant: "auto", kernels: "cpu" };

async function shardsOf(path, options?) {
  const shards = await loadShards(path, options);
  onTestFinished(() => shards.close());
  return shards;
}

async function floatsOf(checkpoint, tensor, rows) {
  const values = [];
  for await (const some of checkpoint.floats(tensor, rows)) for (const value of some) values.push(value + 0);
  return values;
}

it.each(["F16", "BF16", ...BLOCK_TYPES.keys()])("reads %s value for value as Python's gguf does", async (type) => {
  const store = new FolderStore(fixture("gguf"));
  const { tensors } = await readGgufHeader(store, "blocks.gguf");
  const checkpoint = checkpointOf({ tensors: Object.fromEntries(tensors) }, (...range) => store.read(...range));
  expect(tensors.get(type)).toMatchObject({ dtype: type, shape: [3, 512] });
  for (const [from, to] of [
    [0, 3],
    [1, 2],
  ]) {
    const rows = { from, to, columns: 512 };
    const expected = await floatsOf(checkpoint, `${type}.values`, rows);
    expect(new Set(expected).size).toBeGreaterThan(40);
    expect(await floatsOf(checkpoint, type, rows)).toEqual(expected);
  }
});

for (const name of [...KEPT, "gguf_qwen3_moe_offsets"]) paritySuite(name, { quant: "none" }, EXACT, [[1, 3]]);
// What is left is the rounding of activations, and of the KV.
for (const name of KEPT) paritySuite(name, { quant: "auto" }, 0.2, [[1, 3]]);
for (const quant of ["mixed", "int8"]) paritySuite("gguf_llama", { quant }, 0.3, [[2]]);

describe("the file's numbers", () => {
  it.each(KEPT.filter((name) => name !== "gguf_llama"))("are all kept in %s", async (name) => {
    expect(requantisedIn(await open(tiny(name)), CPU)).toBeUndefined();
  });

  it.each([0, 1, 2, "head"])(
    "are what the cache holds of unit %s, with offsets to 1/254 of their largest",
    async (unit) => {
      const model = await open(tiny("gguf_llama"));
      const cache = { model, ...CPU, cacheDir: scratch() };
      await buildUnit(cache, unit, model, () => {});
      const file = readFileSync(unitPath(cache, unit));
      const checkpoint = checkpointOf(model.manifest, model.read);
      const slabs = layoutOf(model, unit, cache).slabs.filter(({ held }) => held);
      expect(slabs.length).toBeGreaterThan(unit === "head" ? 0 : 3);
      for (const { weight, firstRow, rows, block, held, parts } of slabs) {
        const { columns } = weight;
        const all = [];
        for (const source of weight.sources)
          all.push(await floatsOf(checkpoint, source.tensor, { from: 0, to: source.rows, columns }));
        const expected = all.flat().slice(firstRow * columns, (firstRow + rows) * columns);
        const [levels, scales, offsetLevels, offsetScales] = parts.map(({ type, offset, bytes }) => {
          const own = file.subarray(offset, offset + bytes);
          return type === "float32" ? decodeFloats(own, "F32") : own;
        });
        const worst = expected.reduce((worst, value, at) => {
          const level = held.bits === 8 ? levels[at] - 128 : ((levels[at >> 1] >> (4 * (at % 2))) & 15) - 8;
          const row = Math.floor(at / columns);
          const step = offsetScales ? offsetScales[row] / block : 0;
          const offset = step && step * (offsetLevels[32 * row + Math.floor((at % columns) / block)] - 128);
          return Math.max(worst, Math.abs(level * scales[Math.floor(at / block)] + offset - value) - step / 2);
        }, 0);
        expect(worst, weight.name).toBeLessThan(1e-7);
      }
    },
  );

  it("are requantised in experts that have offsets, or when asked, and the user is told", async () => {
    const experts = await open(tiny("gguf_qwen3_moe_offsets"));
    expect(requantisedIn(experts, CPU)).toMatch(
      /^On a CPU, 82% of its weights \(Q4_1, in experts\) are requantised to int8.*--quant int4/,
    );
    expect(requantisedIn(await open(tiny("gguf_llama")), CPU)).toMatch(/1% of its weights \(F16\)/);
    expect(requantisedIn(await open(tiny("gguf_mistral")), { ...CPU, quant: "int4" })).toMatch(
      /Q4_0 weights are requantised to int4/,
    );
    expect(requantisedIn(await open(tiny("llama")), { ...CPU, quant: "int4" })).toBeUndefined();

    const path = await changedGguf(ggufOf("gguf_qwen3_moe_offsets"), { "qwen3moe.expert_used_count": 8 });
    const { prompt } = referenceOf("gguf_qwen3_moe_offsets");
    const logitsAt = async (quant) => (await shardsOf(path, { quant })).logits(prompt, 0, [1, 2, 3]);
    expect(maxDifference(await logitsAt("auto"), await logitsAt("none"))).toBeLessThan(0.2);
  });

  it("take 1.5 times a Q4_K_M file of 8B weights in memory, and under 1.4 times with only the 4-bit ones kept", () => {
    const config = { ...LLAMA3_8B, num_hidden_layers: 32, vocab_size: 128_256 };
    const spec = specOf(config);
    const units = unitsOf(spec, { start: 0, end: spec.layers });
    const entries = units
      .flatMap((unit) => weightsOf(spec, unit))
      .flatMap((weight) =>
        weight.sources.map((source) => {
          const hasMoreBits = /^lm_head|[02468]\.\w+\.(v|down)_proj/.test(source.tensor);
          const dtype = weight.kind === "vector" ? "F32" : hasMoreBits ? "Q6_K" : "Q4_K";
          return [source.tensor, { file: source.tensor, dtype, shape: storedShape(weight, source), offset: 0 }];
        }),
      );
    const model = modelOf({ config, quantisation: "Q4_K_M", tensors: Object.fromEntries(entries) });
    const ratioAt = (storage) => sum(units.map((unit) => loadedBytes(model, unit, storage))) / sourceBytes(model);
    expect(sourceBytes(model) / 1e9).toBeCloseTo(4.91, 2);
    expect(ratioAt(CPU)).toBeLessThan(1.5);
    expect(ratioAt({ ...CPU, quant: "mixed" })).toBeLessThan(1.4);
    expect(ratioAt({ ...CPU, kernels: "gpu" })).toBeLessThan(1.2);
    expect(requantisedIn(model, { ...CPU, quant: "mixed" })).toMatch(/^20% of its weights \(Q6_K\) are requantised/);
  });

  it("go by a name of their own in the cache, and a checkpoint of floats keeps its int8 files", async () => {
    const fileOf = async (name, quant) => unitFile({ model: await open(tiny(name)), ...CPU, quant }, 0);
    expect(await fileOf("gguf_llama", "auto")).toBe("layer-0.auto.cpu2");
    expect(await fileOf("gguf_llama", "int8")).toBe("layer-0.int8.cpu1");
    expect(await fileOf("llama", "auto")).toBe("layer-0.int8.cpu1");
  });

  it("are refused by name when a scale is not finite", async () => {
    const spoil = (tensor) =>
      tensor.name === "blk.1.ffn_up.weight"
        ? { ...tensor, bytes: Buffer.concat([Buffer.of(0, 0x7c), tensor.bytes.subarray(2)]) }
        : tensor;
    const path = await changedGguf(ggufOf("gguf_mistral"), {}, spoil);
    await expect(loadShards(path, { quant: "auto" })).rejects.toThrow(
      /layers.1.mlp.up_proj.weight" in model.gguf holds values that are not finite/,
    );
  });
});

it.each(["gguf_qwen3", "gguf_gemma3"])("writes %s's chats with the file's template", async (name) => {
  const prompts = new Prompts(textModelOf(await open(tiny(name)), 512));
  for (const { messages, ids } of referenceOf(name).chats) {
    expect((await prompts.chat({ messages }, 1)).ids).toEqual(ids);
  }
});

it("scales rope as llama.cpp does, by an older key and whatever yarn_attn_factor says", async () => {
  const ropeOf = async (name, keys) => (await open(await changedGguf(ggufOf(name), keys))).spec.blocks[0].mixer.rope;
  expect((await ropeOf("gguf_mistral", { "llama.rope.scale_linear": 4 })).frequencies[0]).toBe(0.25);
  const { amplitude } = await ropeOf("gguf_qwen2", { "qwen2.rope.scaling.yarn_attn_factor": 0.878 });
  expect(amplitude).toBeCloseTo(1 + 0.1 * Math.log(4));
});

describe("a projector beside the model", () => {
  const original = (name) => fixture("vision", name);

  it.each(["idefics3", "gemma3", "llava"])(
    "gives %s transformers' features and its processor's settings",
    async (name) => {
      const shards = await shardsOf(fixture("gguf", name), { cuts: [1] });
      await checkPictures(shards, original(name), EXACT);
      const { side, fit, filter, mean } = (await open(original(name))).spec.tower.preparation;
      expect(shards.spec.tower.preparation).toMatchObject({ side, fit, filter, mean: mean.map(Math.fround) });
    },
  );

  it("gives Gemma 3 the logits of its safetensors, as llama.cpp and as Ollama convert it", async () => {
    const { text_config } = readJson(join(original("gemma3"), "config.json"));
    const folder = edited(original("gemma3"), {
      "config.json": { text_config: { ...text_config, query_pre_attn_scalar: 16 } },
    });
    const [chat] = referenceIn(folder).chats;
    const logitsOf = async (path) =>
      (await logitsAfter(await shardsOf(path, { contextTokens: 256 }), folder, chat, 16)).subarray(0, 500);
    const expected = await logitsOf(folder);
    expect(maxDifference(await logitsOf(fixture("gguf", "gemma3")), expected)).toBeLessThan(EXACT);

    const text = await readGguf(fixture("gguf/gemma3/tiny-BF16.gguf"));
    const tower = await readGguf(fixture("gguf/gemma3/mmproj-tiny-BF16.gguf"));
    const renamed = {
      _embd: "_embedding",
      ".ln": ".layer_norm",
      post_ln: "post_layernorm",
      attn_out: "attn_output",
      ffn_up: "mlp.fc1",
      ffn_down: "mlp.fc2",
      "mm.": "mm.mm_",
    };
    const ollamaName = (name) => Object.entries(renamed).reduce((name, [from, to]) => name.replace(from, to), name);
    const visionKeys = Object.entries(tower.metadata).filter(([key]) =>
      /^clip\.vision\.(?!image_(mean|std))/.test(key),
    );
    const unstated = ["rope.scaling.type", "rope.scaling.factor", "rope.freq_base", "rope.freq_base_swa"];
    const path = writeGguf({
      metadata: {
        ...text.metadata,
        ...Object.fromEntries(unstated.map((key) => [`gemma3.${key}`, undefined])),
        ...Object.fromEntries(visionKeys.map(([key, value]) => [key.replace("clip", "gemma3"), value])),
        "tokenizer.chat_template": undefined,
        "tokenizer.ggml.add_space_prefix": undefined,
        "tokenizer.ggml.token_type": text.metadata["tokenizer.ggml.token_type"].map((type, id) =>
          id >= 500 ? 1 : type,
        ),
      },
      tensors: [...text.tensors, ...tower.tensors.map((tensor) => ({ ...tensor, name: ollamaName(tensor.name) }))],
    });
    expect(maxDifference(await logitsOf(path), expected)).toBeLessThan(EXACT);

    const messages = ["system", "user", "assistant", "user"].map((role) => ({ role, content: `From the ${role}.` }));
    const idsOf = async (path) => (await new Prompts(textModelOf(await open(path), 512)).chat({ messages }, 1)).ids;
    expect(await idsOf(path)).toEqual(await idsOf(folder));
    const { tokenizer } = textModelOf(await open(path), 512);
    expect(await tokenizer.encode("<start_of_image><image_soft_token><end_of_image>", false)).toEqual([500, 502, 501]);
  });

  it("gives LLaVA transformers' logits, though the file has no token for a picture", async () => {
    const shards = await shardsOf(fixture("gguf", "llava"), { contextTokens: 256 });
    const exact = await shardsOf(original("llava"), { contextTokens: 256 });
    const [chat] = referenceIn(original("llava")).chats;
    expect(shards.spec.tower.placeholders.token).toBe(0);
    const logits = await logitsAfter(
      shards,
      original("llava"),
      { ...chat, ids: chat.ids.map((id) => (id === 500 ? 0 : id)) },
      16,
    );
    expect(
      maxDifference(logits, (await logitsAfter(exact, original("llava"), chat, 16)).subarray(0, 500)),
    ).toBeLessThan(EXACT);
  });

  it("is passed over, with the reason, when it is for another model", async () => {
    const folder = scratch();
    cpSync(fixture("gguf/gemma3/mmproj-tiny-BF16.gguf"), join(folder, "mmproj-F16.gguf"));
    cpSync(ggufOf("gguf_qwen3"), join(folder, "qwen.gguf"));
    const said = [];
    const model = await open(folder, {}, scratch(), (line) => said.push(line));
    expect(capabilitiesOfModel(model.spec)).toEqual(["completion"]);
    expect(Object.keys(model.manifest.files)).toEqual(["qwen.gguf", "tokenizer.json"]);
    expect(said).toEqual([expect.stringMatching(/mmproj-F16.gguf is not used.*for another kind of model/)]);
  });
});

describe("a model that embeds", () => {
  it("is a BERT that pools as its header says", async () => {
    const { pooling } = referenceIn(fixture("encoders", "bert_embed"));
    for (const [type, mode] of [
      [1, "mean"],
      [2, "cls"],
    ]) {
      const path = await changedGguf(fixture("gguf", "bert_embed.gguf"), { "bert.pooling_type": type });
      const shards = await shardsOf(path, { quant: "auto" });
      expect(shards.spec.purpose).toMatchObject({ task: "embedding", normalised: true });
      await checkTexts(shards, pooling.find(({ name }) => name === mode).cases, 0.002);
    }
  });

  it("keeps a quantised file's numbers, where one of floats stays in floats", async () => {
    const quantise = (tensor) =>
      tensor.dtype === "F16"
        ? { ...tensor, dtype: "Q8_0", bytes: encodeAs("Q8_0", decodeFloats(tensor.bytes, "F16")) }
        : tensor;
    const path = await changedGguf(fixture("gguf", "bert_embed.gguf"), { "bert.pooling_type": 1 }, quantise);
    expect(unitFile({ model: await open(path), ...CPU }, 0)).toBe("layer-0.auto.cpu2");
    const { pooling } = referenceIn(fixture("encoders", "bert_embed"));
    await checkTexts(await shardsOf(path, { quant: "auto" }), pooling.find(({ name }) => name === "mean").cases, 0.05);
  });

  it("is a decoder that pools its last token", async () => {
    const shards = await shardsOf(fixture("gguf", "qwen3_embed.gguf"), { quant: "auto" });
    for (const { ids, values } of referenceIn(fixture("encoders", "qwen3_embed")).cases) {
      const [result] = await shards.step([
        { position: 0, tokens: ids, pages: firstPages(ids.length, 16), pooled: true },
      ]);
      expect(errorOf(decodeFloats(result.values, "F32"), values)).toBeLessThan(0.005);
    }
  });
});
