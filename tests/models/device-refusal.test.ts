// A model that the node's GPU cannot run. It needs no GPU.
import { afterEach, expect, it } from "vitest";
import { copyOfTiny, ROOT, referenceOf } from "../support/fixtures.js";
import { failure, Ringlet, serve, stopAll } from "../support/processes.js";

afterEach(stopAll);

const MODEL = copyOfTiny("gpt2", { n_head: 8 });
const ON_GPU = { env: { NODE_OPTIONS: `--import ${ROOT}/tests/support/pretend-gpu.js` } };
const OBSTACLE = "the GPU kernels cannot run heads of size 8";

it.each(["serve", "node"])("%s refuses a device that was asked for by name, with the cure", async (command) => {
  const message = await failure([command, MODEL, "--port", 0, "--device", "webgpu"], ON_GPU);
  expect(message).toContain(`${OBSTACLE}; use --device cpu`);
});

it("pulls nothing for a device that cannot run the model", async () => {
  expect(await failure(["pull", MODEL, "--device", "webgpu"])).toContain(OBSTACLE);
});

it("moves to the CPU under --device auto, in a ring and alone", async () => {
  const alone = new Ringlet(["node", MODEL, "--device", "auto"], ON_GPU);
  const api = await serve(MODEL, ["--device", "auto"], ON_GPU);
  await alone.printed(/Serving layers/);
  for (const { output } of [alone, api.process])
    expect(output).toMatch(new RegExp(`using cpu .* instead: .*${OBSTACLE}\n`));
  expect((await api.topology()).nodes.map(({ device }) => device)).toEqual(["cpu"]);
  const reply = await api.complete({ prompt: referenceOf("gpt2").prompt, max_tokens: 4, ignore_eos: true });
  expect(reply.usage.completion_tokens).toBe(4);
});
