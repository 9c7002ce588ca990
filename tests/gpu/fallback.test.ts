// A node whose GPU runs only some of a gateway's models. It needs no GPU.
import { expect, it } from "vitest";
import { ROOT, referenceOf, tiny } from "../support/fixtures.js";
import { freePort, gateway, node } from "../support/processes.js";

it("runs a model on the CPU, says so once, and still offers the GPU for the next", async () => {
  const ringPort = await freePort();
  const start = (family, ...args) => gateway(tiny(family), ["--ring-port", ringPort, ...args]);
  const devicesOf = (api) => async () => (await api.topology()).nodes.map(({ device }) => device);
  const env = { NODE_OPTIONS: `--import ${ROOT}/tests/support/pretend-gpu.js` };
  const member = node(`127.0.0.1:${ringPort}`, "a", ["--device", "auto"], { env });

  for (let round = 0; round < 2; round++) {
    const experts = await start("qwen3_moe");
    await experts.ready(1);
    const reply = await experts.complete({ prompt: referenceOf("qwen3_moe").prompt, max_tokens: 4, ignore_eos: true });
    expect([reply.usage.completion_tokens, await devicesOf(experts)()]).toEqual([4, ["cpu"]]);
    await experts.process.stop();
  }
  expect(member.output.match(/using cpu .* for qwen3_moe instead: .*experts/g)).toHaveLength(1);

  // It waits for a second node, so that nothing is loaded on an adapter that is only pretended.
  const dense = await start("qwen3", "--min-nodes", 2);
  await expect.poll(devicesOf(dense)).toEqual(["webgpu"]);
});
