// A model that the node's GPU cannot run. It needs no GPU.
import { afterEach, expect, it } from "vitest";
import { pretend, SMALL_HEADS, withSmallHeads } from "../support/pretend-hardware.js";
import { failure, Ringlet, run, serve, stopAll } from "../support/processes.js";

afterEach(stopAll);

const MODEL = withSmallHeads();
const ON_GPU = pretend("webgpu", [8192]);

it.each(["serve", "node"])("%s refuses a device that was asked for by name, with the cure", async (command) => {
  const message = await failure([command, MODEL, "--port", 0, "--device", "webgpu"], ON_GPU);
  expect(message).toContain(`${SMALL_HEADS}; use --device cpu`);
});

it("pulls nothing for a named device that cannot run the model, and for the CPU under auto", async () => {
  expect(await failure(["pull", MODEL, "--device", "webgpu"])).toContain(SMALL_HEADS);
  expect((await run(["pull", MODEL], ON_GPU)).output).toMatch(/as int8 for cpu\n$/);
});

it("moves to the CPU under --device auto, in a ring and alone", async () => {
  const alone = new Ringlet(["node", MODEL], ON_GPU);
  const api = await serve(MODEL, [], ON_GPU);
  await alone.printed(/Serving layers/);
  expect(alone.output).toMatch(new RegExp(`using cpu .*; passed over webgpu: ${SMALL_HEADS}\n`));
  expect((await api.topology()).nodes).toMatchObject([
    { id: "node-1-cpu", device: "cpu", layers: { start: 0 } },
    { id: "node-1", device: "webgpu", layers: null, problem: SMALL_HEADS },
  ]);
  expect(api.process.output).toContain(SMALL_HEADS);
  const reply = await api.complete({ prompt: [1, 2, 3], max_tokens: 4, ignore_eos: true });
  expect(reply.usage.completion_tokens).toBe(4);
});
