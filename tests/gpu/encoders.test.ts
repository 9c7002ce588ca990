// Encoders, towers and pictures in prompts on a GPU, against transformers.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { CPU, DEVICES } from "../../shared/devices.js";
import { decodeFloats } from "../../shared/floats.js";
import { firstPages } from "../../shared/page-ledger.js";
import {
  checkPictures,
  checkTexts,
  ENCODERS,
  edited,
  errorOf,
  gemmaWithWindow,
  logitsAfter,
  referenceIn,
} from "../support/encoder-suite.js";
import { FULL, fixture, readJson, seeded } from "../support/fixtures.js";
import { needsGpu } from "../support/gpu.js";
import { checkOwnShapes } from "../support/own-shape.js";
import { SEEING } from "../support/pictures.js";
import { loadShards } from "../support/shards.js";

const device = await needsGpu();
const { pageTokens } = DEVICES[device.kind];
/** Products are in float16. */
const CLOSE = 0.02;

it.each(FULL ? ENCODERS : ["bert_embed", "distilbert_classify", "roberta_mask"])("runs %s", async (name) => {
  const folder = fixture("encoders", name);
  const shards = await loadShards(folder, { device, cuts: name === "bert_embed" ? [1] : [] });
  // The reranker gives one logit of about ±1, and for one case it is nearer zero than float16 can resolve.
  await checkTexts(shards, referenceIn(folder).cases, CLOSE, name === "bert_rerank" ? 1 : 0);
  await shards.close();
});

it("pools by the maximum, which takes an operator of its own", async () => {
  const folder = fixture("encoders", "bert_embed");
  const { config, cases } = referenceIn(folder).pooling.find(({ name }) => name === "max");
  const copy = edited(folder, { "modules.json": readJson(join(folder, "modules.json")).slice(0, 2) });
  writeFileSync(join(copy, "1_Pooling/config.json"), JSON.stringify(config));
  const shards = await loadShards(copy, { device });
  await checkTexts(shards, cases, CLOSE);
  await shards.close();
});

it("runs an encoder at 8 bits", async () => {
  const folder = fixture("encoders", "distilbert_qa");
  const shards = await loadShards(folder, { device, quant: "int4" });
  await checkTexts(shards, referenceIn(folder).cases, 0.1);
  await shards.close();
});

it("pools a decoder's last token", async () => {
  const folder = fixture("encoders", "qwen3_embed");
  const shards = await loadShards(folder, { device });
  const { cases } = referenceIn(folder);
  const parts = cases.map(({ ids }, index) => {
    const pages = firstPages(ids.length, pageTokens).map((page) => page + 4 * index);
    return { position: 0, tokens: ids, pages, pooled: true };
  });
  for (const [index, { values }] of (await shards.step(parts)).entries()) {
    expect(errorOf(decodeFloats(values, "F32"), cases[index].values)).toBeLessThan(CLOSE);
  }
  await shards.close();
});

it.each(["clip", "siglip"])("runs both encoders of %s", async (name) => {
  const folder = fixture("vision", name);
  const shards = await loadShards(folder, { device });
  await checkTexts(shards, referenceIn(folder).texts, CLOSE);
  await checkPictures(shards, folder, CLOSE);
  await shards.close();
});

it.each(SEEING)("reads pictures in a prompt with %s", async (name) => {
  const folder = fixture("vision", name);
  const shards = await loadShards(folder, { device, contextTokens: 512, cuts: name === "gemma3" ? [2] : [] });
  await checkPictures(shards, folder, CLOSE);
  for (const chat of referenceIn(folder).chats.slice(FULL ? 0 : -1)) {
    expect(errorOf(await logitsAfter(shards, folder, chat, pageTokens, true), chat.logits)).toBeLessThan(CLOSE);
  }
  await shards.close();
});

// A real picture has 256 tokens, which takes other shaders than the tiny model's 16.
it("lets a long picture's tokens see each other, as the CPU does", async () => {
  const window = device.maxChunkTokens ? 4096 : 24;
  const folder = gemmaWithWindow(window);
  const random = seeded(7);
  const logitsOn = async (device) => {
    const shards = await loadShards(folder, { device, contextTokens: 512 });
    const { pageTokens } = DEVICES[device.kind];
    await shards.logits(ids.slice(0, 40), 0, firstPages(40, pageTokens));
    const mutual = { rows: [], features: Buffer.alloc(0), mutual: true };
    const rows = [
      await shards.logits(ids.slice(40, 140), 40, firstPages(140, pageTokens), mutual),
      await shards.logits(ids.slice(140), 140, firstPages(143, pageTokens)),
    ];
    await shards.close();
    return rows.flatMap((row) => [...row]);
  };
  const ids = Array.from({ length: 143 }, () => 10 + Math.floor(400 * random()));
  expect(errorOf(await logitsOn(device), await logitsOn(CPU))).toBeLessThan(CLOSE);
});

it("scores Qwen3.5's reply to two pictures as transformers does", () => checkOwnShapes({ device }, 0.05));
