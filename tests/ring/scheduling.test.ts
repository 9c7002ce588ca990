// What goes into steps, seen on the simulated ring.
import { describe, expect, it, vi } from "vitest";
import { expectedFor, jobOf, Simulation } from "../support/simulation.js";

async function watched(nodes, options) {
  const sim = new Simulation(1, options);
  for (const name of nodes) sim.join(name);
  await sim.clock.advance(1000);
  const send = vi.spyOn(sim.ring, "send");
  return { sim, steps: () => send.mock.calls.map(([sequences]) => sequences) };
}

const text = (length, seed) => Array.from({ length }, (_, index) => (index * index * seed + seed) % 11);

it("lets a long prompt delay a stream by no more than one chunk at each stage", async () => {
  const { sim, steps } = await watched("abc", { chunkTokens: 8, kvTokens: 640 });
  sim.submit(jobOf([1], 150));
  await sim.clock.advance(50);
  sim.submit(jobOf(text(150, 3), 1));
  await sim.clock.advance(10_000);
  const turns = steps().flatMap((step, index) => (step.some(({ id }) => id === 1) ? [index] : []));
  expect(Math.max(...turns.slice(1).map((turn, index) => turn - turns[index]))).toBe(3);
  expect(
    Math.max(
      ...steps()
        .flat()
        .map(({ tokens }) => tokens.length),
    ),
  ).toBe(8);
});

it("reads a prompt in longer chunks while no stream would wait for them", async () => {
  const { sim, steps } = await watched("a", { chunkTokens: undefined, kvTokens: 640 });
  sim.submit(jobOf(text(150, 3), 1));
  await sim.clock.advance(10_000);
  sim.submit(jobOf([1], 150));
  await sim.clock.advance(50);
  sim.submit(jobOf(text(150, 5), 1));
  await sim.clock.advance(10_000);
  const chunks = steps()
    .flat()
    .filter(({ id }) => id !== 2);
  expect(chunks.map(({ tokens }) => tokens.length)).toEqual([150, 128, 22]);
});

it("starves neither a long prompt among short ones nor a short one behind a long one", async () => {
  const { sim, steps } = await watched("a", { chunkTokens: 8, kvTokens: 4000 });
  sim.submit(jobOf(text(152, 3), 1));
  for (let n = 0; n < 60; n++) sim.submit(jobOf(text(8, n), 1));
  await sim.clock.advance(10_000);
  const order = steps().map(([{ id }]) => id);
  expect(order.indexOf(2)).toBe(1);
  expect(order.lastIndexOf(1)).toBeLessThan(2 * (152 / 8));
});

it("keeps a window of drafts in flight at every node", async () => {
  const { sim, steps } = await watched("abc", {});
  const job = jobOf([1, 2, 3], 150, 1);
  const outcome = sim.submit(job);
  let returned = 0;
  let mostInFlight = 0;
  sim.ring.prependListener("result", () => (mostInFlight = Math.max(mostInFlight, steps().length - returned++)));
  await sim.clock.advance(10_000);
  expect([await outcome, mostInFlight]).toEqual([{ values: expectedFor(job) }, 3]);
});

it("does not draft for text that does not repeat, or on a busy ring", async () => {
  const { sim } = await watched("ab", { kvTokens: 1000 });
  sim.submit(jobOf([1, 2, 3], 150, 2));
  await sim.clock.advance(10_000);
  for (const seed of [1, 3, 5, 7]) sim.submit(jobOf([1, 2, 3], 150, seed));
  await sim.clock.advance(500);
  expect([sim.queue.load.running, sim.queue.tally.draftedTokens]).toEqual([4, 0]);
});

describe("running ahead", () => {
  const isAhead = (step) => step.every(({ ahead }) => ahead);

  it("sends one node its streams' next step before their tokens are back, and none past their end", async () => {
    const { sim, steps } = await watched("a", { drafts: false });
    const jobs = [jobOf([1, 2, 3], 40, 1), jobOf([4, 5], 40, 2)];
    const outcomes = jobs.map((job) => sim.submit(job));
    await sim.clock.advance(10_000);
    expect(await Promise.all(outcomes)).toEqual(jobs.map((job) => ({ values: expectedFor(job) })));
    expect(steps().map(isAhead)).toEqual([false, false, ...Array(38).fill(true)]);
  });

  it("stops for a new prompt, and starts again after it", async () => {
    const { sim, steps } = await watched("a", { drafts: false });
    sim.submit(jobOf([1], 150));
    await sim.clock.advance(50);
    const sent = steps().length;
    sim.submit(jobOf([2], 5));
    await sim.clock.advance(10_000);
    expect(steps()[sent].map(({ id }) => id)).toEqual([1, 2]);
    expect([steps()[sent - 1], steps().at(-1)].map(isAhead)).toEqual([true, true]);
  });

  it("drops the step that follows an end token, and gives the next request its own tokens", async () => {
    const { sim, steps } = await watched("a", { drafts: false });
    const [first, second] = [jobOf([1, 2, 3], 40, 2), jobOf([1, 2, 3], 40, 2)];
    const tokens = expectedFor(first);
    const end = tokens.findIndex((token, index) => index > 2 && tokens.indexOf(token) === index);
    Object.assign(first.task, { endTokens: [tokens[end]], ignoreEnd: false });
    const stopped = sim.submit(first);
    await sim.clock.advance(10_000);
    expect([await stopped, steps().length]).toEqual([{ values: tokens.slice(0, end + 1) }, end + 2]);
    const next = sim.submit(second);
    await sim.clock.advance(10_000);
    expect(await next).toEqual({ values: tokens });
  });

  it("gives way to drafts", async () => {
    const { sim, steps } = await watched("a", {});
    const job = jobOf([1, 2, 3], 150, 1);
    const outcome = sim.submit(job);
    await sim.clock.advance(10_000);
    expect(await outcome).toEqual({ values: expectedFor(job) });
    expect(steps().some(isAhead)).toBe(true);
    expect(steps().length).toBeLessThan(100);
  });

  it.each([
    ["on two nodes", "ab", () => {}],
    ["under a penalty, which needs the token", "a", ({ sampling }) => Object.assign(sampling, { presencePenalty: 1 })],
    ["before min_tokens", "a", (task) => Object.assign(task, { minTokens: 20 })],
  ])("is not done %s", async (_, nodes, change) => {
    const { sim, steps } = await watched(nodes, { drafts: false });
    const job = jobOf([1], 20);
    change(job.task);
    sim.submit(job);
    await sim.clock.advance(10_000);
    expect(steps().map(isAhead)).toEqual(Array(20).fill(false));
  });
});

it("lets a reply whose pictures are being read begin during a drain, which waits for it", async () => {
  const { sim } = await watched("a", {});
  const [kept, left] = [new AbortController(), new AbortController()];
  const owner = {};
  sim.queue.expect(owner, kept.signal);
  sim.queue.expect({}, left.signal);
  const drained = vi.fn();
  void sim.queue.drain().then(drained);
  expect(() => sim.queue.expect({}, kept.signal)).toThrow(/shutting down/);
  await sim.clock.advance(1000);
  sim.queue.submitAll([jobOf([1], 5)], kept.signal, owner);
  await sim.clock.advance(1000);
  expect([sim.queue.tally.generatedTokens, drained.mock.calls.length]).toEqual([5, 0]);
  left.abort();
  await sim.clock.advance(1);
  expect(drained).toHaveBeenCalledOnce();
});

it("drafts while a constraint leaves a reply free, and takes back what it drafted past the first mask", async () => {
  const { sim, steps } = await watched("abc", {});
  const job = jobOf(Array(12).fill([1, 2, 3]).flat(), 100, 1);
  const heard = [];
  const everything = new Uint8Array(1024).fill(0xff);
  const isMasked = (count) => count % 20 >= 15;
  const constraint = { after: (token) => (isMasked(heard.push(token)) ? Promise.resolve(everything) : undefined) };
  const outcome = sim.submit({ ...job, task: { ...job.task, constraint } });
  await sim.clock.advance(20_000);
  const { values } = await outcome;
  expect([values, heard]).toEqual([expectedFor(job), values.slice(0, -1)]);
  const masked = steps()
    .flat()
    .filter(({ sampling }) => sampling?.allowed.length > 0);
  expect(masked.map(({ tokens }) => tokens.length)).toEqual(Array(25).fill(1));
  expect(sim.queue.tally.acceptedDraftTokens).toBeGreaterThan(0);
});
