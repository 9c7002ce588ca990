import { expect, it, vi } from "vitest";
import { SimulatedClock } from "../../bench/simulated-clock.js";
import { Catalog } from "../../gateway/models/catalog.js";
import { EntryList } from "../../gateway/models/entry-list.js";
import { TrainingRuns } from "../../gateway/training/runs.js";
import { untilItsTurn } from "../../gateway/training/turn.js";
import { open, tiny } from "../support/fixtures.js";

const HOUR_MS = 3_600_000;

it("does not count an hour of giving way as an outage, and gives up on a real one", async () => {
  const clock = new SimulatedClock();
  const timers = vi.spyOn(clock, "after");
  const deployment = { isLive: true, status: { state: "ready" }, usage: { yielding: true }, rings: [] };
  const turn = untilItsTurn(deployment, { clock, recoveryTimeoutMs: 1000 }, new AbortController().signal);
  clock.advance(HOUR_MS);
  expect(timers).not.toHaveBeenCalled();

  Object.assign(deployment, { isLive: false, status: { state: "waiting", reason: "no node has joined" } });
  await expect.poll(() => timers.mock.calls.length).toBe(1);
  clock.advance(2000);
  await expect(turn).rejects.toThrow("The ring cannot train: no node has joined.");
});

it("refuses a run at its start when the gateway has no room to serve its adapter", async () => {
  const entries = new EntryList();
  for (let index = 0; index < 64; index++) entries.add({ names: [`m${index}`] });
  const runs = new TrainingRuns(Object.assign(Object.create(Catalog.prototype), { entries }), {});
  const base = { name: "m0", checkpoint: await open(tiny("qwen3")) };
  await expect(runs.start(base, { name: "mine" })).rejects.toThrow("a gateway serves at most 64 models");
});
