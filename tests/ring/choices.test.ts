// Requests of many jobs that compete for slots and pages, on the simulated ring, whose nodes really read their pages.
import { expect, it } from "vitest";
import { CONTEXT, expectedFor, jobOf, POISON, Simulation } from "../support/simulation.js";

async function valuesOf(events) {
  const values = [];
  for await (const { id } of events) values.push(id);
  return values;
}

it.each(Array.from({ length: 24 }, (_, seed) => seed))(
  "gives every choice its own tokens in schedule %i",
  async (seed) => {
    const sim = new Simulation(seed, {
      kvTokens: CONTEXT * [1, 2, 20][seed % 3],
      chunkTokens: [5, 24][seed % 2],
      maxQueued: 400,
    });
    const below = (n) => Math.floor(sim.random() * n);
    const textOf = (length) => Array.from({ length }, () => below(POISON));
    const nodes = [..."abc"].map((name) => sim.join(name));
    await sim.clock.advance(1000);
    sim.clock.after(below(600), () => nodes[below(3)].die(5));

    const shared = textOf(70);
    const jobs = [];
    const replies = [];
    for (let request = 0; request < 5; request++) {
      const choices = [1, 3, 40][below(3)];
      const own = Array.from({ length: 1 + below(2) }).flatMap(() => {
        const prompt = [...shared.slice(0, below(70)), ...textOf(1 + below(20))];
        return Array.from({ length: choices }, (_, choice) => ({
          ...jobOf(prompt, 1 + below(20), below(1000)),
          follows: choice > 0,
        }));
      });
      jobs.push(...own);
      replies.push(...sim.queue.submitAll(own, new AbortController().signal).map(valuesOf));
      await sim.clock.advance(below(150));
    }
    await sim.clock.advance(120_000);
    expect(sim.queue.load).toMatchObject({ running: 0, waiting: 0, usedPages: 0 });
    expect(await Promise.all(replies)).toEqual(jobs.map((job) => expectedFor(job)));
  },
);
