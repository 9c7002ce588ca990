import { expect, it } from "vitest";
import { FULL } from "../support/fixtures.js";
import { expectBalanced, guardMemory } from "../support/ledger-check.js";
import { BLOCK } from "../support/simulated-model.js";
import { CONTEXT, expectedFor, jobOf, POISON, Simulation } from "../support/simulation.js";

const SCHEDULES = FULL ? 1200 : 150;
const HOUR_MS = 3_600_000;

/** Runs one random schedule of models, jobs and faults. Returns counts that show what it exercised. */
async function runSchedule(seed) {
  const message = `schedule ${seed}`;
  const sim = new Simulation(seed, { replicas: [1, 2, "auto"][seed % 3] });
  const { random, clock } = sim;
  const below = (n) => Math.floor(random() * n);
  const pick = (items) => items[below(items.length)];
  const counts = { evictions: 0, shrinks: 0, unloads: 0, replicated: 0, moved: 0 };

  // Any one model fits beside the pinned one, which is small.
  const size = 1 + below(4);
  const layers = Math.ceil(pick([8, 8, 12, 20]) / size) + 1;
  const blocks = new Map([[sim.model.name, BLOCK]]);
  const join = () => guardMemory(sim, sim.join(`n${sim.nodes.length}`, layers), (name) => blocks.get(name));
  const models = [];
  function watch(model, pinned) {
    const { deployment, queue } = model;
    models.push(model);
    deployment.on("swapped", () => expect(pinned, message).toBe(false));
    deployment.on("live", () => (counts.replicated += Number(deployment.replicas.live.length > 1)));
    for (const ring of deployment.rings) {
      let kvTokens = 0;
      ring.on("live", (plan) => {
        counts.shrinks += Number(plan.kvTokens === CONTEXT && kvTokens > CONTEXT);
        ({ kvTokens } = plan);
      });
      ring.prependListener("down", ({ reason }) => {
        const { running, waiting } = queue.loadOf(ring);
        counts.moved += Number(running > 0 && deployment.isLive);
        if (!reason.includes("needed the memory")) return;
        counts.evictions++;
        expect([running, deployment.usage.yielding ? 0 : waiting], message).toEqual([0, 0]);
      });
    }
  }
  function load(pinned = false) {
    const name = `m${blocks.size}`;
    const block = pinned
      ? { ...BLOCK, bytes: 1e5 }
      : { ...BLOCK, bytes: pick([3e5, 6e5, 9e5]), kvBytes: pick([1, 80]) };
    blocks.set(name, block);
    const options = {
      block,
      pinned,
      kvTokens: pick([CONTEXT, "auto"]),
      mostContext: pick([undefined, 20_000]),
      replicas: pinned ? 1 : pick([1, 1, 2, "auto"]),
    };
    const model = sim.addModel(name, options);
    watch(model, pinned);
    if (below(2)) model.deployment.once("live", model.deployment.claim());
  }
  function unload() {
    if (models.length === 1) return;
    const [model] = models.splice(below(models.length), 1);
    void model.unload().then(() => counts.unloads++);
  }
  watch(sim.model, false);
  if (below(3) === 0) load(true);
  for (let n = below(3); n > 0; n--) load();
  for (let n = 0; n < size; n++) join();
  await clock.advance(2000);

  const spanMs = pick([500, 3000, 20_000]);
  const outcomes = [];
  const shared = Array.from({ length: 60 }, () => below(POISON));
  function submit() {
    const model = pick(models);
    // A model that cannot serve just now refuses at once, which other tests cover.
    if (model.state === "waiting") return;
    const prompt = [
      ...shared.slice(0, below(2) * below(60)),
      ...Array.from({ length: 1 + below(30) }, () => below(POISON)),
    ];
    const job = jobOf(prompt, 1 + below(60), below(1000));
    const cancel = new AbortController();
    outcomes.push(model.submit(job, cancel.signal).then((outcome) => ({ job, cancel, model, ...outcome })));
    if (below(6) === 0) clock.after(below(300), () => cancel.abort(new Error("cancelled")));
  }
  for (let n = 4 + below(14); n > 0; n--) clock.after(below(spanMs), submit);
  for (let n = below(5); n > 0; n--) clock.after(below(spanMs), pick([load, unload]));

  const replaced = (end) => (node) => {
    end(node);
    clock.after(below(8000), join);
  };
  const crashes = [
    replaced((node) => node.die(5)),
    replaced((node) => node.die(4000)),
    (node) => (node.mishap = "fail"),
    (node) => (node.mishap = "memory"),
    (node) => node.disconnect(below(8000), pick([5, 4000])),
  ];
  const events = [
    (node) => node.stall(below(20_000)),
    join,
    replaced((node) => node.leave()),
    () => sim.pauseGateway(below(8000)),
  ];
  for (const fault of [
    ...Array.from({ length: below(3) }, () => pick(crashes)),
    ...Array.from({ length: below(3) }, () => pick(events)),
  ]) {
    clock.after(below(spanMs), () => fault(pick(sim.nodes)));
  }

  await clock.advance(HOUR_MS).catch((cause) => {
    throw new Error(`${message}: ${cause.message}`, { cause });
  });
  expect(sim.cluster.deployments, message).toHaveLength(models.length);
  for (const { queue, state } of models) {
    expect(queue.load, message).toMatchObject({ running: 0, waiting: 0, usedPages: 0 });
    expect(["ready", "swapped"], message).toContain(state);
  }
  for (const { job, cancel, model, values, error } of await Promise.all(outcomes)) {
    if (error) expect(error, message).toBe(cancel.signal.reason);
    expect(values, message).toEqual(expectedFor(job, model.name).slice(0, error ? values.length : undefined));
  }
  expectBalanced(sim, message);
  return counts;
}

it(`ends ${SCHEDULES} schedules of loads, unloads, evictions, replicas and faults with the fault-free tokens and a balanced ledger`, {
  timeout: 600_000,
}, async () => {
  const runs = [];
  for (let seed = 0; seed < SCHEDULES; seed++) runs.push(await runSchedule(seed));
  const shareWith = (what) => runs.filter((counts) => counts[what] > 0).length / SCHEDULES;
  for (const what of ["evictions", "unloads", "replicated"]) expect(shareWith(what), what).toBeGreaterThan(0.2);
  for (const what of ["shrinks", "moved"]) expect(shareWith(what), what).toBeGreaterThan(0.02);
});
