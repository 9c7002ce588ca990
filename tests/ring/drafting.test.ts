// When a draft model is used and what it gains, on a simulated clock.
import { expect, it } from "vitest";
import { expectedFor, jobOf, LAYERS, Simulation } from "../support/simulation.js";

const STEP_MS = 240;
/** An even seed gives text with no pattern, which only a copy of the model guesses. */
const jobs = (count, tokens = 70) =>
  Array.from({ length: count }, (_, index) => jobOf([1 + index, 2, 3], tokens, 2 * index));
const [TWIN, STRANGER] = ["simulated", "stranger"];

async function ringWith(draft, { names = "a", guessMs = 15, rowShare = 0.05 } = {}) {
  const sim = new Simulation(1, { draft, minNodes: names.length });
  sim.stepMsOf = ({ isDraft, layers }, tokens) =>
    ((isDraft ? guessMs : STEP_MS) * (1 + rowShare * (tokens - 1)) * (layers.end - layers.start)) / LAYERS;
  for (const name of names) sim.join(name);
  await sim.clock.advance(2000);
  return sim;
}

/** How long they take, one after another. */
async function timeOf(sim, all) {
  let totalMs = 0;
  for (const job of all) {
    const startedMs = sim.clock.nowMs();
    const outcome = sim.submit(job).finally(() => (totalMs += sim.clock.nowMs() - startedMs));
    await sim.clock.advance(100_000);
    expect(await outcome).toEqual({ values: expectedFor(job) });
  }
  return totalMs;
}

async function gainOf(draft, options) {
  return (
    (await timeOf(await ringWith(undefined, options), jobs(4))) /
    (await timeOf(await ringWith(draft, options), jobs(4)))
  );
}

it.each(["a", "ab"])("is much faster with a draft model that guesses well, on nodes %s", async (names) => {
  expect(await gainOf(TWIN, { names })).toBeGreaterThan(2.5);
});

it.each([
  ["guesses badly", STRANGER, {}],
  ["guesses badly for a pipeline", STRANGER, { names: "ab" }],
  ["is as slow as its target", TWIN, { guessMs: STEP_MS }],
  ["has guesses that cost a step each to check", TWIN, { rowShare: 1 }],
])("keeps 0.95 of its speed with a draft model that %s", async (_, draft, options) => {
  expect(await gainOf(draft, options)).toBeGreaterThan(0.95);
});

it("sends a window while an earlier one is being checked", async () => {
  const sim = await ringWith(TWIN, { names: "ab", guessMs: 3 });
  const { epoch } = sim.ring.current;
  let [returned, overlaps] = [0, 0];
  sim.ring.prependListener("result", () => {
    const inFlight = sim.steps.filter((step) => step.epoch === epoch).slice(returned++);
    overlaps += Number(inFlight.length > 1 && inFlight.every(({ sequences }) => sequences[0].tokens.length > 1));
  });
  await timeOf(sim, jobs(2));
  expect(overlaps).toBeGreaterThan(2);
});

it("does not run the draft model while the ring has several streams", async () => {
  const sim = await ringWith(TWIN);
  const outcomes = jobs(3).map((job) => sim.submit(job));
  await sim.clock.advance(60 * STEP_MS);
  expect(sim.steps.filter(({ epoch }) => epoch !== sim.ring.current.epoch)).toEqual([]);
  await sim.clock.advance(100_000);
  expect(await Promise.all(outcomes)).toEqual(jobs(3).map((job) => ({ values: expectedFor(job) })));
});

it("goes on without a draft model whose node has stalled", async () => {
  const sim = new Simulation(1, { draft: TWIN, minNodes: 2 });
  sim.stepMsOf = ({ isDraft }) => (isDraft ? 1e7 : STEP_MS);
  // The first has just the room for the target and its KV, so the second gets the draft model.
  sim.join("a", 5.51);
  sim.join("b", 0);
  await sim.clock.advance(2000);
  expect(sim.cluster.deployments.map(({ rings }) => rings[0].current.stages.map(({ node }) => node.id))).toEqual([
    ["a"],
    ["b"],
  ]);
  expect(await timeOf(sim, jobs(2))).toBeLessThan(1.05 * 2 * 70 * (STEP_MS + 3));
});

it("holds memory only while its target does", async () => {
  const sim = new Simulation(1, { draft: TWIN });
  const draftsLoaded = () => sim.nodes.flatMap(({ loaded }) => loaded).filter(({ isDraft }) => isDraft).length;
  sim.join("a", 3);
  await sim.clock.advance(2000);
  expect([sim.model.state, draftsLoaded()]).toEqual(["waiting", 0]);
  sim.join("b", 3);
  await sim.clock.advance(2000);
  expect([sim.model.state, draftsLoaded()]).toEqual(["ready", 1]);
  sim.deployment.keepFor(0);
  await sim.clock.advance(2000);
  expect([sim.model.state, draftsLoaded()]).toEqual(["swapped", 0]);
  sim.deployment.keepFor(Infinity);
  await timeOf(sim, jobs(1));
  expect([sim.model.state, draftsLoaded()]).toEqual(["ready", 1]);
});
