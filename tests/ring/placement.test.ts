import fc from "fast-check";
import { expect, it } from "vitest";
import { shareMemory } from "../../gateway/ring/budgets.js";
import { place } from "../../gateway/ring/placement.js";
import { rangeBytes, rangeWork } from "../../shared/model/footprint.js";
import { DIRECT_CALL_TOKENS } from "../../shared/step-limits.js";
import { sum } from "../../shared/sum.js";
import { footprintOf } from "../support/simulated-model.js";

const MB = 1e6;
const block = { bytes: 100 * MB, kvBytes: 0, work: 1 };
const footprint = footprintOf(12, block, {
  embeddingBytes: 150 * MB,
  headBytes: 200 * MB,
  scratchBytes: 50 * MB,
  headWork: 2,
});
const requirements = { footprints: { cpu: footprint, gpu: footprint }, contextTokens: 1000, objective: "throughput" };

const node = (id, megabytes = 10_000, flops = 1, rest = {}) => ({
  id,
  flops,
  device: "cpu",
  threads: 1,
  memory: [{ id, bytes: megabytes * MB }],
  ...rest,
});
const layout = (nodes, extra = {}) =>
  place(nodes, { ...requirements, ...extra })
    .stages.map(({ node, layers }) => `${node.id}${layers.start}-${layers.end}`)
    .join(" ");

it("evens out stage times, counting the head and each node's speed", () => {
  expect(layout([node("a"), node("b")])).toBe("a0-7 b7-12");
  expect(layout([node("a", 10_000, 2.5), node("b")])).toBe("a0-10 b10-12");
  expect(layout([node("a", 10_000, 1.15), node("b")])).toBe("a0-7 b7-12");
});

it("gives a small node what it can hold, and one that can hold nothing none", () => {
  expect(layout([node("a"), node("b", 260), node("c"), node("d", 100)])).toBe("a0-6 b6-8 c8-12");
});

it.each([4, 10, 30, 1000])("leaves out a node that is %d times slower", (ratio) => {
  for (const objective of ["throughput", "latency"]) {
    expect(layout([node("a"), node("b", 10_000, ratio)], { objective })).toBe("b0-12");
  }
  expect(layout([node("a", 900, ratio), node("b"), node("c", 900, ratio)])).toBe("a0-7 c7-12");
});

it("counts like nodes on one machine as equally fast, unless one is throttled", () => {
  const pair = (flops) =>
    [100, flops].map((each, index) => node("ab"[index], 0, each, { memory: [{ id: "host", bytes: 9000 * MB }] }));
  expect([layout(pair(20)), layout(pair(1))]).toEqual(["a0-7 b7-12", "a0-12"]);
});

it("gives slow nodes only the layers that the fast ones have no room for", () => {
  expect(layout([node("a"), node("b"), node("c", 1300, 1000)])).toMatch(/^a0-1 b1-2 c2-12$/);
  expect(layout([node("a"), node("b", 1400, 10)])).toBe("a0-1 b1-12");
});

it("gives layers to required nodes however slow, and a pinned range to the faster of two", () => {
  const required = { required: true };
  expect(layout([node("a", 10_000, 1, required), node("b", 10_000, 1000, required), node("c")])).toBe("a0-1 b1-12");
  const pinned = { pinned: { start: 0, end: 12 } };
  expect(layout([node("a", 10_000, 1, pinned), node("b", 10_000, 9, pinned)])).toBe("b0-12");
});

it("never lets a much slower joiner lengthen a step, and takes a slower one only for more throughput", () => {
  const specs = fc.tuple(fc.integer({ min: 100, max: 2000 }), fc.constantFrom(1, 1.5, 2, 3), fc.nat(3));
  const joiners = fc.tuple(fc.integer({ min: 100, max: 5000 }), fc.constantFrom(0.7, 0.4, 0.1, 0.001), fc.nat(5));
  const onMachine = (id, [megabytes, flops, machine], threads) =>
    node(id, 0, flops, {
      threads,
      memory: [
        { id: `m${machine}`, bytes: 2000 * MB },
        { id, bytes: megabytes * MB },
      ],
    });
  const times = ({ stages }) => stages.map(({ node, layers }) => rangeWork(footprint, layers) / node.flops);
  const ring = fc.array(specs, { minLength: 1, maxLength: 6 });
  const property = fc.property(ring, joiners, fc.nat(6), (all, joiner, at) => {
    const nodes = all.map((spec, index) => onMachine(`n${index}`, spec, index));
    const before = place(nodes, requirements);
    fc.pre(before.fits);
    const after = place(nodes.toSpliced(at, 0, onMachine("joiner", joiner, 99)), requirements);
    if (joiner[1] < 0.01 || after.stages.every(({ node }) => node.id !== "joiner")) expect(after).toEqual(before);
    else expect(Math.max(...times(after))).toBeLessThan(Math.max(...times(before)));
  });
  fc.assert(property, { seed: 1, numRuns: 400 });
});

it("advises lowering only what can be lowered", () => {
  const advice = (extra) => place([node("a", 600)], { ...requirements, ...extra }).reason.split("; ")[1];
  expect(advice({ quant: "int8" })).toBe("add a node, or lower --context or --quant");
  expect(advice({ quant: "int4", contextTokens: 256, kvTokens: 512 })).toBe("add a node, or lower --kv-tokens");
  expect(advice({ quant: "int4", contextTokens: 256 })).toBe("add a node");
});

it("uses the fewest, fastest nodes for latency", () => {
  const objective = "latency";
  expect(layout([node("a"), node("b", 10_000, 3), node("c")], { objective })).toBe("b0-12");
  expect(layout([node("a", 900, 1), node("b", 900, 4), node("c", 900, 2)], { objective })).toMatch(/^c0-6 b6-12$/);
  expect(layout([node("a", 900, 50), node("b", 900, 50), node("c")], { objective })).toBe("a0-6 b6-12");
});

it("keeps pinned ranges and fills the gaps between them", () => {
  const pin = (id, start, end) => node(id, 10_000, 1, { pinned: { start, end } });
  expect(layout([node("a"), node("b"), pin("p", 3, 5), pin("q", 4, 6)])).toBe("a0-3 p3-5 b5-12");
  expect(place([pin("p", 0, 5)], requirements)).toMatchObject({
    fits: false,
    missingBytes: 950 * MB,
    reason: expect.stringContaining("layers 5-11"),
  });
});

it("says how much memory is missing", () => {
  expect(place([node("a", 600), node("b", 650)], requirements)).toMatchObject({ fits: false, missingBytes: 400 * MB });
  expect(place([], requirements)).toMatchObject({ fits: false, missingBytes: 1600 * MB });
});

it("shares a machine's and a container's memory among their nodes", () => {
  const [host, box] = [
    { id: "host", bytes: 1200 },
    { id: "box", bytes: 400 },
  ];
  expect(shareMemory([[host], [host], [host]])).toEqual([400, 400, 400]);
  expect(shareMemory([[host, box], [host, box], [host], [host, { id: "own", bytes: 100 }]])).toEqual([
    200, 200, 700, 100,
  ]);
  const sharing = (megabytes) =>
    ["a", "b"].map((id) => node(id, 0, 1, { memory: [{ id: "host", bytes: megabytes * MB }] }));
  expect(place(sharing(1500), requirements).fits).toBe(false);
  expect(layout(sharing(1620))).toBe("a0-12");
});

it("finds a plan that fits, and is as good as an exhaustive search of three nodes in order finds", () => {
  const withKv = { ...footprint, blocks: Array(12).fill({ ...block, kvBytes: 5000 }) };
  const nodes = fc.array(fc.tuple(fc.integer({ min: 100, max: 1500 }), fc.constantFrom(1, 2, 4)), {
    minLength: 3,
    maxLength: 3,
  });
  fc.assert(
    fc.property(nodes, (specs) => {
      const all = specs.map(([megabytes, flops], index) => node(`n${index}`, megabytes, flops));
      const fits = ({ node, layers }, kvTokens) =>
        rangeBytes(withKv, layers, kvTokens + DIRECT_CALL_TOKENS) <= node.memory[0].bytes;
      const score = (stages) => {
        const times = stages.map(({ node, layers }) => rangeWork(withKv, layers) / node.flops);
        return { slowest: Math.max(...times), total: sum(times) };
      };
      const plan = place(all, { ...requirements, footprints: { cpu: withKv } });
      for (let first = 1; first < 11; first++) {
        for (let second = first + 1; second < 12; second++) {
          const cuts = [0, first, second, 12];
          const stages = all.map((node, index) => ({ node, layers: { start: cuts[index], end: cuts[index + 1] } }));
          if (!stages.every((stage) => fits(stage, 1000))) continue;
          const [found, other] = [score(plan.stages), score(stages)];
          expect(found.slowest <= other.slowest || found.total < other.total).toBe(true);
        }
      }
      if (!plan.fits) return;
      expect(plan.kvTokens).toBeGreaterThanOrEqual(1000);
      expect(plan.stages.every((stage) => fits(stage, plan.kvTokens))).toBe(true);
      expect([0, ...plan.stages.map(({ layers }) => layers.end)]).toEqual([
        ...plan.stages.map(({ layers }) => layers.start),
        12,
      ]);
    }),
    { seed: 1, numRuns: 300 },
  );
});
