// How time and memory grow with context, with clients and with age.

import { randomInt } from "node:crypto";
import pLimit from "p-limit";
import { convertedBytes, footprintOf, rangeKvBytes, workOf } from "../shared/model/footprint.js";
import type { Quant } from "../shared/model/layout.js";
import { headShapeOf } from "../shared/model/spec.js";
import { speedFlags } from "./compare.js";
import { concurrently, randomPrompt, timed } from "./load.js";
import { open } from "./models.js";
import { serve, topologyAt } from "./processes.js";
import { mib, printTable } from "./stats.js";

const LONG_PROMPT = 16_000;
const SOAK_REQUESTS = 2000;
const SOAK_REPORTS = 8;

export async function measureGrowth(reference: string, quant: Quant): Promise<void> {
  const model = await open(reference);
  const { spec } = model;
  const { heads, headDim } = headShapeOf(spec);
  const storage = { quant, kernels: "cpu" } as const;
  const weightBytes = convertedBytes(model, storage);
  const kvBytes = rangeKvBytes(footprintOf(model, storage, 1), { start: 0, end: spec.layers });
  /** Multiply-adds in the layers for a sequence of this length. */
  const work = (tokens: number): number => spec.layers * tokens * (workOf(spec, 0) + heads * headDim * tokens);

  const flags = [...speedFlags({ quant, depth: LONG_PROMPT }), "--threads", 2];
  // A node that converts the weights has a higher peak than one that serves them.
  await (await serve("Converting", reference, ...flags)).server.stop();
  const rows: (string | number)[][] = [];
  for (const [clients, promptTokens] of [
    [1, LONG_PROMPT / 10],
    [1, LONG_PROMPT],
    [10, 32],
    [100, 32],
  ]) {
    const target = await serve("Ringlet", reference, ...flags);
    await concurrently(target, 2, 16, 8);
    const { rate } = await concurrently(target, clients, promptTokens, 32);
    const tokens = promptTokens + 32;
    const [gateway, node] = target.server.usage();
    const bound = 1.25 * (weightBytes + clients * tokens * kvBytes) + 200e6;
    rows.push([
      clients,
      promptTokens,
      ((2 * clients * work(tokens)) / 1e9).toFixed(0),
      ((32 * clients) / rate).toFixed(2),
      mib(gateway.rssBytes),
      mib(node.peakBytes),
      mib(bound),
    ]);
    await target.server.stop();
  }
  printTable(
    ["Clients", "Prompt tokens", "Work, GFLOP", "Time, s", "Gateway, MiB", "Node, MiB", "Node's bound, MiB"],
    rows,
  );
}

export async function soak(model: string, quant: Quant): Promise<void> {
  const target = await serve("Ringlet", model, "--quant", quant, "--nodes", 2, "--threads", 1, "--kv-tokens", 2048);
  const shared = randomPrompt(64);
  async function one(index: number): Promise<void> {
    const prompt = [
      ...shared.slice(0, index % 3 === 0 ? 64 : 0),
      ...randomPrompt(index % 100 === 1 ? 300 : randomInt(1, 20)),
    ];
    const cancel = index % 4 === 0 ? AbortSignal.timeout(randomInt(1, 400)) : undefined;
    const body = {
      prompt,
      max_tokens: cancel ? 200 : randomInt(1, 6),
      temperature: index % 2,
      presence_penalty: index % 5 ? 0 : 1,
    };
    await timed(target, body, cancel).catch((error) => {
      if (!cancel?.aborted) throw error;
    });
  }
  const rows: number[][] = [];
  for (let report = 1; report <= SOAK_REPORTS; report++) {
    await pLimit(16).map(Array(SOAK_REQUESTS / SOAK_REPORTS).keys(), one);
    await timed(target, { prompt: [1], max_tokens: 2 });
    const { load } = await topologyAt(target.url);
    rows.push([
      (report * SOAK_REQUESTS) / SOAK_REPORTS,
      ...target.server.usage().map(({ rssBytes }) => mib(rssBytes)),
      load.used_pages,
    ]);
  }
  printTable(["Requests", "Gateway, MiB", "Node 1, MiB", "Node 2, MiB", "Pages held"], rows);
}
