// Which nodes form tensor-parallel groups, on a simulated cluster.
import { expect, it } from "vitest";
import { expectedFor, jobOf, Simulation } from "../support/simulation.js";

/** Each node is `[name, layers that it has room for, what it says of itself]`. A layer takes `layerMs` at a speed of 1. */
async function placed(options, nodes, layerMs = 10) {
  const sim = new Simulation(1, { minNodes: nodes.length, ...options });
  for (const [name, layers, hello] of nodes) {
    const speed = hello?.flops ?? 1;
    sim.join(name, layers, hello).timesOf = () => ({ decodeMs: layerMs / speed, prefillMs: layerMs / speed / 10 });
  }
  await sim.clock.advance(5000);
  return sim;
}

const shapeOf = ({ ring }) =>
  ring.current.stages
    .map(
      ({ node, layers, slice }) =>
        `${node.id}${layers.start}-${layers.end}${slice ? `×${slice.end - slice.start}` : ""}`,
    )
    .join(" ");
const LATENCY = { objective: "latency" };
const WIFI = { gatewayMs: 8 };

it.each([
  ["two like nodes", [["a"], ["b"]], "a0-6×2 b0-6×2"],
  [
    "shares by memory",
    [
      ["a", 1.5],
      ["b", 5],
    ],
    "a0-6×1 b0-6×3",
  ],
  ["no member that adds nothing", [["a"], ["b"], ["c"]], "a0-6×2 b0-6×2"],
  ["as many members as there are KV heads", [..."abcde"].map((name) => [name]), "a0-6×1 b0-6×1 c0-6×1 d0-6×1"],
  ["no member on Wi-Fi", [["a"], ["b", 6, WIFI], ["c"]], "a0-6×2 c0-6×2"],
  ["no member on a GPU", [["a"], ["b", 6, { device: "webgpu" }], ["c"]], "a0-6×2 c0-6×2"],
  [
    "a group beside a single node",
    [
      ["a", 2],
      ["b", 2],
      ["c", 2, { device: "webgpu" }],
    ],
    "c0-2 a2-6×2 b2-6×2",
  ],
])("forms for latency: %s", async (_, nodes, shape) => {
  const sim = await placed(LATENCY, nodes, 20);
  expect(shapeOf(sim)).toBe(shape);
  expect(sim.ring.current.grouping.prediction.gain).toBeGreaterThan(1.1);
  const job = jobOf([1, 2, 3], 20);
  const outcome = sim.submit(job);
  await sim.clock.advance(5000);
  expect(await outcome).toEqual({ values: expectedFor(job) });
});

it.each([
  [
    "over Wi-Fi",
    [
      ["a", 6, WIFI],
      ["b", 6, WIFI],
    ],
    10,
    /no group is predicted to pay: a layer takes 10 ms on the fastest node, and 22 ms/,
  ],
  ["for a small model", [["a"], ["b"]], 0.4, /no group is predicted to pay/],
  ["with a much slower node", [["a", 6, { flops: 5 }], ["b"]], 10, /no group is predicted to pay/],
  [
    "with a GPU",
    [
      ["a", 6, { flops: 2 }],
      ["b", 6, { device: "webgpu" }],
    ],
    10,
    /needs two CPU nodes/,
  ],
])("forms none %s, and says why", async (_, nodes, layerMs, reason) => {
  const sim = await placed(LATENCY, nodes, layerMs);
  expect([shapeOf(sim), sim.ring.current.grouping.whyPlain]).toEqual(["a0-6", expect.stringMatching(reason)]);
});

it("gives a faster member more of each layer", async () => {
  const sim = await placed({ tensorParallel: 2 }, [["a"], ["b", 6, { flops: 3 }]]);
  expect(shapeOf(sim)).toBe("a0-6×1 b0-6×3");
});

it("keeps a node with little room out of a group when the others are enough for every KV head", async () => {
  const sim = await placed({ tensorParallel: 5 }, [["a", 1, { flops: 2 }], ["b"], ["c"], ["d"], ["e"]]);
  expect(shapeOf(sim)).toBe("b0-5×1 c0-5×1 d0-5×1 e0-5×1 a5-6");
});

it("forms none for throughput, and measures nothing", async () => {
  const sim = await placed({}, [["a"], ["b"]]);
  expect([shapeOf(sim), sim.nodes[0].measured]).toEqual(["a0-3 b3-6", []]);
});

it("forms groups of a given size even at a loss, and smaller ones as nodes are lost", async () => {
  const sim = await placed(
    { tensorParallel: 3 },
    [..."abcd"].map((name) => [name]),
    0.4,
  );
  expect(shapeOf(sim)).toBe("d0-1 a1-6×2 b1-6×1 c1-6×1");
  expect(sim.ring.current.grouping.prediction.gain).toBeLessThan(1);
  for (const [lost, shape] of [
    [3, "a0-6×2 b0-6×1 c0-6×1"],
    [0, "b0-6×2 c0-6×2"],
    [2, "b0-6"],
  ]) {
    sim.nodes[lost].die(5);
    await sim.clock.advance(5000);
    expect(shapeOf(sim)).toBe(shape);
  }
});

it("leaves out a member that another cannot reach", async () => {
  const sim = new Simulation(1, { minNodes: 3, tensorParallel: 3 });
  sim.unreachable = (from, to) => from === "c" && to === "b";
  const faults = [];
  sim.cluster.on("fault", (message) => faults.push(message));
  for (const name of "abc") sim.join(name);
  await sim.clock.advance(1500);
  expect([shapeOf(sim), faults[0]]).toEqual(["a0-6×2 c0-6×2", expect.stringMatching(/node c cannot reach node b/)]);
});

it("moves to plain stages for as long as it is being trained", async () => {
  const sim = await placed(LATENCY, [["a"], ["b"]]);
  const release = sim.deployment.claimForTraining();
  await sim.clock.advance(5000);
  expect([shapeOf(sim), sim.ring.current.grouping.whyPlain]).toEqual(["a0-6", expect.stringMatching(/being trained/)]);
  release();
  await sim.clock.advance(5000);
  expect(shapeOf(sim)).toBe("a0-6×2 b0-6×2");
});

it("runs two models whose groups share nodes", async () => {
  const sim = await placed({ tensorParallel: 2 }, [
    ["a", 9],
    ["b", 9],
  ]);
  const other = sim.addModel("other", { tensorParallel: 2 });
  await sim.clock.advance(5000);
  const job = jobOf([1, 2, 3], 60);
  const outcomes = [sim.submit(job), other.submit(job)];
  await sim.clock.advance(60_000);
  expect(other.plans.at(-1).stages[1].slice).toEqual({ start: 2, end: 4, of: 4 });
  expect(await Promise.all(outcomes)).toEqual([{ values: expectedFor(job) }, { values: expectedFor(job, "other") }]);
});

it("frees the first member's device for other models when a silent member leaves the group no place", async () => {
  const sim = await placed({ tensorParallel: 2 }, [
    ["a", 3.1],
    ["b", 3.1],
  ]);
  const other = sim.addModel("other", { block: { bytes: 1000, kvBytes: 1, work: 1 } });
  await sim.clock.advance(5000);
  const job = jobOf([1, 2, 3], 60);
  void sim.submit(job);
  await sim.clock.advance(50);
  sim.nodes[1].die(4000);
  await sim.clock.advance(10_000);
  let outcome;
  void other.submit(job).then((ended) => (outcome = ended));
  await sim.clock.advance(10_000);
  expect([sim.model.state, outcome]).toEqual(["waiting", { values: expectedFor(job, "other") }]);
});

it("says why a node that joins later forms no group", async () => {
  const sim = await placed(LATENCY, [["a"]]);
  sim.join("b", 6, WIFI).timesOf = sim.nodes[0].timesOf;
  await sim.clock.advance(60_000);
  expect([sim.plans.length, sim.ring.whyPlain]).toEqual([1, expect.stringMatching(/no group is predicted to pay/)]);
});
