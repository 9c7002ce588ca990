// The largest ring, with the layers of the largest open model.
// Work is measured in CPU time, which a busy machine does not stretch.

import { expect, it } from "vitest";
import { SimulatedClock } from "../../bench/simulated-clock.js";
import { Coordinator } from "../../gateway/cluster/cluster.js";
import { RingMonitor } from "../../gateway/cluster/monitor.js";
import { GATEWAY_ID, peerGraph } from "../../gateway/cluster/peer-graph.js";
import { MAX_NODES } from "../../gateway/cluster/roster.js";
import { reachableFrom } from "../../shared/wire/topology.js";
import { threadMs } from "../support/thread-time.js";

const GB = 1e9;
const MAX_TURN_MS = 250;
const footprint = {
  layers: 126,
  layerBytes: 3 * GB,
  embeddingBytes: 2 * GB,
  headBytes: 2.5 * GB,
  scratchBytes: 0.5 * GB,
  kvBytes: 4096,
  layerWork: 3e9,
  headWork: 1e9,
};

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
  ["too little memory", "throughput", "waiting", (n) => ({ gigabytes: 3, flops: 1.3 ** n })],
])("plans for, reports on and loses a full ring of %s in short turns", (_name, objective, state, describe) => {
  const clock = new SimulatedClock();
  const demand = { footprints: { cpu: footprint, gpu: footprint }, contextTokens: 8192, objective };
  const ring = new Coordinator({ demand, minNodes: 1, firstEpoch: 1, clock });
  const monitor = new RingMonitor(ring, demand);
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
    const answer = ($case, value) => clock.after(1, () => ring.receive(member, { $case, value }));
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
    ring.join(member);
  }

  turn(() => Array.from({ length: MAX_NODES - 1 }, (_, n) => join(n)));
  settle();
  turn(() => join(MAX_NODES - 1));
  settle();
  expect([ring.status.state, prefetching.size > 1]).toEqual([state, state === "ready"]);
  expect(turn(() => JSON.parse(JSON.stringify(monitor.view()))).nodes).toHaveLength(MAX_NODES);
  const everything = { visited: [], maxDepth: 2 ** 30 };
  const { nodes } = turn(() => reachableFrom(peerGraph(ring), GATEWAY_ID, everything));
  expect(Object.keys(nodes)).toHaveLength(MAX_NODES);
  turn(() => ring.members.map((member) => ring.lose(member, "was lost")));
  settle();
  expect(ring.status.reason).toMatch(/no node is left$/);
  expect(longestMs).toBeLessThan(MAX_TURN_MS);
});
