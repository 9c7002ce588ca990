// A context that the user did not name follows memory, on the simulated cluster.
import { expect, it } from "vitest";
import { longestFit } from "../../gateway/ring/context.js";
import { guardMemory } from "../support/ledger-check.js";
import { footprintOf } from "../support/simulated-model.js";
import { CONTEXT, expectedFor, jobOf, LAYERS, Simulation } from "../support/simulation.js";

/** A layer's KV for 10,000 tokens is as large as its weights. */
const block = { bytes: 1e6, kvBytes: 100, work: 1 };
const growing = { kvTokens: "auto", block, mostContext: 131_072 };
const JOB = jobOf([1, 2, 3], 20);
/** The context that would take all of a memory of this many layers' weights. */
const roomIn = (layers) => (1e6 * (layers - LAYERS)) / (LAYERS * block.kvBytes);

async function started(sizes, options = growing) {
  const sim = new Simulation(1, { minNodes: sizes.length, ...options });
  const nodes = sizes.map((layers, index) => guardMemory(sim, sim.join("abc"[index], layers - 0.5), () => block));
  await sim.clock.advance(2000);
  async function ask(model) {
    const outcome = model.submit(JOB);
    await sim.clock.advance(20_000);
    expect(await outcome).toEqual({ values: expectedFor(JOB, model.name) });
  }
  return { sim, nodes, ask };
}

it("is the model's own where that fits, most of what fits otherwise, and never less than the least", async () => {
  const contextOn = async (layers) => (await started([layers])).sim.deployment.contextTokens;
  expect(await contextOn(100 * LAYERS)).toBe(131_072);
  const share = (await contextOn(6 * LAYERS)) / roomIn(6 * LAYERS);
  expect([share > 0.85, share <= 0.91]).toEqual([true, true]);
  expect(await contextOn(LAYERS + 1)).toBe(CONTEXT);
  expect((await started([100 * LAYERS], { ...growing, kvTokens: 5000 })).sim.deployment.contextTokens).toBe(5000);
});

it("grows with a node that joins, and is kept or cut when one is lost, while a reply goes on", async () => {
  const { sim, nodes } = await started([3 * LAYERS]);
  const alone = sim.deployment.contextTokens;
  sim.join("b", 3 * LAYERS);
  await sim.clock.advance(120_000);
  expect(sim.deployment.contextTokens).toBeGreaterThan(2 * alone);

  const job = jobOf([1, 2, 3], 120);
  const outcome = sim.submit(job);
  await sim.clock.advance(100);
  nodes[0].die(5);
  await sim.clock.advance(30_000);
  expect(await outcome).toEqual({ values: expectedFor(job) });
  expect(sim.deployment.contextTokens).toBeGreaterThanOrEqual(alone);
  expect(sim.deployment.contextTokens).toBeLessThan(roomIn(3 * LAYERS + 0.5));
});

const promptOf = (length) => Array.from({ length }, (_, index) => index % 7);
const LONG_JOBS = [CONTEXT - 10, CONTEXT + 10].map((length) => jobOf(promptOf(length), 50));

it("lets long requests wait for a node that is away briefly", async () => {
  const { sim, nodes } = await started([3 * LAYERS, LAYERS + 1]);
  const before = sim.queue.context.tokens;
  const outcomes = LONG_JOBS.map((job) => sim.submit(job));
  nodes[0].disconnect(3000);
  await sim.clock.advance(2500);
  expect([sim.deployment.contextTokens, sim.queue.context.tokens]).toEqual([CONTEXT, before]);
  await sim.clock.advance(50_000);
  expect(await Promise.all(outcomes)).toEqual(LONG_JOBS.map((job) => ({ values: expectedFor(job) })));
});

it("ends a reply at a context that stays cut, and fails a prompt that no longer fits", async () => {
  const { sim, nodes } = await started([3 * LAYERS, LAYERS + 1]);
  const outcomes = LONG_JOBS.map((job) => sim.submit(job));
  nodes[0].die(5);
  await sim.clock.advance(70_000);
  expect(await Promise.all(outcomes)).toEqual([
    { values: expectedFor(LONG_JOBS[0]).slice(0, 10) },
    { values: [], error: expect.objectContaining({ code: "context_length_exceeded", contextTokens: CONTEXT }) },
  ]);
});

it("is that of the roomiest replica, to which a reply moves when it outgrows another", async () => {
  const { sim } = await started([3 * LAYERS, LAYERS + 1], { ...growing, replicas: 2 });
  const contexts = sim.deployment.rings.map(({ current }) => current.contextTokens);
  expect([Math.min(...contexts), sim.queue.context.tokens]).toEqual([CONTEXT, Math.max(...contexts)]);
  const jobs = [0, 1, 2, 3].flatMap((seed) => LONG_JOBS.map(({ prompt }) => jobOf(prompt.with(0, seed), 50, seed)));
  const outcomes = jobs.map((job) => sim.submit(job));
  await sim.clock.advance(30_000);
  expect(await Promise.all(outcomes)).toEqual(jobs.map((job) => ({ values: expectedFor(job) })));
  expect(new Set(sim.steps.map(({ epoch }) => epoch)).size).toBe(2);
});

it.each([0.2, 1, 2.5])("leaves room for a model of %s times its size that is listed beside it", async (share) => {
  const { sim, ask } = await started([]);
  const other = sim.addModel("other", { block: { ...block, bytes: share * block.bytes } });
  sim.join("a", 6 * LAYERS);
  await sim.clock.advance(2000);
  expect([sim.model.state, other.state]).toEqual(["ready", "ready"]);
  await ask(other);
  expect(sim.plans).toHaveLength(1);
});

it("takes turns with a model that would need over half of it, and comes back whole", async () => {
  const { sim, ask } = await started([6 * LAYERS]);
  const before = sim.deployment.contextTokens;
  const other = sim.addModel("other", { block: { ...block, bytes: 4 * block.bytes } });
  await ask(other);
  await sim.clock.advance(600_000);
  expect([sim.model.state, sim.queue.context.tokens]).toEqual(["swapped", before]);
  await ask(sim.model);
  expect([other.state, sim.deployment.contextTokens >= before]).toEqual(["swapped", true]);
});

it("gives a later model only the memory that it needs, and takes that back when it has gone", async () => {
  const { sim, ask } = await started([6 * LAYERS]);
  const before = sim.deployment.contextTokens;
  const other = sim.addModel("other", { block: { ...block, bytes: 2 * block.bytes } });
  await ask(other);
  await ask(sim.model);
  expect([sim.model.state, other.state]).toEqual(["ready", "ready"]);
  expect(sim.deployment.contextTokens).toBeLessThan(before);
  expect(sim.deployment.contextTokens).toBeGreaterThan(0.85 * roomIn(4 * LAYERS));
  await other.unload();
  await sim.clock.advance(2000);
  expect([sim.deployment.contextTokens, sim.plans.length]).toEqual([before, 3]);
});

it.each([true, false])("is shared about equally by two such models (listed together: %s)", async (together) => {
  const { sim, ask } = await started(together ? [] : [8 * LAYERS]);
  const other = sim.addModel("other", growing);
  if (together) sim.join("a", 8 * LAYERS);
  await sim.clock.advance(2000);
  await ask(other);
  for (const { state, deployment } of [sim.model, other])
    expect([state, deployment.contextTokens > 0.33 * roomIn(7 * LAYERS)]).toEqual(["ready", true]);
});

it("moves layers to a slower node for an agent's context, and few beyond it", () => {
  const footprint = footprintOf(40, block);
  const fixed = { footprints: { cpu: footprint, gpu: footprint }, contextTokens: 8192, objective: "latency" };
  const requirements = {
    ...fixed,
    longer: { mostTokens: 262_144, at: (contextTokens) => ({ ...fixed, contextTokens }) },
  };
  const nodeOf = (id, flops, megabytes) => ({
    device: "cpu",
    threads: 1,
    flops,
    memory: [{ id, bytes: megabytes * 1e6 }],
  });
  const contextWith = (megabytes, slowdown) =>
    longestFit([nodeOf("fast", slowdown, megabytes), nodeOf("slow", 1, 10_000)], requirements, 0.5).contextTokens;
  expect(contextWith(150, 1)).toBe(262_144);
  expect(contextWith(150, 5)).toBe(32_768);
  expect(contextWith(100, 50)).toBeLessThan(16_384);
  expect(contextWith(400, 5) / 4096).toBeCloseTo(22, -0.7);
});

it("takes a model out of memory when its time is up, but not while it is wanted", async () => {
  const { sim, ask } = await started([3 * LAYERS]);
  sim.deployment.keepFor(60_000);
  await sim.clock.advance(59_000);
  expect(sim.model.state).toBe("ready");
  await sim.clock.advance(2000);
  expect([sim.model.state, sim.nodes[0].loaded]).toEqual(["swapped", []]);
  await ask(sim.model);
  await sim.clock.advance(600_000);
  expect(sim.model.state).toBe("ready");

  const outcome = sim.submit(JOB);
  sim.deployment.keepFor(0);
  await sim.clock.advance(20_000);
  expect([await outcome, sim.model.state]).toEqual([{ values: expectedFor(JOB) }, "ready"]);
});
