// What a second node is worth under many streams: as another replica, and as a second stage.
import { setTimeout as sleep } from "node:timers/promises";
import type { Quant } from "../shared/model/layout.js";
import { compare, streamsScenario } from "./compare.js";
import { type Contender, serve, topologyAt } from "./processes.js";

const STREAMS = 32;
const READY_TIMEOUT_MS = 120_000;

/** A server says that it is ready as soon as one replica is. */
async function untilReplicas({ url }: Contender, wanted: number): Promise<void> {
  for (const deadlineMs = performance.now() + READY_TIMEOUT_MS; ; await sleep(100)) {
    const ready = (await topologyAt(url)).rings.filter(({ state }) => state === "ready").length;
    if (ready === wanted) return;
    if (performance.now() > deadlineMs) throw new Error(`${ready} of ${wanted} replicas became ready`);
  }
}

export async function measureReplicas(model: string, quant: Quant, rounds: number): Promise<void> {
  const start = (name: string, ...flags: (string | number)[]): Promise<Contender> =>
    serve(name, model, "--quant", quant, "--threads", 1, "--no-drafts", ...flags);
  const replicated = await start("Two replicas", "--nodes", 2, "--replicas", 2);
  await untilReplicas(replicated, 2);
  const contenders = [replicated, await start("Two stages", "--nodes", 2), await start("One node", "--nodes", 1)];
  await compare(contenders, [streamsScenario(STREAMS)], rounds);
}
