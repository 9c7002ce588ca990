import { setTimeout as sleep } from "node:timers/promises";
import { expect, it } from "vitest";
import { FULL, tiny } from "../support/fixtures.js";
import { gateway, node } from "../support/processes.js";
import { longBodies, streamThrough } from "../support/streams.js";

it.runIf(FULL)("blames neither nodes nor requests when the gateway's process is stopped four times", async () => {
  const api = await gateway(tiny("llama"), ["--quant", "none", "--min-nodes", 2]);
  const nodes = [node(api.ring, "a"), node(api.ring, "b")];
  await api.ready(2);
  const bodies = longBodies(150);
  const expected = await Promise.all(bodies.map(api.text));
  async function pause() {
    api.process.child.kill("SIGSTOP");
    await sleep(6000);
    api.process.child.kill("SIGCONT");
  }
  for (let round = 0; round < 4; round++) expect(await streamThrough(api, bodies, pause)).toEqual(expected);
  const { events, nodes: views } = await api.topology();
  expect(nodes.map(({ output }) => output.includes("lost the gateway"))).toEqual([true, true]);
  expect(events.filter(({ text }) => text.includes("serving on 1 node"))).toEqual([]);
  expect(views.map(({ layers }) => layers !== null)).toEqual([true, true]);
});
