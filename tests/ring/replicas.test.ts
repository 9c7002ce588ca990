// One model placed several times, on the simulated cluster.
import { expect, it } from "vitest";
import { ClusterMonitor } from "../../gateway/cluster/monitor.js";
import { expectBalanced } from "../support/ledger-check.js";
import { BLOCK } from "../support/simulated-model.js";
import { expectedFor, jobOf, Simulation } from "../support/simulation.js";

async function started(replicas, names, layers = 6, options = {}) {
  const sim = new Simulation(1, { replicas, kvTokens: 4096, ...options });
  const nodes = [...names].map((name) => sim.join(name, layers));
  await sim.clock.advance(1000);
  const { rings } = sim.deployment;
  const teams = () => rings.flatMap(({ current }) => current?.stages.map(({ node }) => node.id).join("") ?? []);
  const loads = () => rings.map((ring) => sim.queue.loadOf(ring)).map(({ running, waiting }) => running + waiting);
  return { sim, nodes, teams, loads };
}

it.each([
  [2, "abcd", 6, ["ac", "bd"]],
  ["auto", "abc", 6, ["a", "b", "c"]],
  ["auto", "abcde", 3, ["ace", "bd"]],
  [3, "ab", 6, ["a", "b"]],
  [2, "abc", 3, ["abc"]],
])("places %s replicas on nodes %s with room for %d layers each", async (replicas, names, layers, expected) => {
  const { sim, teams } = await started(replicas, names, layers);
  expect(teams()).toEqual(expected);
  expectBalanced(sim);
});

it("says why a replica is missing, and adds it without moving the other", async () => {
  const { sim, teams } = await started(2, "a");
  const views = new ClusterMonitor(sim.cluster).ringViews(sim.deployment, (ring) => sim.queue.loadOf(ring));
  expect(views).toMatchObject([
    { state: "ready", nodes: [{ id: "a", layers: { start: 0, end: 6 } }] },
    { state: "waiting", nodes: [], reason: expect.stringContaining("too few nodes") },
  ]);
  sim.join("b");
  await sim.clock.advance(2000);
  expect([teams(), sim.plans.length]).toEqual([["a", "b"], 2]);
});

it("makes no replica of a far slower node by itself, and gives one that was asked for less work", async () => {
  const join = async (replicas) => {
    const cluster = await started(replicas, "a");
    cluster.sim.join("b", 6, { flops: 1 / 7 });
    await cluster.sim.clock.advance(2000);
    return cluster;
  };
  expect((await join("auto")).teams()).toEqual(["a"]);
  const { sim, loads } = await join(2);
  for (let n = 0; n < 16; n++) void sim.submit(jobOf([1], 10));
  expect(loads()).toEqual([14, 2]);
});

it("makes room for a second replica on the same machine, whose memory the first one's KV had taken", async () => {
  const sim = new Simulation(1, { replicas: 2, kvTokens: "auto", block: { ...BLOCK, bytes: 5e5, kvBytes: 400 } });
  for (const name of "ab") {
    sim.join(name, 0, { memory: [{ id: "machine", bytes: 12.5e6 }] });
    await sim.clock.advance(2000);
  }
  expect(sim.deployment.replicas.live).toHaveLength(2);
  expect(sim.deployment.replicas.holdings.reduce((total, { bytes }) => total + bytes, 0)).toBeLessThan(12.5e6);
});

it("advises replicas only where more would fit", async () => {
  const adviceFor = async (...args) => (await started(...args)).sim.deployment.advice;
  expect(await adviceFor(1, "ab")).toMatch(/^2 replicas fit on these nodes \(--replicas 2\)/);
  expect([await adviceFor(2, "ab"), await adviceFor(1, "ab", 3), await adviceFor(1, "a")]).toEqual(
    Array(3).fill(undefined),
  );
});

it("spreads streams that share a short beginning evenly", async () => {
  const { sim, loads } = await started(2, "ab");
  const promptOf = (n) => [...Array(40).fill(1), n % 10, Math.floor(n / 10)];
  void sim.submit(jobOf(promptOf(99), 1));
  await sim.clock.advance(1000);
  for (let n = 0; n < 32; n++) void sim.submit(jobOf(promptOf(n), 10));
  expect(Math.max(...loads())).toBeLessThanOrEqual(18);
});

it("sends a request to the replica that has its prefix, unless that one is much busier", async () => {
  const { sim, loads } = await started(2, "ab");
  const turnOf = (token) => jobOf([...Array(150).fill(token), 3], 5);
  for (const token of [1, 2]) void sim.submit(turnOf(token));
  await sim.clock.advance(1000);
  const after = [2, 2, 2].map((token) => {
    void sim.submit(turnOf(token));
    return loads();
  });
  expect(after).toEqual([
    [0, 1],
    [0, 2],
    [1, 2],
  ]);
});

it.each([60_000, 0])(
  "moves streams to the other replica when a node dies, with a recovery timeout of %d",
  async (recoveryTimeoutMs) => {
    const { sim, nodes, teams, loads } = await started(2, "ab", 6, { recoveryTimeoutMs });
    const jobs = [0, 1, 2, 3].map((n) => jobOf([n, 2, 3], 120, 2 * n));
    const outcomes = jobs.map((job) => sim.submit(job));
    await sim.clock.advance(100);
    nodes[0].die(5);
    await sim.clock.advance(20);
    expect([loads(), sim.model.state]).toEqual([[0, 4], "ready"]);
    await sim.clock.advance(5000);
    expect(await Promise.all(outcomes)).toEqual(jobs.map((job) => ({ values: expectedFor(job) })));
    expect([teams(), sim.plans.length]).toEqual([["b"], 2]);
  },
);

it("leaves the other replica alone while one has lost a node, and when that returns", async () => {
  const { sim, nodes, teams } = await started(2, "abcd", 3);
  const { epoch } = sim.deployment.rings[1].current;
  nodes[0].die(5);
  await sim.clock.advance(60_000);
  expect(teams()).toEqual(["bd"]);
  sim.join("a", 3);
  await sim.clock.advance(60_000);
  expect([teams(), sim.deployment.rings[1].current.epoch]).toEqual([["ac", "bd"], epoch]);
  expectBalanced(sim);
});
