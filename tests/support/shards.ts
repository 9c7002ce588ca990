// A model's shards in this process, driven step by step as the ring would drive them.

import { GroupLinks } from "../../node/stage/group-links.js";
import { LayerRunner } from "../../node/stage/layer-runner.js";
import { fetchAdapter } from "../../node/weights/adapter-files.js";
import { buildUnit } from "../../node/weights/layer-cache.js";
import { CPU, DEVICES } from "../../shared/devices.js";
import { partsOf, sliceModel } from "../../shared/model/slice.js";
import { unitsOf } from "../../shared/model/weights.js";
import { pagesFor } from "../../shared/page-ledger.js";
import { open, scratch } from "./fixtures.js";

/** The first member of a group whose slices end at the parts in `ends`. The others follow it over links in memory. */
async function loadGroup(settings, ends, threads = 1) {
  const { model } = settings.cache;
  const links = ends.map((_, rank) => new GroupLinks(rank, ends.length, () => {}));
  const runners = [];
  for (const [rank, own] of links.entries()) {
    for (const [to, other] of links.entries())
      own.attach(to, { send: async (frame) => other.receive(rank, structuredClone(frame)), close() {} });
    const slice = { start: ends[rank - 1] ?? 0, end: ends[rank], of: partsOf(model.spec) };
    const cache = { ...settings.cache, model: sliceModel(model, slice) };
    for (const unit of unitsOf(cache.model.spec, settings.layers)) await buildUnit(cache, unit, model, () => {});
    runners.push(await LayerRunner.load({ ...settings, cache, threads }, (wanted) => own.exchange(wanted)));
  }
  for (const [rank, runner] of runners.entries()) {
    (async () => {
      while (rank > 0) await runner.follow(await links[rank].nextRun(settings));
    })().catch((error) => links[0].close(error.message));
  }
  return runners;
}

/** `cuts` are the layers at which one shard ends and the next begins. With `group`, each shard is such a group. */
export async function loadShards(
  folder,
  { quant = "none", kvType = "auto", cuts = [], device = CPU, adapters = [], group = undefined, ...rest } = {},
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
  const followers = [];
  for (const [index, start] of bounds.slice(0, -1).entries()) {
    const own = { ...settings, layers: { start, end: bounds[index + 1] } };
    const [first, ...others] = group ? await loadGroup(own, group, rest.threads) : [await LayerRunner.load(own)];
    shards.push(first);
    followers.push(...others);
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
    close: () => Promise.all([...shards, ...followers].map((shard) => shard.close())),
  };
}
