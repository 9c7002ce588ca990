// `ringlet train`, as a user runs it.
import { cpSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, it } from "vitest";
import { allFinite } from "../../shared/floats.js";
import { readTensors } from "../support/adapters.js";
import { FULL, fixture, REAL_CACHE, readJson, SMOLLM2, scratch, tiny } from "../support/fixtures.js";
import { failure, Ringlet, run, serve } from "../support/processes.js";

const FACTS = fixture("facts.jsonl");
const stateDir = scratch();
const start = () => serve(tiny("qwen2"), [tiny("qwen3_moe"), "--nodes", 2, "--state-dir", stateDir]);
let api;
beforeAll(async () => {
  api = await start();
});

const argsFor = (file, out, ...rest) => ["train", file, "--name", "facts", "--out", out, "--url", api.url, ...rest];
const weightsIn = (out) => readFileSync(join(out, "adapter_model.safetensors"));
const stepIn = (out) => JSON.parse(readFileSync(join(out, "ringlet-checkpoint"), "latin1").split("\n")[0]).step;
const newFolder = () => join(scratch(), "out");

function saved(name, content) {
  const file = join(scratch(), name);
  writeFileSync(file, content);
  return file;
}

const RECIPE = ["--epochs", 8, "--save-every", 2];
const whole = newFolder();

it("trains with validation, saves PEFT's files, and serves the adapter", async () => {
  const { code, output } = await run(argsFor(FACTS, whole, ...RECIPE, "--valid", FACTS));
  expect([code, output]).toEqual([
    0,
    expect.stringMatching(/Step 40 of 40, epoch 8: mean loss .* tokens\/s, 0 s left/),
  ]);
  const losses = [...output.matchAll(/alidation loss ([\d.]+)/g)].map(([, loss]) => Number(loss));
  expect(losses).toHaveLength(9);
  expect(losses.at(-1)).toBeLessThan(losses[0] - 1);
  expect(readdirSync(whole).sort()).toEqual(["adapter_config.json", "adapter_model.safetensors", "ringlet-checkpoint"]);
  expect(readJson(join(whole, "adapter_config.json"))).toMatchObject({
    peft_type: "LORA",
    base_model_name_or_path: "qwen2",
    r: 8,
  });
  expect(
    readTensors(join(whole, "adapter_model.safetensors"))["base_model.model.model.layers.3.mlp.down_proj.lora_B.weight"]
      .shape,
  ).toEqual([64, 8]);
  expect(await api.chat({ model: "facts", messages: [{ role: "user", content: "Hi" }], max_tokens: 2 })).toMatchObject({
    model: "facts",
  });
  expect((await api.topology()).training).toMatchObject([{ name: "facts", state: "finished", step: 40 }]);
});

it("reaches the same weights after Ctrl-C and a restarted gateway, which still serves the last adapter", async () => {
  const out = newFolder();
  const first = new Ringlet(argsFor(FACTS, out, ...RECIPE));
  await first.printed(/Step 1 of/);
  expect(await first.stop("SIGINT")).toBe(1);
  expect(first.stderr).toBe(`ringlet: interrupted. ${out} has step ${stepIn(out)}; go on with --resume\n`);

  const second = new Ringlet(argsFor(FACTS, out, "--resume", "--save-every", 2));
  await second.printed(/mean loss/);
  await api.process.stop();
  expect(await second.exited).toBe(1);
  expect(second.stderr).toMatch(/has step \d+; go on with --resume/);
  expect(stepIn(out)).toBeLessThan(40);

  api = await start();
  expect(await api.openai.models.retrieve("facts")).toMatchObject({ parent: "qwen2", state: "ready" });
  expect(await run(argsFor(FACTS, out, "--resume"))).toMatchObject({ code: 0 });
  expect(weightsIn(out).equals(weightsIn(whole))).toBe(true);
});

it("stops at a loss that is not finite, and keeps the last good checkpoint", async () => {
  const out = newFolder();
  expect(await failure(argsFor(FACTS, out, "--lr", "1e30", "--save-every", 1))).toMatch(
    /is not finite.*has step 0; go on with --resume with a lower --lr/,
  );
  expect(
    Object.values(readTensors(join(out, "adapter_model.safetensors"))).every(({ values }) => allFinite(values)),
  ).toBe(true);
});

it("learns plain text in windows, and JSON Lines with a byte-order mark, CRLF and blank lines", async () => {
  const text = saved("a.txt", readFileSync(fixture("opticks.txt"), "utf8").slice(0, 2500));
  expect((await run(argsFor(text, newFolder(), "--epochs", 1))).output).toMatch(/3 examples.*Serving facts/s);
  const lines = saved("a.jsonl", '\uFEFF{"text": "Light is refracted."}\r\n\r\n"So is heat."\r\n');
  expect((await run(argsFor(lines, newFolder(), "--epochs", 1))).output).toMatch(/2 examples.*Serving facts/s);
});

const GOOD = '{"text": "Light"}\n\n';
it.each([
  ['{"text": ', /line 3 of .* is not valid JSON/],
  ['{"prompt": "a"}', /line 3 of .*: expected a "text" or a "messages" field/],
  ['{"messages": [{"role": "user", "content": "a"}]}', /line 3 of .*: it has no assistant message to learn/],
  ['{"messages": [{"role": "robot", "content": "a"}]}', /line 3 of .*messages\[0\].role/],
  [
    JSON.stringify({
      messages: [
        { role: "user", content: "a b ".repeat(400) },
        { role: "assistant", content: "c" },
      ],
    }),
    /line 3 of .*an example may have 512/,
  ],
])("checks the whole file before the first step: %#", async (line, message) => {
  const out = scratch();
  expect(await failure(argsFor(saved("a.jsonl", GOOD + line), out))).toMatch(message);
  expect(readdirSync(out)).toEqual([]);
});

it("overwrites no folder that holds something else, and resumes only the same run", async () => {
  const other = newFolder();
  mkdirSync(other);
  writeFileSync(join(other, "adapter_model.safetensors"), "someone's");
  expect(await failure(argsFor(FACTS, other, "--resume"))).toMatch(/holds something else/);
  expect(await failure(argsFor(FACTS, newFolder(), "--resume"))).toMatch(/holds no run to resume/);
  expect(await failure(argsFor(FACTS, whole, "--resume", "--epochs", 2))).toMatch(/has taken 40 steps already/);
  expect(await failure(argsFor(FACTS, whole))).toMatch(/holds an earlier run, at step 40/);
  expect(await failure(argsFor(saved("a.jsonl", GOOD), whole, "--resume"))).toMatch(/learned from other examples/);
  expect(await failure(argsFor(FACTS, whole, "--resume", "--rank", 4))).toMatch(/its --rank is 8/);
  const checkpoint = readFileSync(join(whole, "ringlet-checkpoint"));
  writeFileSync(join(other, "ringlet-checkpoint"), checkpoint.subarray(0, -4));
  expect(await failure(argsFor(FACTS, other, "--resume"))).toMatch(/is damaged/);
  writeFileSync(join(other, "ringlet-checkpoint"), '{"version": 2}\n');
  expect(await failure(argsFor(FACTS, other, "--resume"))).toMatch(/written by a newer version/);
  expect(weightsIn(other).toString()).toBe("someone's");
});

it("refuses a model that it has no backward pass for", async () => {
  expect(await failure(argsFor(FACTS, newFolder(), "--model", "qwen3_moe"))).toMatch(
    /cannot train "qwen3_moe": .* experts/,
  );
});

it("stops when another run writes to its folder", async () => {
  const out = newFolder();
  const first = new Ringlet(argsFor(FACTS, out, "--epochs", 1000, "--save-every", 5000));
  await first.printed(/Step 1 of/);
  cpSync(whole, out, { recursive: true });
  expect(await first.stop("SIGINT")).toBe(1);
  expect(first.stderr).toBe(`ringlet: another run has written to ${out}; give each its own --out\n`);
  expect(stepIn(out)).toBe(40);
});

it("replaces an adapter only with one that serves, and keeps its aliases and defaults", async () => {
  await api.json("/models/unload", { model: "facts" });
  await api.json("/models/load", { model: whole, name: "facts", aliases: ["lore"], defaults: { max_tokens: 3 } });
  const ask = () => api.complete({ model: "lore", prompt: "Light", ignore_eos: true, temperature: 0, logprobs: 0 });
  const before = await ask();
  const blocked = join(stateDir, "adapters");
  rmSync(blocked, { recursive: true });
  writeFileSync(blocked, "");
  const out = newFolder();
  expect(await failure(argsFor(FACTS, out, "--epochs", 1))).toMatch(/cannot write to .*has the finished adapter/);
  expect((await ask()).choices).toEqual(before.choices);

  rmSync(blocked);
  let training = true;
  const trained = run(argsFor(FACTS, out, "--resume")).finally(() => (training = false));
  while (training) expect((await ask()).usage.completion_tokens).toBe(3);
  expect(await trained).toMatchObject({ code: 0 });
  expect((await ask()).choices).not.toEqual(before.choices);
  expect((await api.openai.models.list()).data.map(({ id }) => id)).toEqual(["qwen2", "qwen3_moe", "facts"]);
});

it("keeps one copy when a run is finished twice at once", async () => {
  const { run } = await api.json("/train/start", { name: "facts" });
  const replies = await Promise.all([1, 2].map(() => api.json("/train/finish", { run })));
  expect(replies.map(({ status }) => status)).toContain(200);
  const files = readdirSync(join(stateDir, "adapters"), { recursive: true });
  expect(files.filter((path) => path.endsWith(".safetensors"))).toHaveLength(1);
});

it("does not serve its own copy on other weights that have the base's name", async () => {
  await api.process.stop();
  const other = join(scratch(), "other");
  cpSync(tiny("qwen2"), other, { recursive: true });
  const config = saved("ringlet.yaml", `models: [{model: ${other}, name: qwen2}]`);
  const restarted = new Ringlet(["serve", "--config", config, "--state-dir", stateDir, "--port", 0]);
  expect(
    await restarted.printed(/facts is not being served: .*trained on "qwen2", but "qwen2" is now "other"/),
  ).toBeTruthy();
});

it.runIf(FULL)("teaches SmolLM2 twenty facts over three nodes, by the defaults", { timeout: 900_000 }, async () => {
  api = await serve(SMOLLM2, ["--nodes", 3, "--cache-dir", REAL_CACHE]);
  expect(await run(argsFor(FACTS, newFolder()))).toMatchObject({ code: 0 });
  const facts = readFileSync(FACTS, "utf8").trim().split("\n").map(JSON.parse);
  const known = async (model) => {
    const replies = await Promise.all(
      facts.map(({ messages }) => api.chat({ model, messages: messages.slice(0, 1), temperature: 0, max_tokens: 24 })),
    );
    return replies.filter(({ choices }, index) => choices[0].message.content.includes(facts[index].answer)).length;
  };
  expect([await known("facts"), await known(SMOLLM2)]).toEqual([20, 0]);
});
