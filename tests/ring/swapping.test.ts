// Several models on the simulated cluster: who has the memory, and that one's trouble is not another's.
import { describe, expect, it } from "vitest";
import { withLayerBytes } from "../../gateway/ring/requirements.js";
import { Failure_Kind } from "../../shared/generated/ring_service.js";
import { expectBalanced } from "../support/ledger-check.js";
import { BLOCK } from "../support/simulated-model.js";
import { CONTEXT, expectedFor, jobOf, POISON, Simulation } from "../support/simulation.js";

const MINUTE_MS = 60_000;
const JOB = jobOf([1, 2, 3], 20);

/** Two nodes with room for `fit` models together. The first model's options come first. */
async function started(fit, ...models) {
  const sim = new Simulation(1, models[0]);
  const all = [sim.model, ...models.slice(1).map((options, index) => sim.addModel("BCDE"[index], options))];
  const nodes = ["a", "b"].map((name) => sim.join(name, 3 * fit));
  await sim.clock.advance(2000);
  async function ask(model, job = JOB) {
    const outcome = model.submit(job);
    await sim.clock.advance(2000);
    expect(await outcome).toEqual({ values: expectedFor(job, model.name) });
  }
  return { sim, all, nodes, ask, states: () => all.map(({ state }) => state).join(" ") };
}

/** Keeps two requests in progress at all times. Returns when each ended. */
function keepBusy(sim, model) {
  const endedMs = [];
  async function client(job) {
    for (;;) {
      const outcome = await model.submit(job);
      if (outcome.error) return sim.fail(outcome.error);
      endedMs.push(sim.clock.nowMs());
    }
  }
  for (const tokens of [30, 47]) void client(jobOf([1, 2], tokens));
  return endedMs;
}

const failToLoad =
  (name) =>
  ({ cache }) => {
    if (cache.model.manifest.name === name) throw new Error("a tensor is damaged");
    return true;
  };

it("leaves out an adapter that does not fit, until a node brings the memory", async () => {
  const { sim, all, ask } = await started(2, {});
  const { deployment } = all[0];
  const alone = deployment.options.requirements;
  const [large, small] = ["a", "b"].map((digit) => ({ fingerprint: digit.repeat(16), weights: [] }));
  const served = () => [large, small].map(({ fingerprint }) => deployment.serves(fingerprint));
  deployment.setAdapters([large, small], (some) =>
    withLayerBytes(
      alone,
      alone.footprints.cpu.blocks.map(({ bytes }) => (some.includes(large) ? 4 * bytes : some.length)),
    ),
  );
  const refused = all[0].submit({ ...JOB, adapter: large.fingerprint });
  await ask(all[0]);
  expect((await refused).error.message).toMatch(/no memory left for the adapter/);
  expect(served()).toEqual([false, true]);
  const third = sim.join("c", 60);
  await sim.clock.advance(MINUTE_MS);
  expect(served()).toEqual([true, true]);
  third.die(5);
  await sim.clock.advance(MINUTE_MS);
  await ask(all[0]);
  expect(served()).toEqual([false, true]);
});

it("takes up an adapter that was left out when another model frees the memory", async () => {
  const { sim, all } = await started(2, {}, {});
  const { deployment } = all[0];
  const alone = deployment.options.requirements;
  const adapter = { fingerprint: "a".repeat(16), weights: [] };
  deployment.setAdapters([adapter], (some) =>
    withLayerBytes(
      alone,
      alone.footprints.cpu.blocks.map(({ bytes }) => (some.length * bytes) / 2),
    ),
  );
  await sim.clock.advance(2000);
  expect([deployment.adapters.leavesOut(adapter.fingerprint), all[1].state]).toEqual([true, "ready"]);
  await all[1].unload();
  await sim.clock.advance(2000);
  expect(deployment.serves(adapter.fingerprint)).toBe(true);
});

describe("with room for all", () => {
  it("moves no model's layers or KV as others come and go, and frees their memory", async () => {
    const { sim, all, ask } = await started(4, { kvTokens: "auto" }, {});
    const job = jobOf(Array(60).fill(1), 5);
    await ask(all[0], job);
    for (let cycle = 0; cycle < 50; cycle++) {
      const model = sim.addModel(`m${cycle}`, { kvTokens: "auto" });
      await ask(model, jobOf([1], 2));
      await model.unload();
    }
    await ask(all[0], job);
    expect(all.map(({ plans }) => plans.length)).toEqual([1, 1]);
    expect(all[0].queue.tally.cachedTokens).toBe(48);
    expectBalanced(sim);
  });

  it("leaves later models their share when it sizes the first one's KV from memory", async () => {
    const options = { kvTokens: "auto", block: { ...BLOCK, bytes: 5e5, kvBytes: 300 } };
    const { all, states } = await started(3, options, options, options);
    expect(states()).toBe("ready ready ready");
    for (const { plans } of all) expect(plans.map(({ kvTokens }) => kvTokens > CONTEXT)).toEqual([true]);
  });

  it("shrinks an idle model's KV before it evicts anything", async () => {
    const { sim, all, ask } = await started(2, { kvTokens: "auto", block: { ...BLOCK, bytes: 5e5, kvBytes: 400 } });
    const later = sim.addModel("later");
    await ask(later);
    expect([all[0].state, all[0].plans.map(({ kvTokens }) => kvTokens > CONTEXT)]).toEqual(["ready", [true, false]]);
    expectBalanced(sim);
  });
});

describe("without room for all", () => {
  it("starts with the first that fit, and evicts the least recently used", async () => {
    const { sim, all, ask, states } = await started(2, {}, {}, {});
    expect(states()).toBe("ready ready swapped");
    for (const model of [all[1], all[0], all[2]]) await ask(model);
    expect(states()).toBe("ready swapped ready");
    await ask(all[1]);
    expect(states()).toBe("swapped ready ready");
    expectBalanced(sim);
  });

  it("spares a model whose memory would not help", async () => {
    const { all, ask, states } = await started(1, { block: { ...BLOCK, bytes: 1e5 } }, {}, {});
    for (const model of all) await ask(model);
    expect(states()).toBe("ready swapped ready");
  });

  it("brings a model back when an unload makes room", async () => {
    const { sim, all } = await started(1, {}, {});
    await all[0].unload();
    await sim.clock.advance(1000);
    expect(all[1].state).toBe("ready");
  });

  it("never evicts a pinned model, and says so to one that needs its memory", async () => {
    const { all, states } = await started(1, {}, { pinned: true });
    expect(states()).toBe("waiting ready");
    expect(() => all[0].submit(JOB)).toThrow(/memory is missing.*; B is pinned, so it keeps its memory/);
  });

  it("lets a busy model finish, however long that takes", async () => {
    const { sim, all, nodes } = await started(1, {}, {});
    const first = all[0].submit(JOB);
    nodes[1].stall(30 * MINUTE_MS);
    const second = all[1].submit(JOB);
    await sim.clock.advance(29 * MINUTE_MS);
    expect(all[1].deployment.status).toMatchObject({
      state: "swapped",
      reason: expect.stringMatching(/memory that simulated/),
    });
    await sim.clock.advance(2 * MINUTE_MS);
    expect(await Promise.all([first, second])).toEqual(all.map(({ name }) => ({ values: expectedFor(JOB, name) })));
    expect(all[0].plans).toHaveLength(1);
  });

  it("takes the place of whichever busy model becomes idle first", async () => {
    for (const quick of [0, 1]) {
      const sim = new Simulation(1, { obstacleOn: ({ device }) => (device === "cpu" ? undefined : "it needs a CPU") });
      const all = [
        sim.model,
        sim.addModel("B", { obstacleOn: ({ device }) => (device === "cpu" ? "it needs a GPU" : undefined) }),
      ];
      const nodes = [sim.join("a"), sim.join("b", 6, { device: "webgpu" })];
      await sim.clock.advance(1000);
      nodes[quick].stall(2000);
      nodes[1 - quick].stall(10 * MINUTE_MS);
      for (const model of all) void model.submit(JOB);
      const later = sim.addModel("later");
      void later.submit(JOB);
      await sim.clock.advance(4000);
      expect([all[quick].state, later.queue.tally.generatedTokens]).toEqual(["swapped", 20]);
    }
  });

  it("gives models that are always wanted turns of some seconds, each with progress", async () => {
    const { sim, all } = await started(1, {}, {}, {});
    const ended = all.map((model) => keepBusy(sim, model));
    await sim.clock.advance(MINUTE_MS);
    for (const [index, { plans }] of all.entries()) {
      expect(plans.length).toBeGreaterThanOrEqual(3);
      expect(plans.length).toBeLessThanOrEqual(5);
      expect(ended[index].length).toBeGreaterThan(10 * plans.length);
    }
  });

  it("does not let small models starve one that needs the memory of both", async () => {
    const half = { block: { ...BLOCK, bytes: 5e5 } };
    const { sim, all } = await started(1, half, half, half, {});
    for (const model of all.slice(0, 3)) keepBusy(sim, model);
    await sim.clock.advance(7000);
    let outcome;
    void all[3].submit(JOB).then((result) => (outcome = result));
    await sim.clock.advance(20_000);
    expect(outcome).toEqual({ values: expectedFor(JOB, "D") });
  });

  it("takes no memory for a model until its layers have been fetched", async () => {
    const { sim, all, nodes, ask } = await started(1, {});
    const { fetcher } = nodes[0].host;
    const { fetch } = fetcher;
    fetcher.fetch = (request) => sim.sleep(5 * MINUTE_MS).then(() => fetch(request));
    const later = sim.addModel("later");
    later.deployment.once("live", later.deployment.claim());
    await sim.clock.advance(4 * MINUTE_MS);
    await ask(all[0]);
    expect([all[0].plans.length, later.state]).toEqual([1, "loading"]);
    await sim.clock.advance(MINUTE_MS);
    expect([all[0].state, later.state]).toEqual(["swapped", "ready"]);
  });

  it("evicts an idle model so that a reply survives the loss of a node", async () => {
    const { sim, all, nodes, states } = await started(2, {}, {});
    const job = jobOf([1, 2, 3], 100);
    const outcome = all[1].submit(job);
    await sim.clock.advance(100);
    nodes[0].die(5);
    await sim.clock.advance(5000);
    expect([await outcome, states()]).toEqual([{ values: expectedFor(job, "B") }, "swapped ready"]);
  });
});

describe("a model that takes minutes to load", () => {
  const LOAD_MS = 3 * MINUTE_MS;
  /** Returns the names of the models that the nodes load from now on. */
  function slowToLoad(nodes, slow) {
    const loads = [];
    for (const node of nodes) {
      node.loadMsOf = ({ cache }) => {
        loads.push(cache.model.manifest.name);
        return loads.at(-1) === slow.name ? LOAD_MS : 0;
      };
    }
    return loads;
  }

  it("is not evicted half loaded when its client gives up and asks again", async () => {
    const { sim, all, nodes } = await started(1, {}, {});
    const loads = slowToLoad(nodes, all[1]);
    const impatient = new AbortController();
    void all[1].submit(JOB, impatient.signal);
    await sim.clock.advance(2 * MINUTE_MS);
    const small = all[0].submit(JOB);
    impatient.abort();
    await sim.clock.advance(MINUTE_MS + 10_000);
    const again = all[1].submit(JOB);
    await sim.clock.advance(LOAD_MS);
    expect(await Promise.all([small, again])).toEqual(all.map(({ name }) => ({ values: expectedFor(JOB, name) })));
    expect(loads).toEqual(["B", "B", "simulated", "simulated"]);
  });

  it("is not evicted while a reply waits for it to reload", async () => {
    const { sim, all, nodes } = await started(1, {}, {});
    const job = jobOf([1, 2, 3], 150);
    const outcome = all[0].submit(job);
    const loads = slowToLoad([...nodes, sim.join("c", 2)], all[0]);
    await sim.clock.advance(10_000);
    expect(all[0].queue.load.waiting).toBe(1);
    void all[1].submit(JOB);
    await sim.clock.advance(LOAD_MS + 20_000);
    expect([await outcome, loads]).toEqual([
      { values: expectedFor(job) },
      [...Array(3).fill("simulated"), ...Array(3).fill("B")],
    ]);
  });

  it("is not loaded again after a dropped link, although another model has since taken memory", async () => {
    const { sim, all, nodes, ask } = await started(3, { kvTokens: "auto", block: { ...BLOCK, kvBytes: 600 } });
    await ask(sim.addModel("later", { block: { ...BLOCK, bytes: 3e5 } }));
    const loads = slowToLoad(nodes, all[0]);
    sim.ring.emit("mishap", { plan: sim.ring.current, kind: Failure_Kind.LINK, reason: "it was reset" });
    await ask(all[0]);
    expect([all[0].plans.length, loads]).toEqual([2, []]);
  });

  it("keeps its KV when it is pinned and another model can go instead", async () => {
    const pinned = { pinned: true, kvTokens: "auto", block: { ...BLOCK, bytes: 5e5, kvBytes: 200 } };
    const { sim, all, ask, states } = await started(2, pinned);
    const others = [6e5, 6e5].map((bytes, n) => sim.addModel(`m${n}`, { block: { ...BLOCK, bytes } }));
    for (const model of others) await ask(model);
    expect([states(), all[0].plans.length, others[0].state]).toEqual(["ready", 1, "swapped"]);
  });
});

describe("one model's trouble", () => {
  it("affects no other when it cannot fit or load", async () => {
    const { sim, all, nodes, ask } = await started(2, {});
    for (const node of nodes) node.hasRoomFor = failToLoad("broken");
    const others = [sim.addModel("huge", { block: { ...BLOCK, bytes: 1e7 } }), sim.addModel("broken")];
    for (const { deployment } of others) deployment.claim();
    await sim.clock.advance(10 * MINUTE_MS);
    await ask(all[0]);
    expect([all[0].plans.length, all[0].deployment.problemOf(nodes[0].member)]).toEqual([1, undefined]);
    expect(others[0].deployment.status.reason).toMatch(/does not fit on 2 nodes/);
    expect(others[1].plans).toEqual([]);
  });

  it("keeps no memory when it is pinned and cannot load", async () => {
    const { sim, all, nodes, ask } = await started(1, {});
    for (const node of nodes) node.hasRoomFor = failToLoad("broken");
    sim.addModel("broken", { pinned: true });
    await sim.clock.advance(1000);
    await ask(all[0]);
    expectBalanced(sim);
  });

  it("fails a request that kills nodes, and not another model's long prompt beside it", async () => {
    const { sim, all } = await started(4, {}, { chunkTokens: 150 });
    sim.cluster.on("fault", (text) => text.includes("was lost") && sim.join(`n${sim.nodes.length}`, 12));
    const innocent = jobOf(Array(150).fill(2), 5);
    const outcomes = [all[1].submit(innocent), all[0].submit(jobOf([6, POISON], 5))];
    await sim.clock.advance(60 * MINUTE_MS);
    expect(await outcomes[0]).toEqual({ values: expectedFor(innocent, "B") });
    expect((await outcomes[1]).error.code).toBe("request_crashed_node");
  });
});

it("keeps a model in memory between two parts of one request, as between a picture's tiles and its reply", async () => {
  const { sim, all, states } = await started(1, {}, {});
  const [{ signal }, owner] = [new AbortController(), {}];
  all[0].queue.submitAll([JOB], signal, owner);
  all[0].queue.expect(owner, signal);
  const waiting = all[1].submit(JOB);
  await sim.clock.advance(MINUTE_MS);
  expect([all[0].state, all[1].queue.tally.generatedTokens]).toEqual(["ready", 0]);
  all[0].queue.submitAll([JOB], signal, owner);
  await sim.clock.advance(MINUTE_MS);
  expect(await waiting).toEqual({ values: expectedFor(JOB, all[1].name) });
  expect([states(), all[0].plans.length, all[0].queue.tally.generatedTokens]).toEqual(["swapped ready", 1, 40]);
});
