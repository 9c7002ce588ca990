// One real node with several models, given its orders by the test in place of a gateway.
import { execFileSync } from "node:child_process";
import { afterEach, beforeEach, expect, it, vi } from "vitest";
import { SimulatedClock } from "../../bench/simulated-clock.js";
import { hubSettings } from "../../shared/checkpoint/hub-settings.js";
import { Step } from "../../shared/generated/node_service.js";
import { Failure_Kind } from "../../shared/generated/ring_service.js";
import { intTensor, readFloats } from "../../shared/wire/tensor.js";
import { GREEDY, logitsOf, maxDifference, open, ROOT, referenceOf, scratch, tiny } from "../support/fixtures.js";
import { REPO, startHub } from "../support/hub.js";
import { isAlive } from "../support/processes.js";

// The built ones, since they start workers.
const { Host } = await import(`${ROOT}/dist/node/host.js`);
const { Membership } = await import(`${ROOT}/dist/node/cluster/membership.js`);

const cacheDir = scratch();
let host;
const memberships = [];

function startHost(options = {}) {
  return Host.start({
    ...{ name: "a", listen: { host: "127.0.0.1", port: 0 }, security: { insecure: false }, cacheDir },
    ...{ hub: hubSettings({}), threads: 1, device: { kind: "cpu", index: 0 }, hangTimeoutMs: 60_000 },
    ...{ directIdleMs: 60_000, log() {}, onDevice() {}, onDead: expect.fail, ...options },
  });
}

beforeEach(async () => {
  host = await startHost();
});
afterEach(() => {
  for (const membership of memberships.splice(0)) membership.close();
  return host.close();
});

function workerPids() {
  return execFileSync("ps", ["-A", "-ww", "-o", "pid=,ppid=,args="], { encoding: "utf8" })
    .split("\n")
    .map((line) => line.trim().split(/\s+/))
    .filter((fields) => Number(fields[1]) === process.pid && fields.at(-1).endsWith("worker-main.js"))
    .map(([pid]) => Number(pid));
}

/** One connection. A model's number is also the epoch of its first assignment. */
class Orders {
  readonly sent = [];
  readonly membership;
  private readonly results = [];
  private readonly routes = new Map();
  private readonly layers = new Map();
  private readonly steps = new Map();

  constructor() {
    const uplink = {
      routeTo: ({ fingerprint }) => this.routes.get(fingerprint),
      send: (message) => this.sent.push(message),
      openOutlet: () => ({ results: { send: (result) => this.results.push(result), close() {} } }),
    };
    this.membership = new Membership(host, uplink, { prefetch: true, narrate() {} });
    memberships.push(this.membership);
  }

  give($case, value) {
    this.membership.obey({ $case, value });
  }

  async introduce(model, servedName, reference = tiny(servedName), env = {}) {
    const { manifest, spec } = await open(reference, env);
    this.routes.set(manifest.fingerprint, { reference, hub: hubSettings({ HF_HOME: scratch(), ...env }) });
    this.layers.set(model, { start: 0, end: spec.layers });
    const terms = { quant: "none", contextTokens: 128, sampledVocabulary: 505 };
    this.give("introduce", { model, servedName, manifestJson: JSON.stringify(manifest), ...terms });
  }

  prepare(model, epoch = model, pages = 8) {
    this.give("prepare", { model, epoch, layers: this.layers.get(model), pages, pageTokens: 16 });
  }

  heard($case, value) {
    return vi.waitFor(() => expect(this.sent).toContainEqual({ $case, value }), { timeout: 60_000, interval: 10 });
  }

  async start(model, epoch = model, pages = 8) {
    this.prepare(model, epoch, pages);
    await this.heard("prepared", epoch);
    this.give("activate", epoch);
    await this.heard("activated", epoch);
  }

  async serve(model, family) {
    await this.introduce(model, family);
    await this.start(model);
  }

  /** The token after the family's reference prompt. Undefined if the step gave no result. */
  async nextToken(epoch, family) {
    const number = this.steps.get(epoch) ?? 0;
    this.steps.set(epoch, number + 1);
    const { prompt: tokens } = referenceOf(family);
    const pages = Array.from({ length: Math.ceil(tokens.length / 16) }, (_, index) => 1 + index);
    await this.membership.receiveStep(Step.create({ epoch, number, sequences: [{ tokens, pages, sampling: GREEDY }] }));
    return this.results.find((each) => each.epoch === epoch && each.number === number)?.sequences[0].tokens[0];
  }

  async expectServing(epoch, family) {
    expect(await this.nextToken(epoch, family)).toBe(referenceOf(family).greedy[0]);
  }
}

it("runs each model's steps and direct calls, and loses only the one whose worker dies", async () => {
  const orders = new Orders();
  await orders.serve(1, "qwen3");
  const [qwenPid] = workerPids();
  await orders.serve(2, "llama");
  await Promise.all([orders.expectServing(1, "qwen3"), orders.expectServing(2, "llama")]);
  expect(orders.membership.takeStageReports().map(({ model, stepMs }) => [model, stepMs.length])).toEqual([
    [1, 1],
    [2, 1],
  ]);

  const shardOf = (modelId) => ({ modelId, startLayer: 0, endLayer: 3, nLayers: 4 });
  async function expectLogits(family, position) {
    const tensor = intTensor([referenceOf(family).prompt[position]], [1, 1]);
    const reply = await host.direct.sendTensor({ shard: shardOf(family), tensor, requestId: "same" });
    expect(maxDifference(readFloats(reply, "logits", reply.shape), logitsOf(family)[position])).toBeLessThan(1e-4);
  }
  await Promise.all([expectLogits("qwen3", 0), expectLogits("llama", 0)]);
  await host.direct.reset(shardOf("qwen3"));
  await Promise.all([expectLogits("qwen3", 0), expectLogits("llama", 1)]);
  await expect(host.direct.reset(shardOf("gpt2"))).rejects.toThrow(/holds .* of "qwen3", and .* of "llama"/);

  process.kill(qwenPid, "SIGKILL");
  expect(await orders.nextToken(1, "qwen3")).toBeUndefined();
  await orders.heard("failed", { epoch: 1, kind: Failure_Kind.STEP, reason: expect.stringContaining("SIGKILL") });
  await orders.expectServing(2, "llama");
  await expectLogits("llama", 2);
  await orders.start(1, 3);
  await orders.expectServing(3, "qwen3");
  await expect(expectLogits("qwen3", 1)).rejects.toThrow(/ended when the node's layers were reloaded/);
});

it("prepares a model while another's download is stuck and a third's manifest is unreadable", async () => {
  let stuck = false;
  const held = [];
  const hub = await startHub(tiny("mistral"), {
    intercept: (_, { head, body }) => stuck && held.push(() => head().end(body)),
  });
  const orders = new Orders();
  await orders.introduce(1, "slow", REPO, hub.env);
  await orders.introduce(2, "twin", REPO, hub.env);
  stuck = true;
  orders.prepare(1);
  orders.prepare(2);
  await vi.waitUntil(() => held.length > 0, 60_000);
  orders.give("introduce", { model: 3, servedName: "bad", manifestJson: "{" });
  orders.prepare(3);
  await orders.heard("failed", {
    epoch: 3,
    kind: Failure_Kind.LOAD,
    reason: "the gateway's manifest is not valid JSON",
  });
  await orders.serve(4, "qwen2");
  await orders.expectServing(4, "qwen2");

  stuck = false;
  for (const answer of held) answer();
  await Promise.all([orders.heard("prepared", 1), orders.heard("prepared", 2)]);
  // The two share their files, so each range of weights is fetched once.
  const { tensors } = (await open(tiny("mistral"))).manifest;
  const offsets = new Set(Object.values(tensors).map(({ offset }) => offset));
  const starts = hub.requests.map(({ start }) => start).filter((start) => offsets.has(start));
  expect([starts.length > 0, starts.length]).toEqual([true, new Set(starts).size]);
});

it("ends a released model's worker before the next model's layers are in memory", async () => {
  const orders = new Orders();
  await orders.introduce(1, "qwen3");
  await orders.introduce(2, "llama");
  await orders.start(1);
  for (const [epoch, gone, next, family] of [
    [10, 1, 2, "llama"],
    [11, 2, 1, "qwen3"],
  ]) {
    const [pid] = workerPids();
    orders.give("release", { model: gone });
    await orders.start(next, epoch);
    expect([isAlive(pid), workerPids().length]).toEqual([false, 1]);
    await orders.expectServing(epoch, family);
  }
  orders.give("forget", 1);
  await expect.poll(workerPids).toEqual([]);
  expect(await orders.nextToken(11, "qwen3")).toBeUndefined();
  expect(orders.sent.filter(({ $case }) => $case === "failed")).toEqual([]);
});

it("keeps a lost gateway's layers for the next, until that one needs the memory", async () => {
  const first = new Orders();
  await first.serve(1, "qwen3");
  const [qwenPid] = workerPids();
  await first.serve(2, "llama");
  const both = workerPids();
  first.membership.close();

  const second = new Orders();
  await second.serve(7, "qwen3");
  expect(workerPids()).toEqual(both);
  await second.serve(8, "gpt2");
  expect(both.filter(isAlive)).toEqual([qwenPid]);
  await second.expectServing(7, "qwen3");
  second.membership.close();

  new Orders().give("release", { model: 9 });
  await expect.poll(workerPids).toEqual([]);
});

it("drops a lost gateway's layers that the next has not asked for in two minutes", async () => {
  const clock = new SimulatedClock();
  host.clock = clock;
  const first = new Orders();
  await first.serve(1, "qwen3");
  first.membership.close();
  clock.advance(600_000);
  new Orders();
  clock.advance(119_000);
  expect(host.executor.workerRssBytes).toBeGreaterThan(0);
  clock.advance(1000);
  await expect.poll(workerPids).toEqual([]);
});

it("runs several models in threads, as it does on CUDA", async () => {
  await host.close();
  host = await startHost({ inProcess: true });
  const orders = new Orders();
  await Promise.all([orders.serve(1, "qwen3"), orders.serve(2, "llama")]);
  // Released during a step, which a thread must be allowed to finish.
  const interrupted = orders.nextToken(1, "qwen3");
  orders.give("release", { model: 1 });
  await interrupted;
  await orders.start(2, 3, 16);
  await orders.expectServing(3, "llama");
  expect(workerPids()).toEqual([]);
});
