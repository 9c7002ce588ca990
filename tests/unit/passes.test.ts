// How the engine fills steps with an encoder's inputs, tiles and pictures' tokens, seen on a ring that it is handed.
import { EventEmitter } from "node:events";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { SimulatedClock } from "../../bench/simulated-clock.js";
import { Line } from "../../gateway/engine/admission.js";
import { Engine } from "../../gateway/engine/engine.js";
import { Isolation } from "../../gateway/engine/isolation.js";
import { Sequence } from "../../gateway/engine/sequence.js";
import { Prompt } from "../../gateway/engine/tokens.js";
import { STEP_LIMITS } from "../../shared/devices.js";
import { tileBytesOf } from "../../shared/model/parts/tower.js";
import { checkMedia, checkPasses } from "../../shared/wire/pass.js";
import { checkStep } from "../../shared/wire/step.js";
import { fixture, GREEDY, open } from "../support/fixtures.js";

const [bert, masker, gemma] = await Promise.all(
  ["encoders/bert_rerank", "encoders/bert_mask", "vision/gemma3"].map(async (path) => (await open(fixture(path))).spec),
);
const BOUNDS = { pages: 400, pageTokens: 16, contextTokens: 512, vocabulary: 500, stepLimits: STEP_LIMITS.cpu };

/** Every step is checked as a node would check it, and answered in order. */
function engineFor(spec, nodes = 1, chunkTokens = 24) {
  const clock = new SimulatedClock();
  const steps = [];
  const ring = Object.assign(new EventEmitter(), {
    send(sequences) {
      if (sequences[0].pass) checkPasses(sequences, spec, BOUNDS, true);
      else checkStep({ sequences }, BOUNDS);
      for (const sequence of sequences) if (!sequence.pass) checkMedia(sequence, spec, true);
      steps.push(sequences);
    },
  });
  const line = new Line();
  const options = { clock, isolation: new Isolation(), drafts: false, vocabulary: 500 };
  const engine = new Engine(ring, line, { ...options, spec, chunkTokens, runAhead: false });
  const ended = [];
  engine.on("ended", (sequence) => {
    ended.push(sequence.id);
    engine.remove(sequence);
  });
  const goLive = () => ring.emit("live", { ...BOUNDS, stages: Array(nodes).fill({ node: { device: "cpu" } }) });
  goLive();
  let [nextId, answered] = [1, 0];
  const settle = () => {
    while (clock.fireNext(clock.nowMs()));
  };
  function answer(most = Infinity) {
    settle();
    for (let count = 0; count < most && answered < steps.length; count++) {
      const sequences = steps[answered++].map(({ id, generation, pass, sampling }) => {
        return {
          id,
          generation,
          failure: "",
          scores: [],
          tokens: sampling ? [7] : [],
          values: pass && Buffer.alloc(4),
        };
      });
      ring.emit("result", { sequences });
      settle();
    }
  }
  function submit(jobs) {
    const request = { jobs: jobs.length, running: 0, place: 0 };
    line.sendToBack(request);
    const sequences = jobs.map((job) => new Sequence(nextId++, job, new Prompt(job.prompt, job.media), request, {}));
    engine.add(sequences);
    return sequences;
  }
  /** A node fails a step, and the same sequences come back under a new plan. */
  function crash() {
    settle();
    engine.once("interrupted", (sequences) => {
      answered = steps.length;
      goLive();
      engine.add(sequences);
    });
    ring.emit("down", { fault: true, blamesRequests: true, cause: "step", reason: "it failed" });
  }
  return { engine, steps, ended, submit, answer, crash };
}

const text = (length) => ({ prompt: Array(length).fill(9), task: { type: "encode" } });
const tile = () => ({ prompt: [], task: { type: "encode", pixels: new Uint8Array(tileBytesOf(gemma.tower)) } });
const generation = (length, maxTokens, media?) => ({
  prompt: Array(length).fill(9),
  media,
  task: { type: "generate", maxTokens, minTokens: 0, endTokens: [], ignoreEnd: true, sampling: GREEDY },
});
const picture = (start, key) => ({
  start,
  key,
  tokens: 16,
  mutual: true,
  features: new Float32Array(16 * gemma.hidden),
});

describe("passes", () => {
  it("sends every input once, in steps that a node accepts", () => {
    const requests = fc.array(
      fc.array(fc.integer({ min: 1, max: 128 }), { minLength: 1, maxLength: 150, size: "max" }),
      {
        maxLength: 4,
      },
    );
    const property = fc.property(requests, fc.integer({ min: 1, max: 3 }), (lengths, nodes) => {
      const { engine, steps, ended, submit, answer } = engineFor(masker, nodes);
      const ids = lengths.flatMap((own) => submit(own.map(text))).map(({ id }) => id);
      answer();
      expect(steps.flatMap((step) => step.map(({ id }) => id)).sort((a, b) => a - b)).toEqual(ids);
      expect([ended.length, engine.load.running, engine.load.waiting, engine.passes.rows]).toEqual([
        ids.length,
        0,
        0,
        0,
      ]);
    });
    fc.assert(property, { numRuns: 40 });
  });

  it("batches inputs, keeps a step waiting at the first node, and lets a query pass a large batch", () => {
    const { steps, submit, answer } = engineFor(bert, 2);
    submit(Array(2048).fill(text(16)));
    answer(0);
    expect(steps.map(({ length }) => length)).toEqual([64, 64, 64]);
    const [query] = submit([text(5)]);
    answer(2);
    expect(steps.slice(3).flatMap((step) => step.map(({ id }) => id))).toContain(query.id);
  });

  it("has room for far more waiting requests than a model that generates, but not for any number", () => {
    const { engine, submit } = engineFor(bert);
    for (let count = 0; count < 64; count++) submit([text(5)]);
    expect(engine.hasRoom([text(5)], 2)).toBe(true);
    submit([text(5)]);
    expect([engine.hasRoom([text(5)], 2), engine.hasRoom([], 2)]).toEqual([false, true]);
  });

  it("sends an input that was hit twice alone, and blames it if it is hit again", () => {
    const { steps, submit, answer, crash } = engineFor(bert);
    const [first, second] = submit([text(8), text(8)]);
    crash();
    crash();
    answer(0);
    expect(steps.map(({ length }) => length)).toEqual([2, 2, 1]);
    crash();
    expect([first.crashes.verdict?.crashes, second.crashes.verdict]).toEqual([3, undefined]);
  });

  it("lets a stream run between a picture's tiles", () => {
    const { steps, ended, submit, answer } = engineFor(gemma);
    submit([generation(4, 40)]);
    answer(2);
    submit(Array.from({ length: 200 }, tile));
    answer();
    const kinds = steps.map(([{ pass }]) => (pass ? "T" : "s")).join("");
    expect(kinds.slice(0, kinds.lastIndexOf("s"))).toMatch(/^s+(Ts+){2,}/);
    expect(ended).toHaveLength(201);
  });
});

describe("pictures in a prompt", () => {
  const extents = (steps) =>
    steps.flat().map(({ position, tokens, media }) => [position, tokens.length, media?.mutual]);

  it("never cuts a tile whose tokens see each other, however short the chunks are", () => {
    const { steps, submit, answer } = engineFor(gemma, 2, 8);
    submit([generation(50, 1, [picture(10, "a"), picture(28, "b")])]);
    answer();
    expect(extents(steps)).toEqual([
      [0, 8, undefined],
      [8, 2, undefined],
      [10, 16, true],
      [26, 2, undefined],
      [28, 16, true],
      [44, 6, undefined],
    ]);
  });

  it("shares KV up to a picture that differs, and past one that is the same", () => {
    const { steps, submit, answer } = engineFor(gemma);
    const firstPosition = (...keys) => {
      const from = steps.length;
      submit([generation(100, 1, [picture(20, keys[0]), picture(70, keys[1])])]);
      answer();
      return steps[from][0].position;
    };
    expect([firstPosition("a", "b"), firstPosition("c", "b"), firstPosition("a", "c")]).toEqual([0, 16, 64]);
    expect(firstPosition("a", "b")).toBe(96);
  });
});

describe("a node's checks", () => {
  const pass = (tokens, rest = {}) => ({ tokens, pass: { typeIds: [], rows: [], ...rest } });

  it.each([
    [bert, [], /cannot hold these 0/],
    [bert, [{ tokens: [1] }], /only passes/],
    [bert, [pass([])], /1 to 512 tokens, not 0/],
    [bert, [pass([9999])], /token id 9999/],
    [bert, [pass([1], { typeIds: [2] })], /a type that the model knows/],
    [bert, [pass([1], { rows: [1] })], /rows must be among/],
    [bert, Array(65).fill(pass([1])), /cannot hold these 65/],
    [bert, [pass([], { pixels: Buffer.alloc(3) })], /takes no pictures/],
    [gemma, [pass([], { pixels: Buffer.alloc(3) })], /a tile has \d+ bytes, not 3/],
    [gemma, [pass([1])], /reads no text as a pass/],
  ])("refuse a malformed step of passes: %#", (spec, sequences, message) => {
    expect(() => checkPasses(sequences, spec, BOUNDS, true)).toThrow(message);
  });

  it.each([
    [{ media: { rows: [0], features: Buffer.alloc(4) } }, /must bring features/],
    [{ media: { rows: [1], features: Buffer.alloc(4 * gemma.hidden) } }, /must bring features/],
    [{ pooled: true }, /gives logits/],
  ])("refuse a malformed chunk: %#", (chunk, message) => {
    expect(() => checkMedia({ tokens: [1], targets: [], ...chunk }, gemma, true)).toThrow(message);
  });
});
