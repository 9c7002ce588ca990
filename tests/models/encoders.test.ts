// Encoders and towers on the CPU, against transformers and sentence-transformers.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { unitFile } from "../../node/weights/layer-cache.js";
import { decodeFloats } from "../../shared/floats.js";
import { capabilitiesOfModel } from "../../shared/model/capabilities.js";
import { deviceObstacle } from "../../shared/model/device-support.js";
import { footprintOf } from "../../shared/model/footprint.js";
import { modelOf } from "../../shared/model/manifest.js";
import { towerUnitsOf } from "../../shared/model/weights.js";
import { firstPages } from "../../shared/page-ledger.js";
import {
  checkPictures,
  checkTexts,
  ENCODERS,
  edited,
  encodeTexts,
  errorOf,
  gemmaWithWindow,
  logitsAfter,
  referenceIn,
} from "../support/encoder-suite.js";
import { fixture, open, readJson, scratch } from "../support/fixtures.js";
import { SEEING } from "../support/pictures.js";
import { loadShards } from "../support/shards.js";

const EXACT = 1e-4;
const SPLITS = [[[]], [[1, 2]]];

describe.each(ENCODERS)("%s", (name) => {
  const folder = fixture("encoders", name);
  const { cases } = referenceIn(folder);

  // The default, int8, leaves an encoder in floats.
  it.each(SPLITS)("equals transformers when cut at %j", async (cuts) => {
    const shards = await loadShards(folder, { cuts, quant: cuts.length > 0 ? "none" : "int8" });
    await checkTexts(shards, cases, EXACT);
    await shards.close();
  });

  it("stays close at 8 bits, which int4 gives it, and gives an input the same output in any batch", async () => {
    const shards = await loadShards(folder, { quant: "int4" });
    const together = await encodeTexts(shards, cases);
    const expected = cases.flatMap(({ values }) => values);
    const error = errorOf(
      together.flatMap((values) => [...values]),
      expected,
    );
    expect(error).toBeGreaterThan(EXACT);
    expect(error).toBeLessThan(0.15);
    for (const [index, each] of cases.entries()) {
      expect(errorOf((await encodeTexts(shards, [each]))[0], together[index])).toBeLessThan(1e-5);
    }
    await shards.close();
  });
});

describe("sentence-transformers' modules", () => {
  const folder = fixture("encoders", "bert_embed");
  const modules = readJson(join(folder, "modules.json"));

  it.each(referenceIn(folder).pooling.filter(({ promptName }) => !promptName))("pools by $name", async (pooling) => {
    const copy = edited(folder, { "modules.json": modules.slice(0, 2) });
    writeFileSync(join(copy, "1_Pooling/config.json"), JSON.stringify(pooling.config));
    const shards = await loadShards(copy);
    await checkTexts(shards, pooling.cases, EXACT);
    await shards.close();
  });

  it.each(SPLITS)("pools a decoder's last token, read in two chunks, when cut at %j", async (cuts) => {
    const decoder = fixture("encoders", "qwen3_embed");
    const shards = await loadShards(decoder, { cuts, quant: cuts.length > 0 ? "none" : "int8" });
    for (const { ids, values } of referenceIn(decoder).cases) {
      const pages = firstPages(ids.length, 16);
      await shards.step([{ position: 0, tokens: ids.slice(0, 1), pages }]);
      const [result] = await shards.step([{ position: 1, tokens: ids.slice(1), pages, pooled: true }]);
      expect(errorOf(decodeFloats(result.values, "F32"), values)).toBeLessThan(cuts.length > 0 ? EXACT : 0.005);
    }
    await shards.close();
  });

  it("does not read what an earlier release cached for the same decoder as a generator", async () => {
    const embedder = await open(fixture("encoders", "qwen3_embed"));
    const config = { ...embedder.manifest.config, tie_word_embeddings: true };
    const generator = modelOf({ ...embedder.manifest, config, companions: undefined });
    const filesOf = (model) => [0, "head"].map((unit) => unitFile({ model, quant: "int8", kernels: "cpu" }, unit));
    expect(filesOf(generator)).toEqual(["layer-0.int8.cpu1", "head.int8.cpu1"]);
    expect(filesOf(embedder)).toEqual(["layer-0.none.cpu1", "readout.int8.cpu1"]);
  });

  it("takes the mean of a bare encoder, and the length that the modules state", async () => {
    const bare = await open(edited(folder, { "modules.json": null }));
    expect(bare.spec).toMatchObject({ maxPositions: 128, purpose: { dimensions: 64, normalised: false } });
    expect(bare.spec.output.gathering).toEqual({ kind: "pool", modes: ["mean"] });
    expect((await open(folder)).spec).toMatchObject({ maxPositions: 96, purpose: { normalised: true } });
  });

  it.each([
    [{ "modules.json": [...modules, { path: "4_LSTM", type: "models.LSTM" }] }, /lists .*only Transformer, Pooling/],
    [{ "modules.json": [modules[0], { ...modules[1], path: "../x" }] }, /not a plain folder name/],
    [{ "1_Pooling/config.json": null }, /1_Pooling\/config.json, which modules.json calls for, is missing/],
    [{ "2_Dense/model.safetensors": null }, /2_Dense\/model.safetensors, which modules.json calls for, is missing/],
    [{ "2_Dense/config.json": { activation_function: "torch.nn.Mish" } }, /activation "Mish"/],
    [{ "config.json": { position_embedding_type: "relative_key" } }, /only absolute positions/],
    [{ "modules.json": null, "config.json": { architectures: ["BertForMultipleChoice"] } }, /BertForMultipleChoice/],
  ])("refuses %j", async (changes, message) => {
    await expect(open(edited(folder, changes))).rejects.toThrow(message);
  });
});

it("takes an embedder's length from its tokenizer, where sentence-transformers 6 leaves it", async () => {
  const changes = {
    "sentence_bert_config.json": { max_seq_length: null },
    "tokenizer_config.json": { model_max_length: 32 },
    "config_sentence_transformers.json": { truncate_dim: 8 },
  };
  const { spec } = await open(edited(fixture("encoders", "bert_embed"), changes));
  expect([spec.maxPositions, spec.purpose.defaultDimensions]).toEqual([32, 8]);
});

it.each([{ is_causal: false }, { use_bidirectional_attention: true }, { auto_map: { AutoModel: "own.Model" } }])(
  "refuses a decoder that embeds with %j, which it would read the wrong way",
  async (config) => {
    const folder = edited(fixture("encoders", "qwen3_embed"), { "config.json": config });
    await expect(open(folder)).rejects.toThrow(/bidirectional attention is not|code of its own/);
  },
);

it("serves a Gemma 3 whose tower's tensors were dropped for text alone", async () => {
  const { manifest } = await open(fixture("vision", "gemma3"));
  const tensors = Object.entries(manifest.tensors).filter(([name]) => !name.startsWith("vision_tower"));
  expect(capabilitiesOfModel(modelOf({ ...manifest, tensors: Object.fromEntries(tensors) }).spec)).toEqual([
    "completion",
  ]);
});

it.each([
  ["encoders/bert_embed", ["embedding"]],
  ["encoders/qwen3_embed", ["embedding"]],
  ["encoders/bert_rerank", ["rerank", "text-classification"]],
  ["encoders/xlmr_classify", ["text-classification"]],
  ["encoders/distilbert_qa", ["question-answering"]],
  ["encoders/roberta_mask", ["fill-mask"]],
  ["vision/clip", ["zero-shot-image-classification"]],
  ["vision/gemma3", ["completion", "vision"]],
  ["models/gemma3", ["completion"]],
])("finds that %s can do %j", async (folder, capabilities) => {
  expect(capabilitiesOfModel((await open(fixture(folder))).spec)).toEqual(capabilities);
});

describe.each(["clip", "siglip"])("%s", (name) => {
  const folder = fixture("vision", name);
  const { texts, logit_scale, logit_bias } = referenceIn(folder);

  it.each(SPLITS)("equals transformers on texts and pictures when cut at %j", async (cuts) => {
    const shards = await loadShards(folder, { cuts });
    const [first] = await checkTexts(shards, texts, EXACT);
    const scalars = [logit_scale, logit_bias ?? []].flat();
    expect(errorOf(first.subarray(-scalars.length), scalars)).toBeLessThan(EXACT);
    await checkPictures(shards, folder, EXACT);
    await shards.close();
  });
});

describe.each(SEEING)("%s", (name) => {
  const folder = fixture("vision", name);

  it.each(SPLITS)("equals transformers on features and logits when cut at %j", async (cuts) => {
    const shards = await loadShards(folder, { cuts, contextTokens: 512 });
    await checkPictures(shards, folder, EXACT);
    for (const chat of referenceIn(folder).chats) {
      expect(errorOf(await logitsAfter(shards, folder, chat, 16, cuts.length > 0), chat.logits)).toBeLessThan(EXACT);
    }
    await shards.close();
  });

  it("stays close at int4, where the tower keeps 8 bits", async () => {
    const shards = await loadShards(folder, { quant: "int4" });
    await checkPictures(shards, folder, 0.1);
    await shards.close();
  });

  it("gives each layer a share of the tower, and none when it is served for text alone", async () => {
    const model = await open(folder);
    const shares = [0, 1, 2].map((start) => towerUnitsOf(model.spec, { start, end: start + 1 }));
    expect(shares.flat()).toEqual(towerUnitsOf(model.spec, { start: 0, end: 3 }));
    expect([shares[0][0], shares[1].length > 0, shares[2].at(-1)]).toEqual(["tower-input", true, "tower-output"]);
    const bytesOf = (each) => footprintOf(each, { quant: "int8", kernels: "cpu" }, 64).blocks[1].bytes;
    expect(bytesOf(modelOf({ ...model.manifest, textOnly: true }))).toBeLessThan(bytesOf(model));
  });
});

it("names a folder's cache as it did before the image processor's files were read", async () => {
  const folder = edited(fixture("vision", "gemma3"), {});
  const cacheDir = scratch();
  const { manifest } = await open(folder, {}, cacheDir);
  const path = join(folder, "preprocessor_config.json");
  writeFileSync(path, `${readFileSync(path)}\n`);
  expect((await open(folder, {}, cacheDir)).manifest.fingerprint).toBe(manifest.fingerprint);
});

it("looks back no further than Gemma's window from inside a picture, and ahead to the picture's end", async () => {
  const { window, chat, logits } = readJson(fixture("vision", "gemma3", "narrow-window.json"));
  const folder = gemmaWithWindow(window);
  const shards = await loadShards(folder, { contextTokens: 512 });
  expect(errorOf(await logitsAfter(shards, folder, referenceIn(folder).chats[chat], 16), logits)).toBeLessThan(EXACT);
  await shards.close();
});

it("keeps a model off a GPU that cannot attend as its pictures or its encoder need", async () => {
  const [gemma, bert] = await Promise.all([open(fixture("vision", "gemma3")), open(fixture("encoders", "bert_embed"))]);
  const textOnly = modelOf({ ...gemma.manifest, textOnly: true });
  for (const device of [
    { kind: "webgpu", maxChunkTokens: 8 },
    { kind: "cuda", lacksExperts: true },
  ]) {
    expect(deviceObstacle(gemma, device)).toMatch(/--no-pictures/);
    expect(deviceObstacle(textOnly, device)).toBeUndefined();
  }
  expect(deviceObstacle(bert, { kind: "cuda", lacksExperts: true })).toMatch(/compute capability 8.0/);
  expect(deviceObstacle(bert, { kind: "webgpu", maxChunkTokens: 8 })).toBeUndefined();
});
