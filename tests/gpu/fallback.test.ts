// A node whose GPU runs only some of a gateway's models. It needs no GPU.
import { expect, it } from "vitest";
import { copyOfTiny, ROOT, referenceOf, tiny } from "../support/fixtures.js";
import { freePort, gateway, node } from "../support/processes.js";

it("runs a model on the CPU, says so once, and still offers the GPU for the next", async () => {
  const ringPort = await freePort();
  const start = (model, ...args) => gateway(model, ["--ring-port", ringPort, ...args]);
  const devicesOf = (api) => async () => (await api.topology()).nodes.map(({ device }) => device);
  const env = { NODE_OPTIONS: `--import ${ROOT}/tests/support/pretend-gpu.js` };
  const member = node(`127.0.0.1:${ringPort}`, "a", ["--device", "auto"], { env });

  for (let round = 0; round < 2; round++) {
    const narrow = await start(copyOfTiny("gpt2", { n_head: 8 }));
    await narrow.ready(1);
    const reply = await narrow.complete({ prompt: referenceOf("gpt2").prompt, max_tokens: 4, ignore_eos: true });
    expect([reply.usage.completion_tokens, await devicesOf(narrow)()]).toEqual([4, ["cpu"]]);
    await narrow.process.stop();
  }
  expect(member.output.match(/using cpu .* for gpt2 instead: .*heads of size 8/g)).toHaveLength(1);

  // It waits for a second node, so that nothing is loaded on an adapter that is only pretended.
  const dense = await start(tiny("qwen3"), "--min-nodes", 2);
  await expect.poll(devicesOf(dense)).toEqual(["webgpu"]);
});
