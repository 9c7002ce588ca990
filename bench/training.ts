// Training against PEFT at equal threads, and what serving an adapter costs.
import { join } from "node:path";
import { z } from "zod";
import { GatewayHttp, NO_TIMEOUT } from "../client/http.js";
import type { Quant } from "../shared/model/layout.js";
import { DEFAULT_RANK } from "../shared/training/parameters.js";
import { examplesView, startedView, stepView } from "../shared/training/views.js";
import { compare, contextFor, type Scenario, speedScenarios } from "./compare.js";
import { OPTICKS, randomPrompt, timed } from "./load.js";
import { type Contender, contender, ROOT, Server, serve } from "./processes.js";
import { mib, printTable } from "./stats.js";

const NAME = "bench";
const EXAMPLE_TOKENS = 512;

export interface TrainingOptions {
  readonly quant: Quant;
  readonly threads: number;
  readonly rounds: number;
}

function post<T>({ url }: Contender, route: string, body: object, schema: z.ZodType<T>): Promise<T> {
  return new GatewayHttp(url).post(`/train/${route}`, body, schema, NO_TIMEOUT);
}

/** Each step is one window of Opticks. */
async function stepScenario(ringlet: Contender, run: string): Promise<Scenario> {
  const [all] = (await post(ringlet, "examples", { records: [{ text: OPTICKS }] }, examplesView)).records;
  if ("error" in all) throw new Error(all.error);
  const body = { run, examples: all.slice(0, 1), learning_rate: 1e-4 };
  return async (target) => {
    const startedMs = performance.now();
    const { loss } = await post(target, "step", body, stepView);
    return { "Tokens a second": (1000 * EXAMPLE_TOKENS) / (performance.now() - startedMs), Loss: loss };
  };
}

export async function compareTraining(
  model: string,
  options: TrainingOptions & { readonly python: string; readonly dtype: readonly string[] },
): Promise<void> {
  const { quant, threads, rounds, python, dtype } = options;
  const ringlet = await serve(
    "Ringlet",
    model,
    "--quant",
    quant,
    "--threads",
    threads,
    "--context",
    1024,
    "--kv-tokens",
    1024,
  );
  await timed(ringlet, { prompt: randomPrompt(EXAMPLE_TOKENS), max_tokens: 2 });
  ringlet.server.resetPeaks();
  const [, serving] = ringlet.server.usage();
  const { run } = await post(ringlet, "start", { name: NAME, longest_example: EXAMPLE_TOKENS }, startedView);
  const scenario = await stepScenario(ringlet, run);
  const env = { ...process.env, HF_HUB_DISABLE_TELEMETRY: "1" };
  let peakBytes = 0;
  const measured: Scenario = async (target) => {
    const figures = await scenario(target);
    peakBytes = Math.max(peakBytes, ringlet.server.usage()[1]?.peakBytes ?? 0);
    return figures;
  };
  for (const each of dtype) {
    const peer = await contender(
      `PEFT ${each}`,
      new Server(python, [join(ROOT, "bench/peer/training.py"), model, threads, each, DEFAULT_RANK], env),
    );
    await compare([ringlet, peer], [measured], rounds, measured);
    await peer.server.stop();
  }
  printTable(["The node, MiB", "Serving", "Peak in training"], [["Resident", mib(serving.rssBytes), mib(peakBytes)]]);
}

/** The adapter is a new one of the default rank on every projection. Its values do not affect its speed. */
export async function measureAdapters(
  model: string,
  options: TrainingOptions & { readonly depth: number; readonly device: string },
): Promise<void> {
  const { quant, threads, rounds, depth, device } = options;
  const flags = [
    "--quant",
    quant,
    "--threads",
    threads,
    "--context",
    contextFor(depth),
    "--no-drafts",
    "--device",
    device,
  ];
  const beside = await serve("The base, beside it", model, ...flags);
  const { run } = await post(beside, "start", { name: NAME }, startedView);
  await post(beside, "finish", { run }, z.object({}));
  const contenders = [
    { url: beside.url, name: "An adapter", model: NAME },
    beside,
    await serve("The base alone", model, ...flags),
  ];
  await compare(contenders, speedScenarios(8, depth), rounds);
}
