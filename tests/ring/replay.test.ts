// How the engine replays after an outage, and whom it blames.
import { expect, it } from "vitest";
import { sum } from "../../shared/sum.js";
import { choicesOf, jobOf, promptOf, REPLAN_MS, TimedRing } from "../support/timed-ring.js";

const longestGap = (times) => Math.max(...times.slice(1).map((time, index) => time - times[index]));
const covers = ({ position, tokens }, at) => position <= at && at < position + tokens.length;

/** Interrupts the ring whenever a step has a sequence that `strikes`. Returns the steps that did. */
function sabotage(ring, cause, strikes) {
  const fatal = [];
  let pending = false;
  ring.prependListener("live", () => (pending = false));
  ring.onStep = (sequences) => {
    if (pending || !sequences.some((sequence) => strikes(sequence, fatal.length))) return;
    pending = true;
    fatal.push(sequences);
    ring.clock.after(0, () => ring.interrupt(cause));
  };
  return fatal;
}

it.each([
  [1, 256],
  [3, 256],
  [3, 3000],
])("replays 16 streams together on %i nodes, with prompts of %i", async (nodes, length) => {
  const ring = new TimedRing({ nodes });
  for (let n = 0; n < 16; n++) ring.submit(jobOf(promptOf(length, n), 900));
  await ring.until(() => ring.tokenTimes[16]?.length > 8 && Object.keys(ring.tokenTimes).length === 16);
  const again = new TimedRing({ nodes });
  for (let n = 0; n < 16; n++) again.submit(jobOf(promptOf(length + ring.tokenTimes[n + 1].length, n), 1));
  const prefillMs = await again.until();
  const before = ring.tokenTimes.map((times) => times.length);
  expect(ring.queue.load.running).toBeGreaterThan(8);

  ring.interrupt("lost");
  await ring.until();
  const since = ring.tokenTimes.flatMap((times, id) => (before[id] < 900 ? [times.slice(before[id] - 1)] : []));
  expect(Math.max(...since.map(longestGap))).toBeLessThan(1.25 * prefillMs + REPLAN_MS);
  // A stream that has recovered waits for a few chunks at most, never for the others' whole replay.
  expect(Math.max(...since.map((times) => longestGap(times.slice(1))))).toBeLessThan(200);
});

it("gives recovered streams one step of each round while the others replay", async () => {
  const ring = new TimedRing({ nodes: 3 });
  for (let n = 0; n < 16; n++) ring.submit(jobOf(promptOf(250, n), 400));
  await ring.until(() => Object.keys(ring.tokenTimes).length === 16);
  const steps = [];
  ring.onStep = (sequences) => steps.push(sequences);
  ring.interrupt("lost");
  await ring.until();
  const replay = steps.slice(
    0,
    steps.findLastIndex((step) => step.some(({ tokens }) => tokens.length > 1)),
  );
  const turns = replay.flatMap((step, turn) => (step.some(({ tokens }) => tokens.length === 1) ? turn : []));
  expect(turns.length).toBeGreaterThan(replay.length / 4);
  expect(turns.length).toBeLessThan(replay.length / 2.5);
});

it("recomputes a shared beginning once, for choices and for separate requests", async () => {
  const ring = new TimedRing({ nodes: 3 });
  const shared = promptOf(4000);
  ring.submit(choicesOf(jobOf(shared, 100), 4));
  for (const seed of [1, 2]) ring.submit(jobOf([...shared, ...promptOf(seed * 20, seed)], 100));
  await ring.until(() => Object.keys(ring.tokenTimes).length === 6);
  let computed = 0;
  ring.onStep = (sequences) => (computed += sum(sequences.map(({ tokens }) => tokens.length)));
  ring.interrupt("lost");
  await ring.until();
  expect(computed).toBeGreaterThan(4000);
  expect(computed).toBeLessThan(4000 + 6 * (100 + 64));
});

it("finishes a long prompt through ten link drops at one place", async () => {
  const ring = new TimedRing({ nodes: 2 });
  const drops = sabotage(ring, "link", (sequence, earlier) => earlier < 10 && covers(sequence, 1000));
  const error = ring.submit(jobOf(promptOf(20_000), 2));
  await ring.until();
  expect([await error, drops.length, ring.tokenTimes[1].length]).toEqual([undefined, 10, 2]);
});

it("finishes a long prompt through any number of link drops while it gets further", async () => {
  const ring = new TimedRing({ nodes: 2 });
  const drops = sabotage(ring, "link", (sequence, earlier) => covers(sequence, 500 * (1 + Math.floor(earlier / 5))));
  const error = ring.submit(jobOf(promptOf(3200), 2));
  await ring.until();
  expect([await error, drops.length, ring.tokenTimes[1].length]).toEqual([undefined, 30, 2]);
});

it.each([
  ["in its first step", () => 0],
  ["in its prompt", () => 700],
  ["in its reply", () => 1005],
  ["at a new place each time", (earlier) => [900, 100, 500][earlier % 3]],
])("stops a request that breaks a link %s, and finishes the others", async (_, place) => {
  const ring = new TimedRing({ nodes: 3 });
  const innocent = [1, 2].map((seed) => ring.submit(jobOf(promptOf(40, seed), 300)));
  const drops = sabotage(ring, "link", (sequence, earlier) => sequence.id === 3 && covers(sequence, place(earlier)));
  const guilty = ring.submit(jobOf(promptOf(1000), 20));
  innocent.push(ring.submit(jobOf(promptOf(2000, 4), 300)));
  await ring.until();
  expect((await guilty).message).toMatch(/down 11 times.*a link dropped/);
  expect(drops.at(-1).map(({ id }) => id)).toEqual([3]);
  // The count starts again if a replay, cut into other chunks, ends a little further on.
  expect(drops.length).toBeLessThanOrEqual(22);
  expect(await Promise.all(innocent)).toEqual([undefined, undefined, undefined]);
  expect([1, 2, 4].map((id) => ring.tokenTimes[id].length)).toEqual([300, 300, 300]);
});

it("finishes a long prompt during which nodes die at different places", async () => {
  const ring = new TimedRing({ nodes: 2 });
  const places = [15_000, 8000, 3000, 12_000, 500];
  const losses = sabotage(ring, "lost", (sequence, earlier) => covers(sequence, places[earlier]));
  const error = ring.submit(jobOf(promptOf(20_000), 2));
  await ring.until();
  expect([await error, losses.length, ring.tokenTimes[1].length]).toEqual([undefined, 5, 2]);
});

it.each([
  ["in its prompt", () => 700, 3],
  ["in its reply", () => 1005, 3],
  ["at a new place each time", (earlier) => [900, 100, 500][earlier % 3], 7],
])("stops a request that kills nodes %s, and finishes the others", async (_, place, crashes) => {
  const ring = new TimedRing({ nodes: 3 });
  const innocent = [1, 2, 3].map((seed) => ring.submit(jobOf(promptOf(40, seed), 300)));
  const fatal = sabotage(ring, "lost", (sequence, earlier) => sequence.id === 4 && covers(sequence, place(earlier)));
  const guilty = ring.submit(jobOf(promptOf(1000), 20));
  await ring.until();
  expect(await guilty).toMatchObject({
    code: "request_crashed_node",
    message: expect.stringContaining(`down ${crashes} times`),
  });
  expect([fatal.length, fatal.at(-1).map(({ id }) => id)]).toEqual([crashes, [4]]);
  expect(await Promise.all(innocent)).toEqual([undefined, undefined, undefined]);
  expect(ring.tokenTimes.slice(1, 4).map((times) => times.length)).toEqual([300, 300, 300]);
});

it("stops every choice of a request that kills nodes, not each in turn", async () => {
  const ring = new TimedRing();
  const fatal = sabotage(ring, "lost", (sequence) => covers(sequence, 300));
  const guilty = ring.submit(choicesOf(jobOf(promptOf(400), 5), 8));
  await ring.until();
  expect([(await guilty).code, fatal.length]).toEqual(["request_crashed_node", 3]);
});
