import { expect, it } from "vitest";
import { FULL } from "../support/fixtures.js";
import { CONTEXT, expectedFor, jobOf, POISON, Simulation } from "../support/simulation.js";

const SCHEDULES = FULL ? 1200 : 400;
const HOUR_MS = 3_600_000;

async function started(names, layers = undefined, options = {}) {
  const sim = new Simulation(1, options);
  const nodes = [...names].map((name) => sim.join(name, layers));
  await sim.clock.advance(1000);
  return { sim, nodes };
}

const holders = (sim) => sim.ring.plan.stages.map(({ node }) => node.id).join("");

/** Runs one random schedule of jobs and faults. Returns counts that show what it exercised. */
async function runSchedule(seed, options = {}) {
  const sim = new Simulation(seed, {
    kvTokens: CONTEXT * (1 + (seed % 3)),
    chunkTokens: [7, 24, 128][seed % 5] ?? 16,
    ...options,
  });
  if (options.draft) sim.stepMsOf = ({ isDraft }) => (isDraft ? 0.1 : 20);
  const { random, clock } = sim;
  const below = (n) => Math.floor(random() * n);
  const pick = (items) => items[below(items.length)];
  // Some rings have no node to spare, and must wait for one to return.
  const size = 1 + below(4);
  const layers = pick([6, Math.ceil(6 / size)]);
  const join = () => sim.join(`n${sim.nodes.length}`, layers);
  for (let n = 0; n < size; n++) join();
  await clock.advance(1000);

  const outcomes = [];
  const shared = Array.from({ length: 70 }, () => below(POISON));
  for (let n = options.draft ? 1 + below(2) : 2 + below(9); n > 0; n--) {
    const prompt = [
      ...shared.slice(0, below(2) * below(70)),
      ...Array.from({ length: 1 + below(40) }, () => below(POISON)),
    ];
    const job = below(6)
      ? jobOf(prompt, 1 + below(50), below(1000), below(4) > 0)
      : { prompt, task: { type: "score", targets: prompt.map(() => below(POISON)) } };
    const cancel = new AbortController();
    const startMs = below(400);
    clock.after(startMs, () =>
      outcomes.push(sim.submit(job, cancel.signal).then((outcome) => ({ job, cancel, ...outcome }))),
    );
    if (below(5) === 0) clock.after(startMs + below(300), () => cancel.abort(new Error("cancelled")));
  }

  const kill = (noticeMs) => (node) => {
    node.die(noticeMs);
    clock.after(below(8000), join);
  };
  const leave = (node) => {
    node.leave();
    clock.after(below(8000), join);
  };
  // Three crashes with no progress between them rightly fail a request, so a schedule has two at most.
  const crashes = [
    kill(5),
    kill(4000),
    (node) => (node.mishap = "fail"),
    (node) => (node.mishap = "repeat"),
    (node) => (node.mishap = "memory"),
    (node) => node.disconnect(below(8000), pick([5, 4000])),
  ];
  const events = [(node) => node.stall(below(40_000)), join, leave, () => sim.pauseGateway(below(8000))];
  for (const fault of [
    ...Array.from({ length: below(3) }, () => pick(crashes)),
    ...Array.from({ length: below(4) }, () => pick(events)),
  ]) {
    clock.after(below(700), () => fault(pick(sim.nodes)));
  }

  let replays = 0;
  sim.ring.prependListener("down", () => (replays += Number(sim.queue.load.running > 0)));
  await clock.advance(HOUR_MS);
  expect(sim.queue.load, `schedule ${seed}`).toMatchObject({ running: 0, waiting: 0, usedPages: 0 });
  expect(sim.deployment.status.state, `schedule ${seed}`).toBe("ready");
  for (const { job, cancel, values, error } of await Promise.all(outcomes)) {
    if (error) expect(error, `schedule ${seed}`).toBe(cancel.signal.reason);
    expect(values, `schedule ${seed}`).toEqual(expectedFor(job).slice(0, error ? values.length : undefined));
  }
  return { replays, plans: sim.plans, ...sim.queue.tally };
}

it(`ends ${SCHEDULES} schedules of stalls, crashes, stale steps, pauses, joins and cancels with the fault-free tokens`, async () => {
  const runs = [];
  for (let seed = 0; seed < SCHEDULES; seed++) runs.push(await runSchedule(seed));
  expect(runs.filter(({ replays }) => replays > 0).length).toBeGreaterThan(SCHEDULES / 4);
  expect(runs.filter(({ cachedTokens }) => cachedTokens > 0).length).toBeGreaterThan(SCHEDULES / 4);
  expect(
    runs.filter((run) => run.acceptedDraftTokens > 0 && run.acceptedDraftTokens < run.draftedTokens).length,
  ).toBeGreaterThan(SCHEDULES / 8);
});

it(`ends ${SCHEDULES / 2} such schedules on tensor-parallel groups, alone and beside single nodes`, async () => {
  const runs = [];
  for (let seed = 0; seed < SCHEDULES / 2; seed++)
    runs.push(await runSchedule(seed, { tensorParallel: 2 + (seed % 3) }));
  const count = (test) =>
    runs.filter(({ replays, plans }) => replays > 0 && plans.some(({ stages }) => test(stages))).length;
  expect(count((stages) => stages.some(({ slice }) => slice))).toBeGreaterThan(SCHEDULES / 8);
  expect(count((stages) => stages.some(({ slice }) => slice) && stages.some(({ slice }) => !slice))).toBeGreaterThan(5);
});

it(`ends ${SCHEDULES / 2} such schedules with a draft model`, async () => {
  const runs = [];
  for (let seed = 0; seed < SCHEDULES / 2; seed++) {
    runs.push(await runSchedule(seed, { draft: "small", tensorParallel: seed % 4 === 0 ? 2 : undefined }));
  }
  const drafted = runs.filter((run) => run.acceptedDraftTokens > 0 && run.acceptedDraftTokens < run.draftedTokens);
  expect(drafted.length).toBeGreaterThan(SCHEDULES / 16);
});

it("fails a request that crashes nodes when alone, and finishes its batch-mates", async () => {
  const { sim } = await started("ab");
  sim.ring.on("down", ({ fault }) => fault && sim.clock.after(100, () => sim.join(`n${sim.nodes.length}`)));
  const innocent = [jobOf([1, 2, 3], 30), jobOf([4, 5], 30)];
  const [first, poisoned, last] = [innocent[0], jobOf([6, POISON], 5), innocent[1]].map((job) => sim.submit(job));
  await sim.clock.advance(HOUR_MS);
  expect((await poisoned).error.code).toBe("request_crashed_node");
  expect(await Promise.all([first, last])).toEqual(innocent.map((job) => ({ values: expectedFor(job) })));
  expect(sim.nodes.filter((node) => !node.alive)).toHaveLength(3);
});

it("keeps a request through any number of crashes while it makes progress", async () => {
  const { sim } = await started("abcdef");
  const job = jobOf([1, 2, 3], 150);
  const outcome = sim.submit(job);
  for (const node of sim.nodes.slice(1)) {
    await sim.clock.advance(400);
    expect(sim.queue.load.running).toBe(1);
    node.die(5);
  }
  await sim.clock.advance(HOUR_MS);
  expect(await outcome).toEqual({ values: expectedFor(job) });
});

it("waits a bounded time for memory, says how much is missing, and heals", async () => {
  const { sim, nodes } = await started("ab", 3, { recoveryTimeoutMs: 5000 });
  const job = jobOf([1, 2, 3], 150);
  const outcome = sim.submit(job);
  nodes[1].die(5);
  await sim.clock.advance(4900);
  expect(sim.queue.load.waiting).toBe(1);
  await sim.clock.advance(1000);
  expect((await outcome).error.message).toMatch(
    /node b .* was lost; the model does not fit on 1 node: 3 MiB of memory is missing/,
  );
  expect(() => sim.submit(job)).toThrow(/memory is missing/);

  sim.join("b", 3);
  await sim.clock.advance(1000);
  const healed = sim.submit(job);
  await sim.clock.advance(HOUR_MS);
  expect(await healed).toEqual({ values: expectedFor(job) });
});

it("does not let a flapping node keep the ring replanning, and takes it back once it is steady", async () => {
  const { sim } = await started("ab");
  for (let flap = 0; flap < 200; flap++) {
    const node = sim.join("c");
    await sim.clock.advance(5000);
    node.die(5);
    await sim.clock.advance(1000);
  }
  expect(sim.plans.length).toBeLessThanOrEqual(5);
  sim.join("c");
  await sim.clock.advance(HOUR_MS);
  expect(holders(sim)).toBe("abc");
});

it("does not take a slow step for a fault", async () => {
  const { sim, nodes } = await started("ab");
  const job = jobOf([1, 2, 3], 20);
  const outcome = sim.submit(job);
  nodes[1].stall(HOUR_MS / 2);
  await sim.clock.advance(HOUR_MS);
  expect([await outcome, sim.plans.length]).toEqual([{ values: expectedFor(job) }, 1]);
});

it("holds back only the first plan for --min-nodes", async () => {
  const { sim, nodes } = await started("ab", 6, { minNodes: 3 });
  expect(sim.deployment.status).toMatchObject({
    state: "waiting",
    reason: expect.stringMatching(/^2 of the 3 nodes asked for/),
  });
  sim.join("c");
  await sim.clock.advance(1000);
  nodes[0].die(5);
  await sim.clock.advance(1000);
  expect(sim.plans.map(({ stages }) => stages.length)).toEqual([3, 2]);
});

it("keeps serving when a newcomer's link fails its check, and uses the node once the link works", async () => {
  const { sim } = await started("ab");
  sim.unreachable = (_, to) => to === "c";
  const { member } = sim.join("c");
  await sim.clock.advance(2000);
  expect(sim.deployment.problemOf(member)).toMatch(/node b cannot reach node c at c:1: .*firewall.*--advertise/);
  await sim.clock.advance(HOUR_MS);
  expect(sim.plans).toHaveLength(1);
  sim.unreachable = () => false;
  await sim.clock.advance(HOUR_MS);
  expect(holders(sim)).toBe("abc");
});

it("keeps a leaving node that nothing can replace until its requests have ended", async () => {
  const { sim, nodes } = await started("ab", 3);
  const job = jobOf([1, 2, 3], 150);
  const outcome = sim.submit(job);
  nodes[0].leave();
  await sim.clock.advance(10_000);
  expect([await outcome, nodes[0].alive]).toEqual([{ values: expectedFor(job) }, false]);
});
