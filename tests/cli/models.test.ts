// plan, pull and cache.
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { forecast } from "../../cli/forecast.js";
import { logSumExp } from "../../node/stage/outputs/scores.js";
import { buildUnit, cacheFolder, unitPath } from "../../node/weights/layer-cache.js";
import { MIB } from "../../shared/format.js";
import { logitsOf, open, referenceOf, scratch, tiny } from "../support/fixtures.js";
import { COMMIT, REPO, startHub } from "../support/hub.js";
import { withSmallHeads } from "../support/pretend-hardware.js";
import { failure, gateway, node, run, serve } from "../support/processes.js";
import { loadShards } from "../support/shards.js";
import { wideModel } from "../support/wide-model.js";

const json = async (args, options?) => JSON.parse((await run([...args, "--json"], options)).output);

it("plans from the headers alone, and the ring then does as planned", async () => {
  const hub = await startHub(tiny("qwen3"));
  const options = { env: { ...hub.env, HF_HOME: scratch() } };
  const plan = await json(["plan", REPO, "--memory", "300M, 1G"], options);
  const weights = readFileSync(join(tiny("qwen3"), "model.safetensors"));
  const fetched = hub.requests.filter(({ file }) => file === "model.safetensors");
  expect(fetched.map(({ start }) => start < 8 + Number(weights.readBigUInt64LE()))).toEqual(fetched.map(() => true));
  expect(plan).toMatchObject({ fits: true, context_tokens: 512, max_context: { none: 512, int8: 512, int4: 512 } });

  const alone = await json(["plan", REPO, "--memory", "300M"], options);
  const api = await gateway(REPO, [], options);
  node(api.ring, "a", ["--memory", "300M"], options);
  await api.ready(1);
  const [{ layers, memory }] = (await api.topology()).nodes;
  expect(alone.nodes).toMatchObject([{ layers, planned_bytes: memory.planned_bytes, limit_bytes: memory.limit_bytes }]);
});

it("says what is missing, and gives a longest context that is the longest", async () => {
  const { code, output } = await run(["plan", tiny("llama"), "--memory", "100M"]);
  expect([code, output]).toEqual([
    1,
    expect.stringMatching(/\d+ MiB of memory is missing.*--quant int4 +does not fit/s),
  ]);
  const plan = (context, ...rest) => json(["plan", tiny("llama"), "--context", context, ...rest]);
  const [{ planned_bytes }] = (await plan(300, "--kv-tokens", 1400, "--memory", "1G")).nodes;
  const tight = ["--memory", `${Math.ceil(planned_bytes / 1024)}K`];
  const [shorter, longer] = await Promise.all([plan(256, ...tight), plan(512, ...tight)]);
  expect([shorter.max_context.int8, shorter.fits, longer.fits]).toEqual([256, true, false]);
  expect((await run(["plan", withSmallHeads(), "--memory", "1G,1G:webgpu"])).output).toMatch(
    /Machine 2 cannot be used: the GPU kernels cannot run heads of size 8/,
  );
  expect(await failure(["plan", "--memory", "8G,lots"])).toMatch(/Expected a size such as/);
});

it("places replicas, and says when more would be faster", async () => {
  const plan = (...args) => ["plan", tiny("llama"), "--memory", "1G,100M,1G", ...args];
  const [one, auto, three] = await Promise.all([
    run(plan()),
    json(plan("--replicas", "auto")),
    run(plan("--replicas", 3)),
  ]);
  expect(one.output).toMatch(/It fits.*Advice: .*--replicas 2/s);
  expect(auto).not.toHaveProperty("advice");
  expect(auto.nodes).toMatchObject([
    { machine: 1, replica: 1, layers: { start: 0, end: 4 } },
    { machine: 3, replica: 2, layers: { start: 0, end: 4 } },
    { machine: 2, replica: null, layers: null },
  ]);
  expect([three.code, three.output]).toEqual([1, expect.stringMatching(/room for only 2 of 3 replicas/)]);
});

it("advises only what makes the model fit", async () => {
  const model = await open(tiny("llama"));
  const need = { quant: "int4", contextTokens: 512, objective: "throughput" };
  const plan = (bytes, change) => forecast(model, [{ bytes, device: "cpu" }], { ...need, ...change });
  const advice = (bytes, change) => plan(bytes, change).reason.split("; ")[1];
  const neededBytes = 100 * MIB + plan(100 * MIB).missing_bytes;

  expect(advice(100 * MIB, { contextTokens: 2 })).toBe("add a machine");
  expect(advice(neededBytes - 1)).toBe("add a machine, or use --context 256");
  expect(advice(neededBytes, { kvTokens: 100_000 })).toBe("add a machine, or leave out --kv-tokens");
  expect(advice(neededBytes, { quant: "none" })).toMatch(/^add a machine, (?!.*none).*or use --quant int4$/);
});

it("pulls a model so that serving it asks the hub for nothing, lists it and removes it", async () => {
  const hub = await startHub(tiny("llama"));
  const cache = scratch();
  const options = { env: { ...hub.env, HF_HOME: scratch(), RINGLET_CACHE_DIR: cache } };
  const [pulled] = await Promise.all([
    run(["pull", REPO, "--quant", "none"], options),
    run(["pull", tiny("gpt2"), "--layers", "1-2"], options),
  ]);
  expect(pulled.output).toMatch(/100% of .*\nLayers 0-3 of acme\/tiny are in/);
  expect(pulled.output).not.toMatch(/[^\P{Cc}\n]/u);

  hub.requests.length = 0;
  const api = await serve(REPO, ["--quant", "none"], options);
  const { prompt, greedyText } = referenceOf("llama");
  expect(await api.text({ prompt, temperature: 0, max_tokens: 40, ignore_eos: true })).toBe(greedyText);
  expect(hub.requests).toEqual([]);
  await api.process.stop();

  const listed = await json(["cache", "ls"], options);
  expect(listed).toMatchObject([
    { name: REPO, commit: COMMIT, layers: { "none cpu": 4 } },
    { name: "gpt2", layers: { "int8 cpu": 2 } },
  ]);
  writeFileSync(join(cache, "mine.txt"), "not Ringlet's");
  expect(await failure(["cache", "rm", "gpt2", "tiny"], options)).toMatch(
    /nothing was removed; did you mean acme\/tiny/,
  );
  expect((await run(["cache", "rm", REPO], options)).output).toMatch(/^Removed acme\/tiny/);
  expect(readdirSync(join(cache, "v1/models"))).toEqual([]);

  rmSync(join(cache, "v1/layers", listed[1].id, "label"));
  expect((await run(["cache", "ls"], options)).output).toMatch(
    new RegExp(`\\(unnamed\\) +- +${listed[1].id} .* 2 as int8 cpu`),
  );
  await run(["cache", "rm", "--all"], options);
  expect([readdirSync(join(cache, "v1/layers")), existsSync(join(cache, "mine.txt"))]).toEqual([[], true]);
});

it("serves offline from layers in the earlier layout, until pull --upgrade converts them on several threads", async () => {
  const hub = await startHub(await wideModel());
  const cacheDir = scratch();
  const options = { env: { ...hub.env, HF_HOME: scratch(), RINGLET_CACHE_DIR: cacheDir } };
  const model = await open(REPO, hub.env, cacheDir);
  const units = ["embedding", 0, 1, "head"];
  const cache = { model, quant: "int8", kernels: "cpu", cacheDir };
  for (const unit of units) await buildUnit({ ...cache, kept: units }, unit, model, () => {});
  const layouts = () => readdirSync(cacheFolder(cache)).flatMap((file) => /cpu\d$/.exec(file) ?? []);

  hub.requests.length = 0;
  expect((await run(["pull", REPO], options)).output).toMatch(/earlier, slower layout/);
  const pool = ["--kv-tokens", 2048, "--memory", "2G"];
  const api = await serve(REPO, pool, options);
  const { usage } = await api.complete({ prompt: [1, 2, 3], max_tokens: 4, ignore_eos: true });
  expect([usage.completion_tokens, hub.requests, layouts()]).toEqual([4, [], ["cpu1", "cpu1", "cpu1"]]);
  await api.process.printed(/earlier, slower layout; .*"ringlet pull .* --upgrade"/);
  // Those files have more scales than new ones would.
  const [fresh] = (await json(["plan", REPO, ...pool], options)).nodes;
  expect((await api.topology()).nodes[0].memory.planned_bytes).toBeGreaterThan(fresh.planned_bytes);
  await api.process.stop();

  expect((await run(["pull", REPO, "--upgrade"], options)).code).toBe(0);
  expect(layouts()).toEqual(["cpu2", "cpu2", "cpu2"]);
  const onOneThread = { ...cache, cacheDir: scratch() };
  await buildUnit(onOneThread, 1, model, () => {});
  expect(readFileSync(unitPath(cache, 1)).equals(readFileSync(unitPath(onOneThread, 1)))).toBe(true);
});

it("plans and serves with the type of KV that is asked for", async () => {
  const args = ["--quant", "none", "--kv-tokens", 4096];
  const planned = async (...rest) =>
    (await json(["plan", tiny("qwen3"), "--memory", "1G", ...args, ...rest])).nodes[0].planned_bytes;
  const [exact, halves, bytes] = await Promise.all(
    ["auto", "float16", "int8"].map((type) => planned("--kv-type", type)),
  );
  // Four layers, each with the keys and values of two heads of 32.
  const rows = 4096 * 4 * 2 * 2;
  expect([exact - halves, halves - bytes]).toEqual([rows * (128 - 64), rows * (64 - 36)]);

  const { prompt } = referenceOf("qwen3");
  const api = await serve(tiny("qwen3"), [...args, "--kv-type", "int8"]);
  const { choices } = await api.complete({ prompt, max_tokens: 1, temperature: 0, logprobs: 0 });
  const shards = await loadShards(tiny("qwen3"), { kvType: "int8" });
  const logits = await shards.logits(prompt, 0, [1, 2, 3]);
  const unrounded = logitsOf("qwen3").at(-1);
  const errorAgainst = (row) => Math.abs(choices[0].logprobs.token_logprobs[0] - (Math.max(...row) - logSumExp(row)));
  expect(errorAgainst(logits)).toBeLessThan(errorAgainst(unrounded) / 10);
  await Promise.all([shards.close(), api.process.stop()]);
  expect(await failure(["plan", "--kv-type", "int2"])).toMatch(/auto, int8, float16/);
});

it.each([
  [["stauts"], /Did you mean status/],
  [["cache", "lss"], /Did you mean ls/],
  [["plan", "--memroy", "8G"], /Did you mean --memory/],
])("suggests what %j meant", async (args, suggestion) => {
  expect(await failure(args)).toMatch(suggestion);
});
