// A node that had to leave its GPU for one model. It needs no GPU.
import { expect, it } from "vitest";
import { ROOT, tiny } from "../support/fixtures.js";
import { freePort, gateway, node } from "../support/processes.js";

it("returns to the GPU when the next gateway serves a model that runs there", async () => {
  const ringPort = await freePort();
  const start = (family, ...args) => gateway(tiny(family), ["--ring-port", ringPort, ...args]);
  const devicesOf = (api) => async () => (await api.topology()).nodes.map(({ device }) => device);
  const env = { NODE_OPTIONS: `--import ${ROOT}/tests/support/pretend-gpu.js` };
  const member = node(`127.0.0.1:${ringPort}`, "a", ["--device", "auto"], { env });

  const experts = await start("qwen3_moe");
  await expect.poll(devicesOf(experts)).toEqual(["cpu"]);
  await experts.process.stop();
  // It waits for a second node, so that nothing is loaded on an adapter that is only pretended.
  const dense = await start("qwen3", "--min-nodes", 2);
  await expect.poll(devicesOf(dense)).toEqual(["webgpu"]);
  await member.printed(/using cpu .* instead: .*experts[\s\S]*using webgpu .* again/);
});
