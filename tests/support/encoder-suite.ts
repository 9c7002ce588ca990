// Encoders, towers and pictures in prompts against transformers, on any device.
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { decodeFloats } from "../../shared/floats.js";
import { tileBytesOf, tileTokensOf } from "../../shared/model/parts/tower.js";
import { firstPages } from "../../shared/page-ledger.js";
import { mediaOf } from "../../shared/wire/media.js";
import { fixture, maxDifference, readJson, scratch } from "./fixtures.js";

export const ENCODERS = readdirSync(fixture("encoders")).filter((name) => name !== "qwen3_embed");
export const referenceIn = (folder) => readJson(join(folder, "reference.json"));

/** A copy, with each named JSON file changed: merged with an object, replaced by a list, or removed by null. */
export function edited(folder, changes) {
  const copy = join(scratch(), "model");
  cpSync(folder, copy, { recursive: true });
  for (const [file, change] of Object.entries(changes)) {
    const path = join(copy, file);
    if (change === null) rmSync(path);
    else writeFileSync(path, JSON.stringify(Array.isArray(change) ? change : { ...readJson(path), ...change }));
  }
  return copy;
}

export function gemmaWithWindow(sliding_window) {
  const folder = fixture("vision", "gemma3");
  const { text_config } = readJson(join(folder, "config.json"));
  return edited(folder, { "config.json": { text_config: { ...text_config, sliding_window } } });
}

/** The largest error, as a share of the largest expected value. */
export function errorOf(values, expected) {
  return maxDifference(values, expected) / expected.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
}

async function valuesOf(shards, parts) {
  const results = await shards.step(parts.map((part) => ({ position: 0, pages: [], ...part })));
  expect(results.map(({ failure }) => failure)).toEqual(parts.map(() => ""));
  return results.map(({ values }) => decodeFloats(values, "F32"));
}

/** All in one step. */
export const encodeTexts = (shards, cases) =>
  valuesOf(
    shards,
    cases.map(({ ids, typeIds = [], rows = [] }) => ({ tokens: ids, pass: { typeIds, rows } })),
  );

/** Each tile's features, from the pixels that transformers prepared. */
export function encodePicture(shards, folder, file) {
  const bytes = readFileSync(join(folder, "pixels", `${file}.rgb`));
  const size = tileBytesOf(shards.spec.tower);
  const tiles = Array.from({ length: bytes.length / size }, (_, at) => bytes.subarray(at * size, (at + 1) * size));
  return valuesOf(
    shards,
    tiles.map((pixels) => ({ tokens: [], pass: { typeIds: [], rows: [], pixels } })),
  );
}

/** An error is a share of the case's largest value, or of `leastScale` if that is more. */
export async function checkTexts(shards, cases, tolerance, leastScale = 0) {
  const outputs = await encodeTexts(shards, cases);
  for (const [index, { values, text }] of cases.entries()) {
    const own = outputs[index].subarray(0, values.length);
    expect(errorOf([...own, leastScale], [...values, leastScale]), text).toBeLessThan(tolerance);
    expect(outputs[index].length).toBe(values.length + (shards.spec.output.scalars?.length ?? 0));
  }
  return outputs;
}

export async function checkPictures(shards, folder, tolerance) {
  for (const { file, values } of referenceIn(folder).pictures) {
    const features = (await encodePicture(shards, folder, file)).flatMap((tile) => [...tile]);
    expect(errorOf(features, values), file).toBeLessThan(tolerance);
  }
}

/** The logits after a chat, whose prompt is cut at each edge of a tile and, with `insideTiles`, after a tile's third token. */
export async function logitsAfter(shards, folder, { messages, ids }, pageTokens, insideTiles = false) {
  const { tower } = shards.spec;
  const { token, mutual } = tower.placeholders;
  const tokens = tileTokensOf(tower);
  const files = messages.flatMap(({ content }) => [content].flat().flatMap((part) => part.image_url?.url ?? []));
  const media = [];
  for (const file of files) {
    for (const features of await encodePicture(shards, folder, file)) {
      const start = ids.indexOf(token, media.length > 0 ? media.at(-1).start + tokens : 0);
      media.push({ start, tokens, features, mutual, key: "" });
    }
  }
  const cuts = [...new Set([0, ...media.flatMap(({ start }) => [start, start + tokens]), ids.length])];
  const chunks = cuts.slice(1).flatMap((end, index) => {
    const start = cuts[index];
    if (!insideTiles || !media.some((span) => span.start === start)) return [[start, end]];
    // A mutual tile is resumed in its middle only when the cache has KV that came from the whole.
    return [
      [start, mutual ? end : start + 3],
      [start + 3, end],
    ];
  });
  let logits;
  for (const [start, end] of chunks) {
    logits = await shards.logits(ids.slice(start, end), start, firstPages(end, pageTokens), mediaOf(media, start, end));
  }
  return logits;
}
