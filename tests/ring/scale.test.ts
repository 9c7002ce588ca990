// The largest ring, with the layers of the largest open model.
// Work is measured in CPU time, which a busy machine does not stretch.

import { expect, it } from "vitest";
import { SimulatedClock } from "../../bench/simulated-clock.js";
import { Cluster } from "../../gateway/cluster/cluster.js";
import { ClusterMonitor } from "../../gateway/cluster/monitor.js";
import { GATEWAY_ID, peerGraph } from "../../gateway/cluster/peer-graph.js";
import { MAX_NODES } from "../../gateway/cluster/roster.js";
import { reachableFrom } from "../../shared/wire/topology.js";
import { footprintOf } from "../support/simulated-model.js";
import { threadMs } from "../support/thread-time.js";

const GB = 1e9;
/** The longest turn takes about 250 ms of a slow processor, and twice that when its other thread is busy. */
const MAX_TURN_MS = 1000;
const footprint = footprintOf(
  126,
  { bytes: 3 * GB, kvBytes: 4096, work: 3e9 },
  { embeddingBytes: 2 * GB, headBytes: 2.5 * GB, scratchBytes: 0.5 * GB, headWork: 1e9 },
);

it.each([
  ["like nodes", "throughput", "ready", () => ({ gigabytes: 64, flops: 1 })],
  [
    "nodes of every size and speed",
    "throughput",
    "ready",
    (n) => ({ gigabytes: 4 + 4 * ((7 * n) % 23), flops: 1.05 ** n }),
  ],
  ["standbys", "latency", "ready", () => ({ gigabytes: 128, flops: 1 })],
  [
    "nodes at every distance",
    "throughput",
    "ready",
    (n) => ({ gigabytes: 64, flops: 1e13, gatewayMs: 8 * ((37 * n) % 128) }),
  ],
  ["like nodes with more models than fit", "throughput", "ready", () => ({ gigabytes: 16, flops: 1 }), { models: 6 }],
  ["like nodes with replicas", "throughput", "ready", () => ({ gigabytes: 64, flops: 1 }), { replicas: "auto" }],
  ["too little memory", "throughput", "waiting", (n) => ({ gigabytes: 3, flops: 1.3 ** n })],
])(
  "plans for, reports on and loses a full ring of %s in short turns",
  (_name, objective, state, describe, { models = 1, replicas = 1 } = {}) => {
    const clock = new SimulatedClock();
    const requirements = { footprints: { cpu: footprint, gpu: footprint }, contextTokens: 8192, objective };
    const cluster = new Cluster({ minNodes: 1, minNodesTimeoutMs: 0, firstEpoch: 1, clock });
    const monitor = new ClusterMonitor(cluster);
    const add = (servedName) =>
      cluster.add({ requirements, replicas, pinned: false, introduction: { servedName }, obstacleOn() {} });
    const [model] = Array.from({ length: models }, (_, n) => add(`m${n}`));
    let longestMs = 0;
    function turn(work) {
      const beforeMs = threadMs();
      const result = work();
      longestMs = Math.max(longestMs, threadMs() - beforeMs);
      return result;
    }
    function settle() {
      const untilMs = clock.nowMs() + 1000;
      while (turn(() => clock.fireNext(untilMs)));
    }

    const prefetching = new Set();
    function join(n) {
      const { gigabytes, ...measured } = describe(n);
      const id = `n${n}`;
      const answer = ($case, value) => clock.after(1, () => cluster.receive(member, { $case, value }));
      const member = {
        ...{ id, name: id, instance: id, address: { host: id, port: 1 }, device: "cpu", threads: n, ...measured },
        // Two nodes share each machine.
        memory: [{ id: `machine ${n >> 1}`, bytes: 2 * gigabytes * GB }],
        openLink: () => ({ send() {}, close() {} }),
        send({ $case, value }) {
          if ($case === "prepare") answer("prepared", value.epoch);
          if ($case === "activate") answer("activated", value);
          if ($case === "prefetch") prefetching.add(id);
        },
      };
      cluster.join(member);
    }

    turn(() => Array.from({ length: MAX_NODES - 1 }, (_, n) => join(n)));
    settle();
    turn(() => join(MAX_NODES - 1));
    settle();
    expect([model.status.state, prefetching.size > 1]).toEqual([state, state === "ready" && replicas === 1]);
    turn(() => model.advice);
    expect(turn(() => JSON.parse(JSON.stringify(monitor.view(model)))).nodes).toHaveLength(MAX_NODES);
    const everything = { visited: [], maxDepth: 2 ** 30 };
    const { nodes } = turn(() => reachableFrom(peerGraph(cluster), GATEWAY_ID, everything));
    expect(Object.keys(nodes)).toHaveLength(MAX_NODES);
    turn(() => cluster.members.map((member) => cluster.lose(member, "was lost")));
    settle();
    expect(model.status.reason).toMatch(/no node is left$/);
    expect(longestMs).toBeLessThan(MAX_TURN_MS);
  },
);
