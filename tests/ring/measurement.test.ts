// Placement by each node's measured speed on the model's own layers, on a simulated clock.
import { expect, it } from "vitest";
import { MEASURE_TIMEOUT_MS } from "../../gateway/cluster/measurements.js";
import { expectedFor, jobOf, LAYERS, Simulation } from "../support/simulation.js";

const holdersOf = ({ plans }) => plans.map(({ stages }) => stages.map(({ node }) => node.id).join());
const times = (decodeMs, prefillMs) => () => ({ decodeMs, prefillMs });
const never = () => new Promise(() => {});

/** Small matrices say that the GPU is ten times slower. */
function cpuAndGpu(sim, layers = LAYERS) {
  const cpu = sim.join("cpu", layers, { flops: 10 });
  cpu.timesOf = times(100, 25);
  const gpu = sim.join("gpu", layers, { device: "webgpu", flops: 1 });
  gpu.timesOf = times(10, 1);
  return { cpu, gpu };
}

it.each([[["cpu", "cpu"]], [["webgpu"]]])("asks nothing of %j", async (devices) => {
  const sim = new Simulation(1);
  const nodes = devices.map((device, index) => sim.join(`n${index}`, LAYERS, { device }));
  await sim.clock.advance(1000);
  expect([sim.model.state, nodes.flatMap(({ measured }) => measured)]).toEqual(["ready", []]);
});

it.each([
  ["at both", times(10, 1), "gpu"],
  ["at prompts, and a little slower at replies", times(110, 0.1), "cpu,gpu"],
  ["at replies, and far slower at prompts", times(10, 500), "cpu"],
])("makes one plan for a GPU that is faster %s", async (_name, timesOf, holders) => {
  const sim = new Simulation(1);
  cpuAndGpu(sim).gpu.timesOf = timesOf;
  await sim.clock.advance(5000);
  expect(holdersOf(sim)).toEqual([holders]);
});

it("judges each model by itself, and loads none until all are measured", async () => {
  const sim = new Simulation(1);
  const small = sim.addModel("small");
  const { gpu, cpu } = cpuAndGpu(sim, 3 * LAYERS);
  gpu.timesOf = async (name) => {
    await sim.sleep(2000);
    return name === "small" ? times(1000, 250)() : times(10, 1)();
  };
  await sim.clock.advance(3000);
  expect([cpu.disk.size, gpu.disk.size, sim.deployment.status]).toMatchObject([
    0,
    0,
    { state: "loading", reason: expect.stringContaining("measuring") },
  ]);
  await sim.clock.advance(5000);
  expect([holdersOf(sim), holdersOf(small)]).toEqual([["gpu"], ["cpu"]]);
});

it("does not let a node that failed to measure pass for the fastest", async () => {
  const sim = new Simulation(1);
  // Its figure from small matrices is far above what the others' layers come to.
  const slow = sim.join("slow", LAYERS, { flops: 1000 });
  slow.timesOf = () => Promise.reject(new Error("the disk is full"));
  sim.join("gpu", LAYERS, { device: "webgpu", flops: 100_000 }).timesOf = times(10, 1);
  await sim.clock.advance(5000);
  expect([holdersOf(sim), slow.measured]).toEqual([["gpu"], ["simulated"]]);
});

it("waits once for a node that does not answer, however many models there are", async () => {
  const sim = new Simulation(1);
  const other = sim.addModel("other");
  cpuAndGpu(sim, 3 * LAYERS).gpu.timesOf = never;
  await sim.clock.advance(MEASURE_TIMEOUT_MS + 2000);
  expect([holdersOf(sim), holdersOf(other)]).toEqual([["cpu"], ["cpu"]]);
});

it("uses an answer that comes late", async () => {
  const sim = new Simulation(1);
  cpuAndGpu(sim).gpu.timesOf = () => sim.sleep(2 * MEASURE_TIMEOUT_MS).then(times(10, 1));
  await sim.clock.advance(3 * MEASURE_TIMEOUT_MS);
  expect(holdersOf(sim)).toEqual(["cpu", "gpu"]);
});

it("serves, and recovers from a fault, while a newcomer measures", async () => {
  const sim = new Simulation(1);
  const [first] = ["a", "b"].map((name) => sim.join(name, LAYERS, { flops: 10 }));
  await sim.clock.advance(1000);
  sim.join("gpu", LAYERS, { device: "webgpu", flops: 1 }).timesOf = never;
  const job = jobOf([1, 2, 3], 100);
  const reply = sim.submit(job);
  await sim.clock.advance(100);
  first.die(1);
  await sim.clock.advance(5000);
  expect([await reply, holdersOf(sim)]).toEqual([{ values: expectedFor(job) }, ["a,b", "b"]]);
});

it("offers only the memory that other models leave, and without enough goes by their figures", async () => {
  const sim = new Simulation(1);
  const { gpu } = cpuAndGpu(sim);
  await sim.clock.advance(2000);
  const offered = [];
  gpu.timesOf = (_name, spareBytes) => {
    offered.push(spareBytes);
    throw new Error("one layer needs more memory than is free");
  };
  const second = sim.addModel("second");
  await sim.clock.advance(2000);
  expect(offered).toEqual([expect.closeTo(0.5e6, -5)]);
  expect(second.deployment.eligibility.list(() => false).map(({ flops }) => Math.round(flops))).toEqual([10, 143]);
});

it("asks a process once, though its connection drops", async () => {
  const sim = new Simulation(1);
  const { cpu, gpu } = cpuAndGpu(sim);
  await sim.clock.advance(2000);
  for (const node of [cpu, gpu]) node.disconnect(100);
  await sim.clock.advance(10_000);
  expect([cpu.measured, gpu.measured, holdersOf(sim).at(-1)]).toEqual([["simulated"], ["simulated"], "gpu"]);
});
