// Groups of real processes, over TLS. One gateway and three nodes serve every test, in turn.
import { once } from "node:events";
import { connect } from "node:net";
import { afterAll, beforeAll, expect, it, vi } from "vitest";
import { NodeServiceClient } from "../../shared/generated/node_service.js";
import { dial } from "../../shared/wire/channel.js";
import { startExchange } from "../../shared/wire/exchange-call.js";
import { dialWorker } from "../../shared/wire/handover.js";
import { deriveIdentity, generateSecret } from "../../shared/wire/secret.js";
import { intTensor, readFloats } from "../../shared/wire/tensor.js";
import { logitsOf, maxDifference, referenceOf, tiny } from "../support/fixtures.js";
import { gateway, node, run, stopAll } from "../support/processes.js";
import { longBodies, streamThrough } from "../support/streams.js";

const secret = generateSecret();
const MODELS = ["llama", "qwen3_moe", "deepseek_v3"];
const nodes = new Map();
let api;

const start = (name) => nodes.set(name, node(api.ring, name, ["--host", "127.0.0.1", "--secret", secret]));
const ringOf = async (model) => (await api.topology()).rings.find((ring) => ring.model === model);
/** Once it serves on a group. */
const membersOf = (model) =>
  vi.waitUntil(async () => {
    const { state, nodes } = await ringOf(model);
    return state === "ready" && nodes.some(({ slice }) => slice) && nodes.filter(({ slice }) => slice);
  }, 120_000);
function addressOf({ address }) {
  const [host, port] = address.split(":");
  return { host, port: Number(port) };
}

beforeAll(async () => {
  const [first, ...others] = MODELS.map(tiny);
  const ring = ["--ring-host", "127.0.0.1", "--secret", secret, "--min-nodes", 3, "--tensor-parallel", 2];
  api = await gateway(first, [...others, "--quant", "none", ...ring]);
  for (const name of "abc") start(name);
  await api.process.printed(/Ready at/);
});
afterAll(stopAll);

it("gives transformers' text from every model at once, where groups share nodes", async () => {
  const ask = (model) => {
    const { prompt, greedy } = referenceOf(model);
    return api.text({ model, prompt, temperature: 0, max_tokens: greedy.length, ignore_eos: true });
  };
  expect(await Promise.all(MODELS.map(ask))).toEqual(MODELS.map((model) => referenceOf(model).greedyText));
});

it("shows its groups and their predicted gain, and says why a model has none", async () => {
  const halves = [0, 1].map((start) => ({ slice: { start, end: start + 1, of: 2 } }));
  for (const model of MODELS.slice(0, 2)) expect(await membersOf(model)).toMatchObject(halves);
  expect((await ringOf("llama")).tensor_parallel.predicted_gain).toBeGreaterThan(0);
  const { output } = await run(["status", "--url", api.url]);
  expect(output).toMatch(/slice 0 of 2.*\n.*slice 1 of 2[\s\S]*predicted to run at \d\.\d\d times/);
  expect(output).toContain("No tensor parallelism: it has latent attention");
});

it("plans groups from assumed links, and none over slow ones", async () => {
  const plan = async (...flags) =>
    (await run(["plan", tiny("llama"), "--memory", "1G,1G", "--optimize", "latency", ...flags])).output;
  const slowMemory = ["--memory-speed", 0.1, "--quant", "none", "--link-ms"];
  expect(await plan(...slowMemory, 6)).toMatch(
    /No tensor parallelism: no group is predicted to pay[\s\S]*round trip of 6 ms/,
  );
  expect(await plan(...slowMemory, 6, "--tensor-parallel", 2)).toMatch(/0-3, slice 1 of 2[\s\S]*run at 0\.\d\d times/);
});

it("keeps a worker's port from a caller with another secret or another epoch", async () => {
  const { epoch } = await ringOf("llama");
  const address = addressOf((await membersOf("llama"))[1]);
  await expect(dialWorker(address, epoch + 1000, 0)).rejects.toThrow(/not running that epoch/);
  await expect(dialWorker(address, epoch, 1)).rejects.toThrow(/not running that epoch/);
  const { ca } = await deriveIdentity(secret);
  for (const identity of [undefined, { ...(await deriveIdentity(generateSecret())), ca }]) {
    const socket = await dialWorker(address, epoch, 0);
    await new Promise((onEnd) =>
      startExchange(socket, { identity }, { onFrame() {}, onEnd }).send({ chunks: [], values: Buffer.alloc(8) }),
    );
  }
  const halfGreeted = connect(address).end("R 1");
  await once(halfGreeted.resume(), "close");
  const { prompt, greedy, greedyText } = referenceOf("llama");
  expect(await api.text({ prompt, temperature: 0, max_tokens: greedy.length, ignore_eos: true })).toBe(greedyText);
  expect((await ringOf("llama")).epoch).toBe(epoch);
});

it("finishes its replies unchanged when a member is frozen, and when the first is killed", async () => {
  const bodies = longBodies(450);
  const expected = await Promise.all(bodies.map(api.text));
  for (const [rank, signal] of [
    [1, "SIGSTOP"],
    [0, "SIGKILL"],
  ]) {
    const { id } = (await membersOf("llama"))[rank];
    const { recoveries } = (await api.topology()).totals;
    const victim = nodes.get(id);
    const freeze = () => {
      for (const pid of victim.children()) process.kill(Number(pid), signal);
      victim.child.kill(signal);
    };
    const workers = victim.children();
    expect(await streamThrough(api, bodies, freeze)).toEqual(expected);
    expect((await api.topology()).totals.recoveries).toBeGreaterThan(recoveries);
    if (signal === "SIGSTOP") for (const pid of workers) process.kill(Number(pid), "SIGKILL");
    await victim.stop();
  }
  expect((await ringOf("llama")).tensor_parallel.reason).toMatch(/needs two CPU nodes/);
});

it("forms its group again when a node joins, and answers direct calls through it", async () => {
  start("d");
  const client = dial(NodeServiceClient, addressOf((await membersOf("llama"))[0]), {
    identity: await deriveIdentity(secret),
  });
  const { prompt } = referenceOf("llama");
  const call = client.sendTensor();
  call.write({
    shard: { modelId: "llama", startLayer: 0, endLayer: 3, nLayers: 4 },
    requestId: "direct",
    tensor: intTensor(prompt, [1, prompt.length]),
  });
  const [reply] = await once(call, "data");
  call.on("error", () => {}).cancel();
  expect(maxDifference(readFloats(reply, "logits", reply.shape), logitsOf("llama").at(-1))).toBeLessThan(1e-3);
  client.close();
});
