// No request can shut another out: of the queue, of running, or of the ring's time.
import { describe, expect, it } from "vitest";
import { choicesOf, jobOf, promptOf, TimedRing } from "../support/timed-ring.js";

const promptsOf = (count, length, maxTokens) =>
  Array.from({ length: count }, (_, n) => jobOf(promptOf(length, n + 10), maxTokens));

/** How long `job` takes from now. It must be the sequence numbered `id`. */
async function timeOf(ring, job, id) {
  const startMs = ring.clock.nowMs();
  ring.submit(job);
  return (await ring.until(() => ring.tokenTimes[id]?.length === job.task.maxTokens)) - startMs;
}

describe("the queue", () => {
  const overloaded = expect.objectContaining({ code: "overloaded" });

  it.each([0, 4])("of %i counts free running slots", async (maxQueued) => {
    const ring = new TimedRing({ maxQueued });
    ring.submit(jobOf([1], 99));
    ring.submit(promptsOf(5, 100, 99));
    ring.submit(choicesOf(jobOf(promptOf(100), 99), 8));
    await ring.until(() => ring.queue.load.running === 14);
    expect(ring.queue.load.waiting).toBe(0);
  });

  it.each([0, 4])("of %i refuses a request once it and the running slots are full", (maxQueued) => {
    const ring = new TimedRing({ maxQueued });
    for (const job of promptsOf(64 + maxQueued, 3, 9)) ring.submit(job);
    expect(() => ring.submit(jobOf([1], 9))).toThrow(overloaded);
    expect(() => ring.queue.checkRoom()).toThrow(overloaded);
  });

  it("does not count a slot for which there are no pages", () => {
    const ring = new TimedRing({ maxQueued: 2, kvTokens: 1024 });
    for (const job of promptsOf(3, 800, 9)) ring.submit(job);
    expect(() => ring.submit(jobOf(promptOf(800), 9))).toThrow(overloaded);
    ring.submit(jobOf([1], 9));
    expect(ring.queue.load).toMatchObject({ running: 2, waiting: 2 });
  });

  it.each([4, 256])("of %i takes 256 prompts on a busy server, and others after them", async (maxQueued) => {
    const ring = new TimedRing({ maxQueued, kvTokens: 1024 });
    const errors = [jobOf([1], 9), promptsOf(256, 400, 1), promptsOf(256, 20, 1), jobOf(promptOf(400), 1)].map((jobs) =>
      ring.submit(jobs),
    );
    await ring.until();
    expect([await Promise.all(errors), ring.queue.tally.generatedTokens]).toEqual([Array(4).fill(undefined), 522]);
  });
});

it.each([
  ["128 choices", choicesOf(jobOf(promptOf(100), 200), 128), 65_536],
  ["128 choices that fill the pool", choicesOf(jobOf(promptOf(100), 200), 128), 1024],
  ["256 prompts", promptsOf(256, 100, 50), 65_536],
  ["256 prompts that are only read", promptsOf(256, 250, 1), 65_536],
  ["256 prompts that fill the pool", promptsOf(256, 250, 20), 1024],
])("serves a small request during one of %s", async (_, jobs, kvTokens) => {
  const ring = new TimedRing({ nodes: 2, kvTokens });
  const large = ring.submit(jobs);
  await ring.clock.advance(500);
  const smallMs = await timeOf(ring, jobOf(promptOf(300, 1), 4), jobs.length + 1);
  expect(smallMs).toBeLessThan((await ring.until()) / 10);
  expect(await large).toBeUndefined();
  expect(ring.queue.tally.generatedTokens).toBe(4 + jobs.length * jobs[0].task.maxTokens);
});

it("counts a request's retries as that request, in the queue and on the ring", async () => {
  const ring = new TimedRing({ maxQueued: 4 });
  const owner = {};
  for (const job of promptsOf(128, 3, 200)) ring.queue.submitAll([job], new AbortController().signal, owner);
  await ring.clock.advance(500);
  const smallMs = await timeOf(ring, jobOf([1], 4), 129);
  expect(smallMs).toBeLessThan((await ring.until()) / 50);
});

it("shares the slots evenly between two large requests", async () => {
  const ring = new TimedRing();
  ring.submit(choicesOf(jobOf([1], 50), 128));
  await ring.clock.advance(500);
  ring.submit(choicesOf(jobOf([2], 50), 128));
  let ids;
  ring.onStep = (sequences) => (ids = sequences.map(({ id }) => id));
  await ring.clock.advance(500);
  expect([ids.length, ids.filter((id) => id > 128).length]).toEqual([64, 32]);
});

describe.each([1, 2, 4])("on %i nodes", (nodes) => {
  const long = jobOf(promptOf(20_000), 1);
  const short = jobOf(promptOf(30, 1), 64);

  it("a short completion has a fair share of the time during a long prompt", async () => {
    const aloneMs = await timeOf(new TimedRing({ nodes }), short, 1);
    const ring = new TimedRing({ nodes });
    ring.submit(long);
    await ring.clock.advance(500);
    expect(await timeOf(ring, short, 2)).toBeLessThan(3.5 * aloneMs);
    expect(ring.tokenTimes[1]).toBeUndefined();
  });

  it("a long prompt keeps over half its speed beside an endless stream", async () => {
    const aloneMs = await timeOf(new TimedRing({ nodes }), long, 1);
    const ring = new TimedRing({ nodes });
    ring.submit(jobOf([1], 30_000));
    expect(await timeOf(ring, long, 2)).toBeLessThan(2 * aloneMs);
  });
});

it("lets a short completion pass a long prompt that waits for pages", async () => {
  const ring = new TimedRing({ kvTokens: 32_768 });
  for (const job of promptsOf(2, 20_000, 1)) ring.submit(job);
  await timeOf(ring, jobOf(promptOf(30), 64), 3);
  expect(ring.queue.load).toMatchObject({ running: 1, waiting: 1 });
});

it("starts a request that needs most of the pool, however many small ones keep coming", async () => {
  const ring = new TimedRing({ kvTokens: 1024 });
  ring.submit(jobOf(promptOf(400), 30));
  ring.submit(jobOf(promptOf(1000, 1), 1));
  let small = 0;
  for (; !ring.tokenTimes[2] && small < 100; small++) {
    ring.submit(jobOf([small], 20));
    await ring.clock.advance(50);
  }
  expect(small).toBeLessThan(50);
  expect(ring.tokenTimes[3][0]).toBeLessThan(ring.tokenTimes[2][0]);
});
