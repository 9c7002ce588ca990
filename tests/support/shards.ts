// A model's shards in this process, driven step by step as the ring would drive them.

import { LayerRunner } from "../../node/stage/layer-runner.js";
import { fetchAdapter } from "../../node/weights/adapter-files.js";
import { buildUnit } from "../../node/weights/layer-cache.js";
import { CPU, DEVICES } from "../../shared/devices.js";
import { unitsOf } from "../../shared/model/weights.js";
import { pagesFor } from "../../shared/page-ledger.js";
import { open, scratch } from "./fixtures.js";

/** `cuts` are the layers at which one shard ends and the next begins. */
export async function loadShards(
  folder,
  { quant = "none", kvType = "auto", cuts = [], device = CPU, adapters = [], ...rest } = {},
) {
  const model = await open(folder);
  const { spec } = model;
  const { kernels } = DEVICES[device.kind];
  const { pageTokens = DEVICES[device.kind].pageTokens } = rest;
  const cache = { model, quant, kvType, kernels, cacheDir: scratch() };
  for (const unit of unitsOf(spec, { start: 0, end: spec.layers })) await buildUnit(cache, unit, model, () => {});
  for (const { description, bytesOf } of adapters)
    await fetchAdapter(cache, description, (_, layer) => [bytesOf(layer)]);
  const bounds = [0, ...cuts, spec.layers];
  const settings = {
    cache,
    adapters: adapters.map(({ description }) => description),
    contextTokens: 128,
    sampledVocabulary: 505,
    pages: 33,
    pageTokens,
    device,
    threads: 2,
    ...rest,
  };
  const shards = [];
  for (const [index, start] of bounds.slice(0, -1).entries()) {
    shards.push(await LayerRunner.load({ ...settings, layers: { start, end: bounds[index + 1] } }));
  }
  const tableFor = (pages, end) => pages.slice(0, pagesFor(end, pageTokens));

  return {
    spec,
    /** The logits after the last of `tokens`. */
    async logits(tokens, position, pages, media?) {
      let input = tokens;
      for (const shard of shards)
        input = await shard.runDirect({ position, pages: tableFor(pages, position + tokens.length), input, media });
      return input;
    },
    async step(parts) {
      let sequences = parts.map((part, id) => ({
        ...{ id, generation: 0, targets: [], failure: "", ...part },
        pages: tableFor(part.pages, part.position + part.tokens.length),
      }));
      let output = {};
      for (const shard of shards) {
        output = await shard.runStep(sequences, output.hidden);
        sequences = sequences.map((sequence, index) => ({ ...sequence, failure: output.failures?.[index] }));
      }
      return output.results.map((result) => ({
        ...result,
        targetLogprobs: result.scores.map(({ logprob }) => logprob),
      }));
    },
    close: () => Promise.all(shards.map((shard) => shard.close())),
  };
}
