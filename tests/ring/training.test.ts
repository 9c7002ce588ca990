// Training on rings of real processes, through the /train routes and SendExample.
import { status } from "@grpc/grpc-js";
import { beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { bytesOf, decodeFloats } from "../../shared/floats.js";
import { NodeServiceClient } from "../../shared/generated/node_service.js";
import { IGNORED } from "../../shared/training/examples.js";
import { parseAddress } from "../../shared/wire/address.js";
import { dial } from "../../shared/wire/channel.js";
import { intTensor } from "../../shared/wire/tensor.js";
import { recordedLayers, trainingReference } from "../support/adapters.js";
import { maxDifference, open, referenceOf, tiny } from "../support/fixtures.js";
import { gateway, node, serve } from "../support/processes.js";

const FAMILIES = ["llama", "mistral", "qwen2", "qwen3"];
let api;
let nodes;

async function train(route, body) {
  const reply = await api.json(`/train/${route}`, body);
  expect(reply, route).toMatchObject({ status: 200 });
  return reply;
}

const joined = (layers) => Float32Array.from(layers.flatMap((layer) => [...layer]));

/** A run that starts where torch's did. */
async function startRun(family, name = family) {
  const { spec } = await open(tiny(family));
  const start = recordedLayers(family, spec, "start");
  const { run } = await train("start", { model: family, name: `${name}-lora`, rank: 2 });
  const state = joined(start.flatMap((layer) => [layer, new Float32Array(2 * layer.length)]));
  await train("write", { run, start: 0, data: bytesOf(state).toString("base64") });
  onTestFinished(() => api.post("/train/stop", { run }));
  return {
    run,
    recorded: (when) => joined(recordedLayers(family, spec, when)),
    step: async ({ examples, learning_rate }) => (await train("step", { run, examples, learning_rate })).loss,
    /** Of every layer: 0 is the parameters, and 1 their first moments. */
    async part(index) {
      await train("save", { run });
      const all = decodeFloats(
        Buffer.from((await train("read", { run, file: "state", start: 0 })).data, "base64"),
        "F32",
      );
      const count = start[0].length;
      return joined(
        start.map((_, layer) => all.subarray((3 * layer + index) * count, (3 * layer + index + 1) * count)),
      );
    },
  };
}

async function untilSpreadOver(count) {
  const spread = async () => (await api.topology()).rings.map(({ state, nodes }) => state === "ready" && nodes.length);
  await expect.poll(spread).toEqual(FAMILIES.map(() => count));
}

beforeAll(async () => {
  const [first, ...rest] = FAMILIES.map(tiny);
  api = await gateway(first, [...rest, "--quant", "none", "--kv-tokens", 512, "--min-nodes", 3]);
  nodes = ["a", "b", "c"].map((name) => node(api.ring, name, ["--no-prefetch"]));
});

/** By family, from the first ring that trained it. */
const reached = new Map();

function equalsTorch(count) {
  it.each(FAMILIES)(`gives torch's gradients and three steps for %s on ${count}`, async (family) => {
    await untilSpreadOver(count);
    const { steps } = trainingReference(family);
    const run = await startRun(family);
    for (const [index, step] of steps.entries()) {
      expect(await run.step(step)).toBeCloseTo(step.loss, 4);
      if (index > 0) continue;
      // The first moment is now a tenth of the clipped gradient.
      const gradients = (await run.part(1)).map((moment) => 10 * moment * Math.max(1, step.norm));
      expect(maxDifference(gradients, run.recorded("gradient"))).toBeLessThan(1e-5);
    }
    const weights = await run.part(0);
    expect(maxDifference(weights, run.recorded("end"))).toBeLessThan(1e-4);
    expect(weights).toEqual(reached.get(family) ?? weights);
    reached.set(family, weights);
  });
}

equalsTorch(3);

describe("on three nodes", () => {
  const { prompt, greedyText } = referenceOf("qwen3");
  const { steps } = trainingReference("qwen3");

  it("takes a step for a SendExample with train set, at the gateway or through a node", async () => {
    const run = await startRun("qwen3");
    const { rings } = await api.topology();
    const send = (address, request) => {
      const client = dial(NodeServiceClient, parseAddress(address, 0), {});
      onTestFinished(() => client.close());
      return new Promise((resolve, reject) =>
        client.sendExample(request, (error, reply) => (error ? reject(error) : resolve(reply))),
      );
    };
    function requestFor({ examples, learning_rate }) {
      const padded = (key) =>
        intTensor(
          examples.flatMap((example) => [...example[key], ...Array(256).fill(0)].slice(0, 256)),
          [examples.length, 256],
        );
      const length = intTensor(
        examples.map(({ tokens }) => tokens.length),
        [examples.length],
      );
      return {
        example: padded("tokens"),
        target: padded("targets"),
        length,
        train: true,
        adapter: run.run,
        learningRate: learning_rate,
      };
    }
    expect((await send(api.ring, { ...requestFor(steps[0]), train: false })).loss).toBeCloseTo(steps[0].loss, 4);
    for (const [index, step] of steps.entries()) {
      expect((await send(index === 1 ? rings[3].nodes[1].address : api.ring, requestFor(step))).loss).toBeCloseTo(
        step.loss,
        4,
      );
    }
    expect(await run.part(0)).toEqual(reached.get("qwen3"));
    await expect(send(api.ring, { ...requestFor(steps[0]), adapter: "qwen3-lora" })).rejects.toMatchObject({
      code: status.NOT_FOUND,
    });
  });

  it("serves chat while it trains, and then the adapter with the loss that it reached", async () => {
    const run = await startRun("qwen3");
    let replying = true;
    const reply = api
      .text({ model: "qwen3", prompt, temperature: 0, max_tokens: 40, ignore_eos: true })
      .finally(() => (replying = false));
    do await run.step(steps[0]);
    while (replying);
    expect(await reply).toBe(greedyText);
    const [view] = (await api.topology()).training;
    expect(view).toMatchObject({ name: "qwen3-lora", model: "qwen3", state: "training" });
    expect(view.losses[0]).toEqual([1, expect.closeTo(steps[0].loss, 2)]);

    const loss = await run.step({ examples: [{ tokens: prompt.slice(0, -1), targets: prompt.slice(1) }] });
    expect(await train("finish", { run: run.run })).toMatchObject({
      id: "qwen3-lora",
      parent: "qwen3",
      state: "ready",
    });
    const { choices } = await api.complete({ model: "qwen3-lora", prompt, echo: true, logprobs: 0, max_tokens: 0 });
    expect(-choices[0].logprobs.token_logprobs.slice(1).reduce((a, b) => a + b) / 44).toBeCloseTo(loss, 3);
    expect((await api.json("/train/start", { model: "qwen3-lora", name: "x" })).error.message).toMatch(
      /it is an adapter/,
    );
    expect((await api.json("/models/unload", { model: "qwen3-lora" })).status).toBe(200);
  });

  it("learns only what the assistant writes, after the prompt that it would be given", async () => {
    const turns = ["Hi", "Rays.", "Why?", "Light.", "And?", "Glass."].map((content, index) => ({
      role: index % 2 ? "assistant" : "user",
      content,
    }));
    const learned = async (model, messages) => {
      const [examples] = (await train("examples", { model, records: [{ messages }] })).records;
      const spell = async ({ targets }) =>
        (await api.json("/detokenize", { model, tokens: targets.filter((id) => id !== IGNORED) })).prompt;
      return Promise.all(examples.map(spell));
    };
    expect(await learned("qwen2", turns.with(3, { ...turns[3], weight: 0 }))).toEqual([
      "Rays.<|im_end|>Glass.<|im_end|>",
    ]);
    expect(await learned("mistral", turns)).toEqual([expect.stringMatching(/^Rays.<\/s> ?Light.<\/s> ?Glass.<\/s>$/)]);
    expect(await learned("qwen2", [turns[3], ...turns.slice(0, 2)])).toEqual(["Rays.<|im_end|>"]);
    // Its prompts end in an empty thought, which its past turns lack.
    expect(await learned("qwen3", turns)).toEqual(["Rays.<|im_end|>", "Light.<|im_end|>", "Glass.<|im_end|>"]);
    const { messages, ids } = referenceOf("qwen3").chats[0];
    const [[example]] = (await train("examples", { model: "qwen3", records: [{ messages: [...messages, turns[1]] }] }))
      .records;
    expect(example.tokens.slice(0, example.targets.lastIndexOf(IGNORED) + 2)).toEqual(ids);
  });

  it("refuses a bad batch, and goes on", async () => {
    const { run, step } = await startRun("qwen3");
    const refusal = async (tokens, targets) =>
      (await api.json("/train/step", { run, examples: [{ tokens, targets }], learning_rate: 1 })).error.message;
    expect(await refusal([1, 520], [1, 2])).toMatch(/token id 520/);
    expect(await refusal([1, 2], [1, -5])).toMatch(/token id -5/);
    expect(await refusal([1, 2], [1])).toMatch(/2 tokens, but 1 targets/);
    expect(await refusal([1], [IGNORED])).toMatch(/no target to learn/);
    expect(await refusal(Array(513).fill(1), Array(513).fill(1))).toMatch(/513 tokens, and may have 512/);
    expect((await api.json("/train/start", { name: "qwen2" })).error.code).toBe("model_conflict");
    expect(await step(steps[0])).toBeCloseTo(steps[0].loss, 4);
  });

  it("gives a run's name to another only once its caller has gone", async () => {
    const first = await startRun("qwen3");
    const again = () => api.json("/train/start", { model: "qwen3", name: "qwen3-lora" });
    let asking = true;
    const refused = again().finally(() => (asking = false));
    while (asking) await first.step(steps[0]);
    expect((await refused).error.message).toMatch(/is being trained just now/);
    expect((await again()).status).toBe(200);
    expect((await api.json("/train/save", { run: first.run })).error.code).toBe("run_not_found");
    await train("stop", { run: "qwen3-lora" });
  });

  it("reaches the same weights when a node is killed with steps unsaved", async () => {
    const run = await startRun("qwen3");
    await run.step(steps[0]);
    const second = run.step(steps[1]);
    await nodes[1].stop();
    await second;
    await run.step(steps[2]);
    expect(await run.part(0)).toEqual(reached.get("qwen3"));
  });
});

equalsTorch(2);

it("reaches the same weights when a node freezes", async () => {
  const { steps } = trainingReference("llama");
  const run = await startRun("llama");
  await run.step(steps[0]);
  nodes[0].child.kill("SIGSTOP");
  for (const step of steps.slice(1)) await run.step(step);
  await nodes[0].stop();
  expect(await run.part(0)).toEqual(reached.get("llama"));
});

equalsTorch(1);

it("refuses an adapter that does not fit, each time, and goes on serving its base", async () => {
  api = await serve(tiny("qwen3"), ["--quant", "none", "--kv-tokens", 512, "--memory", "198MiB"]);
  const { run } = await train("start", { name: "large", rank: 256 });
  for (const _try of [1, 2]) expect((await api.json("/train/finish", { run })).error.code).toBe("model_does_not_fit");
  expect((await api.complete({ prompt: [1, 2], max_tokens: 1 })).model).toBe("qwen3");
  await api.process.stop();
});

it("lets another model have the memory between two steps", async () => {
  api = await serve(tiny("qwen3"), [tiny("llama"), "--quant", "none", "--kv-tokens", 512, "--memory", "198MiB"]);
  expect(await api.openai.models.retrieve("llama")).toMatchObject({ state: "swapped" });
  const { steps } = trainingReference("qwen3");
  const run = await startRun("qwen3");
  await run.step(steps[0]);
  let waiting = true;
  const reply = api.complete({ model: "llama", prompt: [1, 2], max_tokens: 1 }).finally(() => (waiting = false));
  while (waiting) await run.step({ examples: steps[1].examples });
  expect(await reply).toMatchObject({ model: "llama" });
  for (const step of steps.slice(1)) await run.step(step);
  expect(await run.part(0)).toEqual(reached.get("qwen3"));
});
