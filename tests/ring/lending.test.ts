// Machines that lend several devices, on a simulated clock.
import { expect, it } from "vitest";
import { GATHER_MS } from "../../gateway/cluster/roster.js";
import { BLOCK } from "../support/simulated-model.js";
import { expectedFor, jobOf, LAYERS, Simulation } from "../support/simulation.js";

const layoutOf = ({ stages }) =>
  stages
    .map(({ node, layers }) => `${node.id} ${layers.end - layers.start}`)
    .sort()
    .join(", ");
const plansOf = ({ plans }) => plans.map(layoutOf);

/** Each device is [kind, the layers that it has memory for, its speed]. Returns a function that joins each. */
function machine(sim, name, devices, hello = {}) {
  const group = { id: name, devices: devices.map(([device]) => device) };
  return devices.map(
    ([device, layers, flops]) =>
      () =>
        sim.join(`${name}-${device}`, layers, { device, flops, group, ...hello }),
  );
}
const lend = (...args) => machine(...args).map((join) => join());
const CPU = ["cpu", 4 * LAYERS, 100];
const GPU = ["cuda:0", LAYERS, 200];

it.each([
  ["the GPU, though the CPU is half as fast", [GPU, CPU], "a-cuda:0 6"],
  ["the GPU in a tie", [["cuda:0", LAYERS, 90], CPU], "a-cuda:0 6"],
  ["the CPU, where that is faster", [["webgpu", LAYERS, 50], CPU], "a-cpu 6"],
  ["both cards", [GPU, ["cuda:1", LAYERS, 200], CPU], "a-cuda:0 3, a-cuda:1 3"],
  ["the CPU for what the GPU cannot hold", [["cuda:0", 4, 5000], CPU], "a-cpu 2, a-cuda:0 4"],
  [
    "a slow GPU for what the CPU cannot hold",
    [
      ["webgpu", LAYERS, 1],
      ["cpu", 5, 100],
    ],
    "a-cpu 5, a-webgpu 1",
  ],
])("runs a model on %s", async (_name, devices, plan) => {
  const sim = new Simulation(1);
  lend(sim, "a", devices);
  await sim.clock.advance(20_000);
  expect(plansOf(sim)).toEqual([plan]);
});

it("says why the CPU stands by, and has it fetch nothing", async () => {
  const sim = new Simulation(1);
  const [, cpu] = lend(sim, "a", [GPU, CPU]);
  await sim.clock.advance(20_000);
  expect([sim.deployment.problemOf(cpu.member), cpu.disk.size, sim.deployment.advice]).toEqual([
    "it is 2 times slower than node a-cuda:0 on its machine, so it is kept for when its memory is needed",
    0,
    undefined,
  ]);
});

it("measures the CPU only when its machine's GPU has finished", async () => {
  const sim = new Simulation(1);
  const [gpu, cpu] = lend(sim, "a", [GPU, CPU]);
  const { timesOf } = gpu;
  gpu.timesOf = () => sim.sleep(2000).then(timesOf);
  await sim.clock.advance(1000);
  expect(cpu.measured).toEqual([]);
  await sim.clock.advance(2000);
  expect(cpu.measured).toEqual(["simulated"]);
});

it("takes its own CPU sooner than a much slower machine", async () => {
  const sim = new Simulation(1);
  lend(sim, "a", [["cuda:0", 4, 5000], CPU]);
  sim.join("slow", LAYERS, { flops: 2 });
  await sim.clock.advance(5000);
  expect(plansOf(sim)).toEqual(["a-cpu 2, a-cuda:0 4"]);
});

it("counts a machine once, and waits for all of its devices", async () => {
  const sim = new Simulation(1, { minNodes: 2 });
  lend(sim, "a", [GPU, CPU]);
  await sim.clock.advance(5000);
  expect(sim.deployment.status.reason).toMatch(/^1 of the 2 nodes asked for has joined/);
  const [joinGpu, joinCpu] = machine(sim, "b", [GPU, CPU]);
  const cpu = joinCpu();
  await sim.clock.advance(GATHER_MS / 2);
  joinGpu();
  await sim.clock.advance(2000);
  expect([plansOf(sim), cpu.disk.size]).toEqual([["a-cuda:0 3, b-cuda:0 3"], 0]);
});

it("starts without a device that never joins", async () => {
  const sim = new Simulation(1);
  machine(sim, "a", [GPU, CPU])[0]();
  await sim.clock.advance(GATHER_MS + 1000);
  expect(plansOf(sim)).toEqual(["a-cuda:0 6"]);
});

it("uses each of the nodes that are insisted on, through its faster device", async () => {
  const sim = new Simulation(1);
  sim.cluster.insistOn(["a-cuda:0", "b-webgpu"]);
  lend(sim, "a", [["cuda:0", LAYERS, 5000], CPU]);
  lend(sim, "b", [["webgpu", LAYERS, 1], CPU]);
  await sim.clock.advance(5000);
  expect(plansOf(sim)).toEqual(["a-cuda:0 5, b-cpu 1"]);
});

it.each([
  [LAYERS, "a-cuda:0 4, b 2"],
  [3, "a-cpu 4, b 2"],
])("gives pinned layers to the fastest device that holds them, with a GPU for %i", async (layers, plan) => {
  const sim = new Simulation(1);
  lend(sim, "a", [["cuda:0", layers, 200], CPU], { pinned: { start: 0, end: 4 } });
  sim.join("b", LAYERS, { flops: 50 });
  await sim.clock.advance(5000);
  expect(plansOf(sim)).toEqual([plan]);
});

it("finishes a reply on the CPU when the GPU is lost, and goes back when it returns", async () => {
  const sim = new Simulation(1);
  const [joinGpu, joinCpu] = machine(sim, "a", [GPU, CPU]);
  const [gpu, cpu] = [joinGpu(), joinCpu()];
  await sim.clock.advance(1000);
  const job = jobOf([1, 2, 3], 100);
  const reply = sim.submit(job);
  await sim.clock.advance(100);
  gpu.die(1);
  await sim.clock.advance(3000);
  expect(await reply).toEqual({ values: expectedFor(job) });
  joinGpu();
  await sim.clock.advance(5000);
  expect([plansOf(sim), cpu.loaded]).toEqual([["a-cuda:0 6", "a-cpu 6", "a-cuda:0 6"], []]);
});

it("keeps layers on the CPU while the GPU is short of memory that it claimed to have", async () => {
  const sim = new Simulation(1);
  const [gpu] = lend(sim, "a", [["cuda:0", LAYERS, 5000], CPU]);
  gpu.hasRoomFor = ({ layers }) => layers.end - layers.start < LAYERS;
  await sim.clock.advance(120_000);
  expect([plansOf(sim), sim.model.state]).toEqual([["a-cpu 2, a-cuda:0 4"], "ready"]);
});

it("swaps models on the GPU sooner than leave one on the CPU, unless the other is pinned", async () => {
  for (const [pinned, plan] of [
    [false, "a-cuda:0 6"],
    [true, "a-cpu 6"],
  ]) {
    const sim = new Simulation(1, { pinned });
    lend(sim, "a", [GPU, CPU]);
    await sim.clock.advance(2000);
    const second = sim.addModel("second");
    const job = jobOf([1, 2, 3], 5);
    await sim.clock.advance(2000);
    const reply = second.submit(job);
    await sim.clock.advance(20_000);
    expect([await reply, plansOf(second)]).toEqual([{ values: expectedFor(job, "second") }, [plan]]);
  }
});

it.each([
  ["a much smaller model", GPU, { ...BLOCK, bytes: BLOCK.bytes / 4 }],
  ["a model that is as fast there", ["cuda:0", LAYERS, 100], BLOCK],
])("keeps %s on the CPU, so that taking turns reloads neither", async (_name, gpu, block) => {
  const sim = new Simulation(1);
  lend(sim, "a", [gpu, CPU]);
  await sim.clock.advance(2000);
  const second = sim.addModel("second", { block });
  const job = jobOf([1, 2, 3], 5);
  for (const model of [second, sim, second, sim]) {
    const reply = model.submit(job);
    await sim.clock.advance(20_000);
    expect((await reply).values).toHaveLength(5);
  }
  expect([plansOf(sim), plansOf(second)]).toEqual([["a-cuda:0 6"], [expect.stringMatching(/^a-cpu [56]/)]]);
});

it("puts a model on the CPU when the GPU cannot run it, and leaves the others on the GPU", async () => {
  const sim = new Simulation(1);
  const odd = sim.addModel("odd", {
    obstacleOn: ({ device }) => (device === "cpu" ? undefined : "its heads are too small"),
  });
  const [gpu] = lend(sim, "a", [GPU, CPU]);
  await sim.clock.advance(2000);
  expect([plansOf(sim), plansOf(odd), odd.deployment.problemOf(gpu.member)]).toEqual([
    ["a-cuda:0 6"],
    ["a-cpu 6"],
    "its heads are too small",
  ]);
});

it("makes a replica of each card, and none of the CPU", async () => {
  const sim = new Simulation(1, { replicas: "auto" });
  lend(sim, "a", [GPU, ["cuda:1", LAYERS, 200], CPU]);
  await sim.clock.advance(5000);
  expect(plansOf(sim).sort()).toEqual(["a-cuda:0 6", "a-cuda:1 6"]);
});
