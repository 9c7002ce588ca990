// Rings of real processes that mix a GPU node and a CPU node.
import { once } from "node:events";
import { afterEach, expect, it, onTestFinished } from "vitest";
import { NodeServiceClient } from "../../shared/generated/node_service.js";
import { parseAddress } from "../../shared/wire/address.js";
import { dial } from "../../shared/wire/channel.js";
import { intTensor, readFloats } from "../../shared/wire/tensor.js";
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
import { gateway, node, Ringlet, sabotage, serve, stopAll } from "../support/processes.js";

await needsGpu();
afterEach(stopAll);

const { prompt, greedyText } = referenceOf("qwen3");
// The tenth token is a near tie, which float16 may break either way.
const request = { prompt, temperature: 0, max_tokens: 8, ignore_eos: true };
const FIRST_TOKENS = greedyText.slice(0, greedyText.indexOf("\ufffd"));
const EXACT = ["--quant", "none"];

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

/** A model that overflows float16 on `token`, and on no other. */
function overflowingOn(token) {
  const folder = copyOfTiny("qwen3");
  // Column 0 is scaled by 16 × 12032 and then ignored. One token is large enough there to pass 16 × 65504 on the way.
  editTensor(folder, "model.layers.0.input_layernorm.weight", (bytes) => bytes.writeUInt16LE(0x483c, 0));
  for (const name of "qkv") {
    editTensor(folder, `model.layers.0.self_attn.${name}_proj.weight`, (bytes) => {
      for (let row = 0; row < bytes.length; row += 128) bytes.writeUInt16LE(0, row);
    });
  }
  editTensor(folder, "model.embed_tokens.weight", (bytes) => bytes.writeUInt16LE(0x4300, token * 128));
  return folder;
}

async function expectRecovered(api, text) {
  expect([await api.text(request), (await api.topology()).totals.recoveries > 0]).toEqual([text, true]);
}

it("finishes on the CPU a reply that overflows float16 on the GPU", async () => {
  const folder = overflowingOn(prompt[3]);
  const onCpu = await (await serve(folder, EXACT)).text(request);
  const { api } = await mixedRing(folder, EXACT, ["--layers", "0-1"]);
  await expectRecovered(api, onCpu);
  expect(api.process.output).toMatch(/node gpu failed a step: the GPU produced numbers that are not finite/);
});

it("reloads a standalone node after a call that overflows float16", async () => {
  const alone = new Ringlet(["node", overflowingOn(prompt[3]), "--device", GPU_NAME, ...EXACT]);
  const [, address] = await alone.printed(/Serving layers .* at (\S+)/);
  const client = dial(NodeServiceClient, parseAddress(address), { insecure: false });
  onTestFinished(() => client.close());
  const shard = { modelId: "qwen3", startLayer: 0, endLayer: 3, nLayers: 4 };
  async function logitsAfter(tokens, requestId) {
    const call = client.sendTensor();
    call.end({ shard, requestId, tensor: intTensor(tokens, [1, tokens.length]) });
    const [tensor] = await once(call, "data");
    return readFloats(tensor, "logits", [1, 1, 520]);
  }
  const before = await logitsAfter(prompt.slice(0, 3), "before");
  await expect(logitsAfter(prompt, "overflows")).rejects.toThrow(/numbers that are not finite/);
  expect(await logitsAfter(prompt.slice(0, 3), "after")).toEqual(before);
  await expect(logitsAfter([1], "before")).rejects.toThrow(/ended when the node's layers were reloaded/);
});

it("ends a node whose device is lost, and finishes the reply", async () => {
  const { api, gpu } = await mixedRing(tiny("qwen3"), EXACT, ["--layers", "2-3"], sabotage("[Device] is lost", 4));
  await expectRecovered(api, FIRST_TOKENS);
  expect([await gpu.exited, gpu.stderr]).toEqual(["SIGKILL", expect.stringContaining("the device was lost")]);
});

it("asks less of a node that ran out of memory, and finishes the reply", async () => {
  const { api } = await mixedRing(
    tiny("qwen3"),
    [...EXACT, "--context", 256],
    ["--layers", "2-3"],
    sabotage("vkAllocateMemory failed with VK_ERROR_OUT_OF_DEVICE_MEMORY", 4),
  );
  await expectRecovered(api, FIRST_TOKENS);
  expect(api.process.output).toMatch(/node gpu ran out of memory, so the KV pool is cut to \d+ tokens/);
});
