// The node protocol, called as a client generated from the original, all-unary interface would call it.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { credentials, makeGenericClientConstructor, status } from "@grpc/grpc-js";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { collect } from "../../shared/checkpoint/store.js";
import { NodeServiceService } from "../../shared/generated/node_service.js";
import { Hello, RingServiceClient } from "../../shared/generated/ring_service.js";
import { floatTensor, intTensor, readFloats } from "../../shared/wire/tensor.js";
import { fixture, GREEDY, logitsOf, maxDifference, open, referenceOf, scratch, tiny } from "../support/fixtures.js";
import { failure, gateway, node, Ringlet, run } from "../support/processes.js";

const { prompt, loss, greedyText } = referenceOf("qwen3");
const logits = logitsOf("qwen3");
const ids = (tokens) => intTensor(tokens, [1, tokens.length]);
const shardOf = (startLayer, endLayer) => ({ modelId: "qwen3", startLayer, endLayer, nLayers: 4 });
const refusal = (code, details) => ({ code, details: expect.stringMatching(details) });

const UnaryClient = makeGenericClientConstructor(
  Object.fromEntries(
    Object.entries(NodeServiceService).map(([name, method]) => [
      name,
      { ...method, requestStream: false, responseStream: false },
    ]),
  ),
  "NodeService",
);
const clients = [];
afterAll(() => {
  for (const client of clients) client.close();
});

function caller(address) {
  const client = new UnaryClient(address, credentials.createInsecure(), { "grpc.enable_http_proxy": 0 });
  clients.push(client);
  return (method, request = {}) =>
    new Promise((resolve, reject) =>
      client[method](request, (error, reply) => (error ? reject(error) : resolve(reply))),
    );
}

async function layerServer(layers, args = []) {
  const process = new Ringlet(["node", tiny("qwen3"), "--layers", layers, "--quant", "none", ...args]);
  return caller((await process.printed(/Serving layers .* at (\S+)/))[1]);
}

describe("layer servers", () => {
  let front, back;
  beforeAll(async () => {
    [front, back] = await Promise.all([layerServer("0-1", ["--kv-tokens", 96]), layerServer("2-3")]);
  });
  const hiddenFor = (tokens, requestId?) =>
    front("sendTensor", { shard: shardOf(0, 1), tensor: ids(tokens), requestId });
  const reset = () =>
    Promise.all([front("resetShard", { shard: shardOf(0, 1) }), back("resetShard", { shard: shardOf(2, 3) })]);
  async function logitsAfter(hidden, requestId?) {
    return readFloats(
      await back("sendTensor", { shard: shardOf(2, 3), tensor: hidden, requestId }),
      "logits",
      [1, 1, 520],
    );
  }

  it("continue a sequence for each request id, until ResetShard", async () => {
    for (const [from, to] of [
      [0, 20],
      [20, 21],
      [21, 45],
    ]) {
      for (const id of [undefined, "other"]) {
        const hidden = await hiddenFor(prompt.slice(from, to), id);
        expect([hidden.dtype, hidden.shape]).toEqual(["float32", [1, to - from, 64]]);
        expect(maxDifference(await logitsAfter(hidden, id), logits[to - 1])).toBeLessThan(1e-4);
      }
    }
    await expect(hiddenFor([1], "third")).rejects.toMatchObject(refusal(status.RESOURCE_EXHAUSTED, /96 tokens/));
    await reset();
    const wide = {
      shape: [1, 3],
      dtype: "int64",
      tensorData: Buffer.from(BigInt64Array.from(prompt.slice(0, 3), BigInt).buffer),
    };
    const hidden = await front("sendTensor", { shard: shardOf(0, 1), tensor: wide });
    expect(maxDifference(await logitsAfter(hidden), logits[2])).toBeLessThan(1e-4);
  });

  it("tokenize for SendPrompt, on the first shard only", async () => {
    await reset();
    const hidden = await front("sendPrompt", { shard: shardOf(0, 1), prompt: "DEFINITIONS" });
    expect(maxDifference(await logitsAfter(hidden), logits[hidden.shape[1] - 1])).toBeLessThan(1e-4);
    await expect(back("sendPrompt", { shard: shardOf(2, 3), prompt: "x" })).rejects.toMatchObject(
      refusal(status.FAILED_PRECONDITION, /layer 0/),
    );
  });

  it("name both shards when asked for another", async () => {
    const both = refusal(
      status.FAILED_PRECONDITION,
      /for layers 0-2 of 4 of "qwen3", but this node holds layers 0-1 of 4 of "qwen3"/,
    );
    await expect(front("sendTensor", { shard: shardOf(0, 2), tensor: ids([1]) })).rejects.toMatchObject(both);
    await expect(front("resetShard", { shard: { ...shardOf(0, 1), modelId: "x" } })).rejects.toMatchObject({
      code: status.FAILED_PRECONDITION,
    });
  });

  it.each([
    [undefined, /missing/],
    [ids([520]), /token id 520/],
    [ids([-1]), /token id -1/],
    [{ ...ids([1]), dtype: "toString" }, /must be int32 or int64/],
    [{ ...ids([1]), shape: [1, 2 ** 30] }, /has 4 bytes/],
    [{ ...ids([1]), shape: [-1, -1] }, /must have shape/],
    [ids([]), /must have shape/],
    [ids(Array(97).fill(1)), /the context is 96/],
  ])("refuse malformed tensor %# and stay healthy", async (tensor, message) => {
    await expect(front("sendTensor", { shard: shardOf(0, 1), tensor, requestId: "bad" })).rejects.toMatchObject(
      refusal(status.INVALID_ARGUMENT, message),
    );
    expect((await front("healthCheck")).isHealthy).toBe(true);
  });

  it("refuse hidden states that are not finite", async () => {
    await expect(logitsAfter(floatTensor(new Float32Array(64).fill(Number.NaN), [1, 1, 64]), "nan")).rejects.toThrow(
      /not finite/,
    );
  });

  it("expire an idle sequence, and refuse to continue it", async () => {
    const server = await layerServer("0-3", ["--direct-idle-timeout", 0]);
    const call = () => server("sendTensor", { shard: shardOf(0, 3), tensor: ids([5]), requestId: "idle" });
    await call();
    await expect(call()).rejects.toMatchObject(refusal(status.FAILED_PRECONDITION, /"idle" expired/));
  });
});

describe("a ring", () => {
  let api, topology, nodes, hub;
  beforeAll(async () => {
    api = await gateway(tiny("qwen3"), ["--quant", "none", "--min-nodes", 3, "--kv-tokens", 512]);
    for (const name of "abc") node(api.ring, name);
    await api.ready(3);
    topology = await api.topology();
    nodes = topology.nodes.map(({ address }) => caller(address));
    hub = caller(api.ring);
  });
  const example = {
    example: ids(prompt.slice(0, -1)),
    target: ids(prompt.slice(1)),
    length: intTensor([44], [1]),
    train: false,
  };
  const stillAnswers = async () => {
    expect(await api.text({ prompt, temperature: 0, max_tokens: 40, ignore_eos: true })).toBe(greedyText);
    expect((await api.topology()).epoch).toBe(topology.epoch);
  };

  it("gives transformers' loss for SendExample, at the gateway and through a node, with rows cut to length", async () => {
    for (const call of [hub, nodes[1]]) expect((await call("sendExample", example)).loss).toBeCloseTo(loss, 4);
    const padded = (row) => intTensor([...row, -100, -100, ...Array(46).fill(-100)], [2, 46]);
    const ragged = {
      ...example,
      example: padded(prompt.slice(0, -1)),
      target: padded(prompt.slice(1)),
      length: intTensor([44, 0], [2]),
    };
    expect((await hub("sendExample", ragged)).loss).toBeCloseTo(loss, 4);
    await expect(nodes[0]("sendExample", { ...example, train: true })).rejects.toMatchObject(
      refusal(status.INVALID_ARGUMENT, /training needs `adapter`/),
    );
    await expect(nodes[0]("sendExample", { ...example, length: intTensor([45], [1]) })).rejects.toMatchObject({
      code: status.INVALID_ARGUMENT,
    });
  });

  it("collects the topology within a depth, skipping visited nodes", async () => {
    const [first, second, third] = topology.nodes.map(({ id }) => id);
    const seen = async (call, maxDepth, visited = []) =>
      Object.keys((await call("collectTopology", { maxDepth, visited })).nodes).sort();
    expect(await seen(nodes[0], 0)).toEqual([first]);
    expect(await seen(nodes[0], 1)).toEqual([first, second].sort());
    expect(await seen(nodes[0], 5, [second])).toEqual([first]);
    expect(await seen(hub, 1)).toEqual(["a", "b", "c"]);
    const { nodes: devices, peerGraph } = await nodes[2]("collectTopology", { maxDepth: 5, visited: [] });
    expect(peerGraph[second].connections.map(({ toId }) => toId)).toEqual([third, first]);
    expect(Math.min(devices.a.memory, devices.a.flops.int8)).toBeGreaterThan(0);
  });

  it("takes direct calls, statuses and a unary SendResult beside its own work", async () => {
    let tensor;
    for (const [index, { layers }] of topology.nodes.entries()) {
      const shard = shardOf(layers.start, layers.end - 1);
      tensor = await (index
        ? nodes[index]("sendTensor", { shard, tensor })
        : nodes[0]("sendPrompt", { shard, prompt: "DEFINITIONS" }));
    }
    expect(
      Math.min(...logits.map((row) => maxDifference(readFloats(tensor, "logits", [1, 1, 520]), row))),
    ).toBeLessThan(1e-4);
    expect(await hub("sendResult", { requestId: "x", result: [1], isFinished: true })).toEqual({});
    for (const call of [hub, nodes[0]]) {
      expect(await call("sendOpaqueStatus", { requestId: "", status: '{"type":"node_status"}' })).toEqual({});
      await expect(call("sendOpaqueStatus", { requestId: "", status: "{" })).rejects.toMatchObject({
        code: status.INVALID_ARGUMENT,
      });
    }
    await stillAnswers();
  });

  const good = { id: 1, generation: 0, position: 0, tokens: [1], pages: [1], targets: [], failure: "" };
  const hidden = floatTensor(new Float32Array(64), [1, 64]);

  it.each([
    [{ pages: [33] }, hidden, /page 33 is outside/],
    [{ pages: [0] }, hidden, /page 0 is outside/],
    [{ pages: [] }, hidden, /take 1 pages/],
    [{ position: 4e9 }, hidden, /beyond the context/],
    [{ tokens: [9999] }, hidden, /token id 9999/],
    [{ tokens: Array(5000).fill(1) }, hidden, /1 to 256 tokens/],
    [{ tokens: [1, 1], ahead: true }, hidden, /sent ahead brings one token/],
    [{ sampling: { ...GREEDY, temperature: Number.NaN } }, hidden, /sampling/],
    [{}, { ...hidden, shape: [2, 32] }, /must have shape/],
    [{}, { ...hidden, dtype: "int32" }, /must be float32/],
    [{}, { ...hidden, tensorData: Buffer.alloc(255) }, /255 bytes/],
  ])("refuses malformed step %# and changes nothing", async (change, tensor, message) => {
    const step = { epoch: topology.epoch, number: 0, sequences: [{ ...good, ...change }] };
    await expect(nodes[1]("sendTensor", { step, tensor })).rejects.toMatchObject(
      refusal(status.INVALID_ARGUMENT, message),
    );
    await stillAnswers();
  });

  it("drops a step of another epoch", async () => {
    const reply = await nodes[1]("sendTensor", { step: { epoch: 1, number: 0, sequences: [good] }, tensor: hidden });
    expect(reply.shape).toEqual([]);
    await stillAnswers();
  });

  it("serves byte ranges of the model's files and nothing else", async () => {
    const client = new RingServiceClient(api.ring, credentials.createInsecure(), { "grpc.enable_http_proxy": 0 });
    clients.push(client);
    const { fingerprint } = (await open(tiny("qwen3"))).manifest;
    const read = (name, end = 10) =>
      collect(client.readFile({ fingerprint, name, start: 8, end }).map(({ data }) => data));
    expect((await read("model.safetensors")).toString()).toBe('{"');
    for (const name of ["reference.json", "../llama/config.json", fixture("opticks.txt"), "__proto__"]) {
      await expect(read(name)).rejects.toMatchObject({ code: status.NOT_FOUND });
    }
    await expect(read("model.safetensors", 1e9)).rejects.toMatchObject({ code: status.INVALID_ARGUMENT });
  });

  it("tells a node of another protocol about the version mismatch", async () => {
    const client = new RingServiceClient(api.ring, credentials.createInsecure(), { "grpc.enable_http_proxy": 0 });
    clients.push(client);
    const call = client.join();
    call.write({ message: { $case: "hello", value: Hello.create({ protocol: 99, version: "9.0.0", name: "new" }) } });
    await expect(call.toArray()).rejects.toThrow(/version mismatch: node "new" runs Ringlet "9.0.0".*the gateway runs/);
  });

  it("evaluates text and JSON Lines alike, whatever their line ends", async () => {
    async function evaluate(name, content) {
      const file = join(scratch(), name);
      writeFileSync(file, content);
      return JSON.parse((await run(["eval", file, "--join", api.ring, "--json"])).output);
    }
    const text = "DEFINITIONS\n\nDEFIN. I.";
    const plain = await evaluate("a.txt", text);
    const scores = prompt
      .slice(1, plain.tokens + 1)
      .map((id, row) => Math.log(logits[row].reduce((sum, x) => sum + Math.exp(x), 0)) - logits[row][id]);
    expect(plain.loss).toBeCloseTo(scores.reduce((a, b) => a + b) / scores.length, 4);
    expect(await evaluate("b.txt", `\uFEFF${text.replaceAll("\n", "\r\n")}`)).toEqual(plain);
    const lines = await evaluate("c.jsonl", `\uFEFF${JSON.stringify({ text })}\r\n\r\n${JSON.stringify(text)}\r\n`);
    expect([lines.documents, lines.tokens, lines.loss]).toEqual([2, 2 * plain.tokens, expect.closeTo(plain.loss, 4)]);

    const broken = join(scratch(), "d.jsonl");
    writeFileSync(broken, '{"text":"a b"}\n{"body":"c"}\n');
    expect(await failure(["eval", broken, "--join", api.ring])).toMatch(/line 2 of .*"text"/);
  });
});
