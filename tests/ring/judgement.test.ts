// Whom the cluster blames, uses and waits for, on the simulated ring.
import { afterEach, describe, expect, it, vi } from "vitest";
import { systemClock } from "../../gateway/clock.js";
import { ClusterMonitor } from "../../gateway/cluster/monitor.js";
import { BLOCK } from "../support/simulated-model.js";
import { CONTEXT, expectedFor, jobOf, Simulation } from "../support/simulation.js";

const MINUTE_MS = 60_000;

async function started(names, layers?, options?) {
  const sim = new Simulation(1, options);
  const monitor = new ClusterMonitor(sim.cluster);
  const outages = [];
  sim.ring.on("down", (outage) => outages.push(outage));
  const nodes = [...names].map((name) => sim.join(name, layers));
  await sim.clock.advance(1000);
  const problemOf = (id) => monitor.view(sim.deployment).nodes.find((node) => node.id === id).problem;
  const events = () => monitor.view(sim.deployment).events.map(({ text }) => text);
  return { sim, nodes, monitor, outages, problemOf, events };
}

const layoutOf = ({ stages }) => stages.map(({ node, layers }) => `${node.id}${layers.end - layers.start}`).join(" ");
const poolOf = ({ pages, pageTokens }) => pages * pageTokens;

describe("an outage's cause", () => {
  it.each([
    ["lost", true, (node) => node.die(5)],
    ["lost", true, (node) => node.die(4000)],
    ["link", false, (node) => node.disconnect(2000)],
    ["step", true, (node) => (node.mishap = "fail")],
    ["memory", true, (node) => (node.mishap = "memory")],
    ["planned", false, (node) => node.leave()],
  ])("is %s (%#)", async (cause, blamesRequests, fault) => {
    for (const victim of [0, 1, 2]) {
      const { sim, nodes, outages } = await started("abc");
      sim.submit(jobOf([1, 2, 3], 100));
      fault(nodes[victim]);
      await sim.clock.advance(10_000);
      expect([outages[0].cause, outages[0].blamesRequests]).toEqual([cause, blamesRequests]);
    }
  });

  it("stays a loss when a new process takes the dead one's name", async () => {
    const { sim, nodes, outages } = await started("ab");
    nodes[1].die(5);
    await sim.clock.advance(100);
    sim.join("b");
    await sim.clock.advance(10_000);
    expect(outages.map(({ cause }) => cause)).toEqual(["lost", "planned"]);
  });
});

describe("the gateway's own pause", () => {
  afterEach(() => vi.useRealTimers());

  it("counts against no node, and moves no layers", async () => {
    const { sim, nodes, outages } = await started("ab");
    for (let pause = 0; pause < 4; pause++) {
      sim.pauseGateway(6000);
      await sim.clock.advance(6000 + 2500);
      expect(sim.deployment.status.state).toBe("ready");
    }
    expect(sim.plans.map(layoutOf)).toEqual(Array(5).fill("a3 b3"));
    expect(outages.map(({ cause }) => cause)).toEqual(Array(4).fill("link"));

    // A first fault costs a node 2 s; a fifth would cost it 5 minutes.
    await sim.clock.advance(MINUTE_MS);
    nodes[1].disconnect(500);
    await sim.clock.advance(3000);
    expect(sim.plans.slice(5).map(layoutOf)).toEqual(["a6", "a3 b3"]);
  });

  it("does not hide a node that died meanwhile", async () => {
    const { sim, nodes, outages } = await started("ab");
    sim.pauseGateway(6000);
    nodes[1].die(5);
    await sim.clock.advance(6000 + 5500);
    expect([layoutOf(sim.plans.at(-1)), outages[0].cause]).toEqual(["a6", "lost"]);
  });

  it("is noticed by the system clock, also when the machine slept", () => {
    vi.useFakeTimers();
    expect(systemClock.sincePauseMs()).toBe(Infinity);
    vi.advanceTimersByTime(MINUTE_MS);
    expect(systemClock.sincePauseMs()).toBe(Infinity);
    vi.setSystemTime(Date.now() + 6000);
    vi.advanceTimersByTime(1500);
    expect(systemClock.sincePauseMs()).toBe(1000);
    vi.spyOn(performance, "now").mockReturnValue(performance.now() + 6000);
    expect(systemClock.sincePauseMs()).toBe(0);
  });
});

describe("a slow node", () => {
  it("stands by with a reason, and serves only while nothing else can", async () => {
    const { sim, nodes, problemOf, events } = await started("a");
    sim.join("slow", 6, { flops: 0.001 });
    await sim.clock.advance(MINUTE_MS);
    const reason = "it is 1,000 times slower than node a, and would slow the ring";
    expect([sim.plans.length, problemOf("slow")]).toEqual([1, reason]);
    expect(events().filter((text) => text.includes("stands by"))).toEqual([`node slow stands by: ${reason}`]);

    // However often the fast node has come and gone, it is taken back at once.
    for (let drop = 0; drop < 4; drop++) {
      nodes[0].disconnect(1000);
      await sim.clock.advance(900);
      expect([layoutOf(sim.plans.at(-1)), problemOf("slow")]).toEqual(["slow6", undefined]);
      await sim.clock.advance(600);
      expect(layoutOf(sim.plans.at(-1))).toBe("a6");
    }
  });

  it("is used when it adds enough, or when the ring was started with it", async () => {
    const { sim } = await started("a");
    sim.join("b", 6, { flops: 0.5 });
    await sim.clock.advance(2000);
    expect(layoutOf(sim.plans.at(-1))).toBe("a5 b1");

    const own = new Simulation(1);
    own.cluster.insistOn(["node-1", "node-2"]);
    own.join("node-1");
    await own.clock.advance(10 * MINUTE_MS);
    expect(own.deployment.status.reason).toBe("1 of the 2 nodes asked for has joined");
    own.join("node-2", 6, { flops: 0.001 });
    await own.clock.advance(1000);
    expect(own.plans.map(layoutOf)).toEqual(["node-21 node-15"]);
  });
});

describe("running out of memory", () => {
  const block = { ...BLOCK, kvBytes: 100 };

  it.each(["auto", 8 * CONTEXT])("cuts a KV pool of %s tokens first, for ten minutes", async (kvTokens) => {
    const { sim, nodes, problemOf } = await started("ab", 4, { kvTokens, block });
    const job = jobOf([1, 2, 3], 100);
    const outcome = sim.submit(job);
    nodes[1].mishap = "memory";
    await sim.clock.advance(9 * MINUTE_MS);
    expect(await outcome).toEqual({ values: expectedFor(job) });
    const [before, during] = sim.plans.map(poolOf);
    expect(during).toBeLessThanOrEqual(before / 2);
    expect(problemOf("b")).toMatch(/^it ran out of memory, so the KV pool is cut to \d+ tokens for 10 minutes$/);

    // The pool does not regrow under a request, which would have to be replayed.
    nodes[0].stall(2 * MINUTE_MS);
    sim.submit(job);
    await sim.clock.advance(1.5 * MINUTE_MS);
    expect(sim.plans).toHaveLength(2);
    await sim.clock.advance(MINUTE_MS);
    expect(sim.plans.map(poolOf)).toEqual([before, during, before]);
    expect([new Set(sim.plans.map(layoutOf)), problemOf("b")]).toEqual([new Set(["a3 b3"]), undefined]);
  });

  it("moves layers once the pool is down to one context, and tries again ever less often", async () => {
    const { sim, nodes } = await started("a", 7, { kvTokens: "auto", block });
    sim.join("b").hasRoomFor = ({ layers }) => layers.end - layers.start < 3;
    await sim.clock.advance(MINUTE_MS);
    expect([layoutOf(sim.plans.at(-1)), poolOf(sim.plans.at(-1))]).toEqual(["a4 b2", CONTEXT]);
    await sim.clock.advance(100 * MINUTE_MS);
    // Tried again after 10, 30 and 70 minutes.
    expect(sim.plans.slice(1).map(layoutOf)).toEqual(Array(4).fill("a4 b2"));
    sim.nodes[1].hasRoomFor = nodes[0].hasRoomFor;
    await sim.clock.advance(60 * MINUTE_MS);
    expect([layoutOf(sim.plans.at(-1)), poolOf(sim.plans.at(-1))]).toEqual(["a3 b3", 16 * CONTEXT]);
  });

  it("does not stop a ring that fits no other way", async () => {
    const { sim, nodes } = await started("ab", 3, { recoveryTimeoutMs: 30_000 });
    const job = jobOf([1, 2, 3], 100);
    const outcome = sim.submit(job);
    nodes[0].mishap = "memory";
    await sim.clock.advance(12_000);
    expect(sim.plans.map(layoutOf)).toEqual(["a3 b3", "a3 b3"]);
    expect(await outcome).toEqual({ values: expectedFor(job) });
  });
});

describe("a start", () => {
  it("waits a minute for --min-nodes, whoever comes and goes, then serves with what fits", async () => {
    const { sim, nodes } = await started("ab", 3, { minNodes: 3 });
    expect(sim.deployment.status).toEqual({
      state: "waiting",
      reason: "2 of the 3 nodes asked for have joined; it starts without the rest if no more join within 60 s",
      missingBytes: 0,
    });
    await sim.clock.advance(30_000);
    nodes[1].disconnect(1000);
    await sim.clock.advance(28_000);
    expect(sim.plans).toEqual([]);
    await sim.clock.advance(2000);
    expect(sim.plans.map(layoutOf)).toEqual(["a3 b3"]);
  });

  it("speaks of missing memory only once no more nodes are expected", async () => {
    const { sim, monitor, events } = await started("", 0, { minNodes: 2 });
    expect(monitor.view(sim.deployment)).toMatchObject({ reason: "no node has joined yet", missing_bytes: undefined });
    sim.join("node-2", 3);
    sim.join("nodeless", 0).die(0);
    await sim.clock.advance(1000);
    expect(monitor.view(sim.deployment).missing_bytes).toBeUndefined();
    expect(events().slice(0, 2)).toEqual(["node-2 joined from node-2:1", "node nodeless joined from nodeless:1"]);
    await sim.clock.advance(MINUTE_MS);
    expect(monitor.view(sim.deployment).missing_bytes).toBeGreaterThan(2.5e6);
  });
});

describe("prefetching", () => {
  const layersOn = ({ disk }) => [...disk].filter(Number.isInteger);

  it.each([
    [
      "ab",
      3,
      [
        [0, 1, 2],
        [3, 4, 5],
      ],
    ],
    [
      "ab",
      6,
      [
        [0, 1, 2, 3, 4, 5],
        [3, 4, 5, 2, 1, 0],
      ],
    ],
    [
      "abc",
      6,
      [
        [0, 1, 2],
        [2, 3, 1, 4, 0, 5],
        [4, 5, 3],
      ],
    ],
  ])(
    "on %s with memory for %d layers each, covers the losses that can be survived, nearest first",
    async (names, layers, disks) => {
      const { nodes } = await started(names, layers);
      expect(nodes.map(layersOn)).toEqual(disks);
    },
  );
});
