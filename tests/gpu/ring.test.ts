// Rings of real processes that mix a GPU node and a CPU node.
import { afterEach, expect, it } from "vitest";
import {
  copyOfTiny,
  editTensor,
  FULL,
  fixture,
  REAL_CACHE,
  readJson,
  referenceOf,
  SMOLLM2,
  tiny,
} from "../support/fixtures.js";
import { GPU_NAME, needsGpu } from "../support/gpu.js";
import { gateway, node, sabotage, stopAll } from "../support/processes.js";

await needsGpu();
afterEach(stopAll);

const request = { prompt: referenceOf("qwen3").prompt, temperature: 0, max_tokens: 20, ignore_eos: true };

async function mixedRing(model, gatewayArgs, gpuArgs, options?) {
  const cache = model === SMOLLM2 ? ["--cache-dir", REAL_CACHE] : [];
  const api = await gateway(model, ["--min-nodes", 2, "--kv-tokens", 512, ...cache, ...gatewayArgs]);
  const gpu = node(api.ring, "gpu", ["--device", GPU_NAME, "--no-prefetch", ...cache, ...gpuArgs], options);
  node(api.ring, "cpu", cache);
  await api.ready(2);
  return { api, gpu };
}

it.each(FULL ? ["0-2", "27-29"] : ["27-29"])("answers from a real model with layers %s on the GPU", async (layers) => {
  const { api } = await mixedRing(SMOLLM2, [], ["--layers", layers]);
  const [{ messages, text }] = readJson(fixture("smollm2.json")).chats;
  expect((await api.chat({ messages, temperature: 0, max_tokens: 7 })).choices[0].message.content).toBe(text);
  expect((await api.topology()).nodes.map(({ device }) => device.split(":")[0]).sort()).toEqual([
    "cpu",
    GPU_NAME.split(":")[0],
  ]);
});

it("finishes on the CPU a reply that overflows float16 on the GPU", async () => {
  const folder = copyOfTiny("qwen3");
  // Column 0 is scaled by 12032 and then ignored. One token is large enough there to pass 65504 on the way.
  editTensor(folder, "model.layers.0.input_layernorm.weight", (bytes) => bytes.writeUInt16LE(0x463c, 0));
  for (const name of "qkv") {
    editTensor(folder, `model.layers.0.self_attn.${name}_proj.weight`, (bytes) => {
      for (let row = 0; row < bytes.length; row += 128) bytes.writeUInt16LE(0, row);
    });
  }
  editTensor(folder, "model.embed_tokens.weight", (bytes) => bytes.writeUInt16LE(0x4300, request.prompt[3] * 128));
  const { api } = await mixedRing(folder, ["--quant", "none"], ["--layers", "0-1"]);
  expect((await api.complete(request)).usage.completion_tokens).toBe(20);
  expect(api.process.output).toMatch(/node gpu failed a step: the GPU produced numbers that are not finite/);
});

it("ends a node whose device is lost, and finishes the reply", async () => {
  const { api, gpu } = await mixedRing(tiny("qwen3"), [], ["--layers", "2-3"], sabotage("[Device] is lost"));
  expect((await api.complete(request)).usage.completion_tokens).toBe(20);
  expect([await gpu.exited, gpu.stderr]).toEqual(["SIGKILL", expect.stringContaining("the device was lost")]);
});

it("asks less of a node that ran out of memory, and finishes the reply", async () => {
  const { api } = await mixedRing(
    tiny("qwen3"),
    [],
    [],
    sabotage("vkAllocateMemory failed with VK_ERROR_OUT_OF_DEVICE_MEMORY"),
  );
  expect((await api.complete(request)).usage.completion_tokens).toBe(20);
  expect(api.process.output).toMatch(/node gpu ran out of memory, and will be given \d+ MiB at most/);
});
