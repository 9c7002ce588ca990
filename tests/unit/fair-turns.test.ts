// Models that share devices, on the simulated clock.
import { expect, it } from "vitest";
import { SimulatedClock } from "../../bench/simulated-clock.js";
import { DeviceQueue } from "../../node/stage/device-queue.js";
import { FairTurns } from "../../node/stage/fair-turns.js";
import { seeded } from "../support/fixtures.js";

const HOP_MS = 1;
const MINUTE_MS = 60_000;

/** Runs models round a ring for a minute, and returns when each one's steps came back. */
async function runRing(nodes, models) {
  const clock = new SimulatedClock();
  const random = seeded(1);
  const sleep = (ms) => new Promise((resolve) => clock.after(ms, resolve));
  const devices = Array.from({ length: nodes }, () => new DeviceQueue(clock));
  async function keepStepping(model, endsMs) {
    await sleep(model.fromMs ?? 0);
    while (endsMs.length < (model.steps ?? Infinity)) {
      for (const device of devices) {
        await sleep(HOP_MS);
        await device.run(model, nodes > 1 ? "split" : "whole", () => sleep(model.stepMs * (0.9 + 0.2 * random())));
      }
      endsMs.push(clock.nowMs());
    }
  }
  const ends = models.map(() => []);
  for (const [index, model] of models.entries()) {
    for (let step = 0; step < (model.inFlight ?? 1); step++) void keepStepping(model, ends[index]);
  }
  do await new Promise((resolve) => process.nextTick(resolve));
  while (clock.fireNext(MINUTE_MS));
  return ends;
}

/** Each model's speed beside the others, as a share of its speed alone. */
async function shares(nodes, models) {
  const together = await runRing(nodes, models);
  const result = [];
  for (const [index, model] of models.entries()) {
    const [alone] = await runRing(nodes, [model]);
    result.push(together[index].length / alone.length);
  }
  return result;
}

it.each([
  [1, 300],
  [1, 2000],
  [2, 300],
  [3, 300],
  [3, 2000],
])(
  "on %i nodes, a stream and a prefill in %i ms chunks each keep over a third of their speed",
  async (nodes, stepMs) => {
    const both = await shares(nodes, [{ stepMs, inFlight: nodes }, { stepMs: 15 / nodes }]);
    expect(Math.min(...both), String(both)).toBeGreaterThan(0.35);
  },
);

it("gives three models a third each, whatever the length of their steps", async () => {
  const all = await shares(1, [{ stepMs: 500, inFlight: 2 }, { stepMs: 50 }, { stepMs: 10 }]);
  expect(Math.min(...all), String(all)).toBeGreaterThan(0.3);
});

it("finishes a short completion between two chunks of a prefill, and then soon lets the prefill go on", async () => {
  const [chunks, tokens] = await runRing(1, [{ stepMs: 2000 }, { stepMs: 15, steps: 20, fromMs: 30_000 }]);
  expect(chunks.filter((ms) => ms > tokens[0] && ms < tokens.at(-1))).toEqual([]);
  expect(chunks.find((ms) => ms > tokens.at(-1)) - tokens.at(-1)).toBeLessThan(1.25 * 2200);
});

it("lets no model save up time while it is idle", async () => {
  const [early] = await runRing(1, [{ stepMs: 100 }, { stepMs: 100, inFlight: 2, fromMs: 30_000 }]);
  expect(Math.max(...early.slice(1).map((ms, index) => ms - early[index]))).toBeLessThan(450);
});

it("never makes a lone model wait, nor wait for one that has been unloaded", () => {
  const turns = new FairTurns();
  function run(model, fromMs, toMs) {
    turns.arrive(model, "split");
    expect(turns.next(fromMs)).toEqual({ run: model });
    turns.finish(toMs);
  }
  run("big", 0, 1000);
  run("big", 1000, 2000);
  run("small", 2000, 2010);
  turns.arrive("big", "split");
  expect(turns.next(2010)).toEqual({ holdMs: 990 });
  turns.forget("small");
  expect(turns.next(2020)).toEqual({ run: "big" });
});
