// Rings larger than this machine can run: the real scheduler and placement on a simulated clock, with each node's
// step time taken from a model fitted here to one thread.

import { Cluster } from "../gateway/cluster/cluster.js";
import { Isolation } from "../gateway/engine/isolation.js";
import type { Job } from "../gateway/engine/job.js";
import { JobQueue } from "../gateway/models/queue.js";
import type { Member } from "../gateway/ring/member.js";
import { requirementsOf } from "../gateway/ring/requirements.js";
import type { OpenModel } from "../shared/checkpoint/open-model.js";
import { Sampling, SequenceResult, type Step } from "../shared/generated/node_service.js";
import { Hello, Introduction } from "../shared/generated/ring_service.js";
import type { Quant } from "../shared/model/layout.js";
import { sum } from "../shared/sum.js";
import { logitRowsIn, tokensIn } from "../shared/wire/step.js";
import { loadBackend, pageTable } from "./backend.js";
import { randomPrompt } from "./load.js";
import { open } from "./models.js";
import { SimulatedClock } from "./simulated-clock.js";
import { formatFigure, median, printTable } from "./stats.js";

/** What a hop costs in gRPC and thread hand-offs, whatever the network. The delays below are one way. */
const HOP_MS = 1;
const NETWORKS = {
  Loopback: { delayMs: 0, bytesPerMs: Infinity },
  "LAN (0.2 ms, 1 Gbit/s)": { delayMs: 0.2, bytesPerMs: 125_000 },
  "Wi-Fi (4 ms, 100 Mbit/s)": { delayMs: 4, bytesPerMs: 12_500 },
};
type Network = (typeof NETWORKS)["Loopback"];

/** In milliseconds, for one layer unless it is the head's. */
type Costs = Record<"run" | "token" | "decodeContext" | "prefillContext" | "headRun" | "headRow", number>;

async function fitCosts(model: OpenModel, quant: Quant): Promise<Costs> {
  const { layers, hidden } = model.spec;
  const { backend } = await loadBackend(model, { quant }, { start: 0, end: layers }, 1);
  async function time(sequences: number, position: number, tokens: number, logitRows: number): Promise<number> {
    const chunk = {
      position,
      tokens,
      logitRows,
      pages: pageTable(position + tokens),
      hidden: new Float32Array(tokens * hidden).map(Math.random),
    };
    const times: number[] = [];
    for (let run = 0; run < (tokens > 1 ? 5 : 21); run++) {
      const startedMs = performance.now();
      await backend.forward(Array.from({ length: sequences }, () => ({ ...chunk })));
      times.push(performance.now() - startedMs);
    }
    return median(times);
  }
  for (let position = 0; position < 1024; position += 256)
    await backend.forward([
      {
        position,
        tokens: 256,
        logitRows: 0,
        pages: pageTable(1024),
        hidden: new Float32Array(256 * hidden).map(Math.random),
      },
    ]);
  const [one, eight, chunk] = [await time(1, 0, 1, 0), await time(8, 0, 1, 0), await time(1, 0, 64, 0)];
  const [oneHead, eightHead] = [(await time(1, 0, 1, 1)) - one, (await time(8, 0, 1, 1)) - eight];
  const token = (chunk - one) / 63;
  const headRow = Math.max(0, eightHead - oneHead) / 7;
  return {
    run: (one - token) / layers,
    token: token / layers,
    decodeContext: ((await time(1, 960, 1, 0)) - one) / 960 / layers,
    prefillContext: ((await time(1, 960, 64, 0)) - chunk) / 960 / 64 / layers,
    headRun: oneHead - headRow,
    headRow,
  };
}

function stepMs({ sequences }: Step, layers: number, last: boolean, costs: Costs): number {
  const runs = new Set(sequences.map(({ tokens }) => tokens.length)).size;
  const rows = last ? sum(sequences.map(logitRowsIn)) : 0;
  const each = sequences.map(
    ({ tokens: { length }, position }) =>
      length * (costs.token + position * (length > 1 ? costs.prefillContext : costs.decodeContext)),
  );
  return layers * (runs * costs.run + sum(each)) + (rows > 0 ? costs.headRun + rows * costs.headRow : 0);
}

/** Returns how long it takes to finish `streams` requests that arrive together. */
function simulate(
  model: OpenModel,
  quant: Quant,
  costs: Costs,
  nodes: number,
  network: Network,
  work: readonly number[],
): number {
  const [streams, promptTokens, maxTokens] = work;
  const clock = new SimulatedClock();
  const cluster = new Cluster({ minNodes: nodes, minNodesTimeoutMs: Infinity, firstEpoch: 1, clock });
  const deployment = cluster.add({
    requirements: requirementsOf(model, { quant, contextTokens: 2048, objective: "throughput" }),
    replicas: 1,
    pinned: false,
    introduction: Introduction.create(),
    obstacleOn: () => undefined,
  });
  const [ring] = deployment.rings;
  const { vocabulary, hidden } = model.spec;
  const queue = new JobQueue(deployment, {
    clock,
    isolation: new Isolation(),
    vocabulary,
    maxQueued: streams,
    recoveryTimeoutMs: 0,
    drafts: false,
  });
  const [nodeFreeMs, linkFreeMs] = [Array(nodes).fill(0), Array(nodes).fill(0)];

  function run(step: Step): void {
    let atMs = clock.nowMs();
    for (const [index, { layers }] of (ring.plan?.stages ?? []).entries()) {
      linkFreeMs[index] =
        Math.max(atMs, linkFreeMs[index]) + (index > 0 ? (4 * hidden * tokensIn(step)) / network.bytesPerMs : 0);
      const startMs = Math.max(linkFreeMs[index] + network.delayMs + HOP_MS, nodeFreeMs[index]);
      atMs = nodeFreeMs[index] = startMs + stepMs(step, layers.end - layers.start, index === nodes - 1, costs);
    }
    const sequences = step.sequences.map(({ id, generation, sampling }) =>
      SequenceResult.create({ id, generation, tokens: sampling ? [1] : [] }),
    );
    clock.at(atMs + network.delayMs + HOP_MS, () => cluster.receiveResult({ ...step, sequences }));
  }

  for (let index = 0; index < nodes; index++) {
    const id = `node-${index}`;
    const member: Member = {
      ...Hello.create({ name: id, device: "cpu", flops: 1, memory: [{ id, bytes: 2 ** 40 }] }),
      id,
      address: { host: id, port: 1 },
      openLink: () => ({ send: ({ step }) => run(step), close() {} }),
      send(order) {
        if (order?.$case === "prepare")
          clock.after(0, () => cluster.receive(member, { $case: "prepared", value: order.value.epoch }));
        if (order?.$case === "activate")
          clock.after(0, () => cluster.receive(member, { $case: "activated", value: order.value }));
      },
    };
    cluster.join(member);
  }
  clock.advance(0);
  const task: Job["task"] = {
    type: "generate",
    maxTokens,
    minTokens: 0,
    endTokens: [],
    ignoreEnd: true,
    sampling: Sampling.create({ repetitionPenalty: 1 }),
  };
  for (let stream = 0; stream < streams; stream++)
    queue.submit({ prompt: randomPrompt(promptTokens), task }, new AbortController().signal);
  while (queue.load.running + queue.load.waiting > 0) clock.advance(1);
  return clock.nowMs();
}

export async function project(reference: string, quant: Quant): Promise<void> {
  const model = await open(reference);
  const costs = await fitCosts(model, quant);
  const works = [
    [1, 16, 64],
    [1, 1024, 1],
    [16, 16, 48],
    [64, 16, 48],
  ];
  const timesFor = (nodes: number, network: Network): number[] =>
    works.map((work) => simulate(model, quant, costs, nodes, network, work));
  const alone = timesFor(1, NETWORKS.Loopback);
  const rows = Object.entries(NETWORKS).flatMap(([name, network]) =>
    (network.delayMs === 0 ? [2] : [4, 8, 16]).map((nodes) => [
      name,
      nodes,
      ...timesFor(nodes, network).map((ms, index) => `${formatFigure(alone[index] / ms)}×`),
    ]),
  );
  printTable(
    ["Projected speed ÷ one node's", "Nodes", "One stream", "A 1,024-token prompt", "16 streams", "64 streams"],
    rows,
  );
}
