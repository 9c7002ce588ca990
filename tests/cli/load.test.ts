// load, unload and ls, and the commands that choose among a gateway's models.
import { statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, it } from "vitest";
import { copyOfTiny, scratch, tiny } from "../support/fixtures.js";
import { listen, REPO, startHub } from "../support/hub.js";
import { failure, freePort, Ringlet, run, serve } from "../support/processes.js";

const ring = `127.0.0.1:${await freePort()}`;
const api = await serve(tiny("llama"), ["--quant", "none", "--nodes", 2, "--ring-host", ring]);
const ringlet = (args, options?) => run([...args, "--url", api.url], options);
const json = async (args) => JSON.parse((await ringlet([...args, "--json"])).output);

it("loads a folder by a path that only this command's own folder explains", async () => {
  const cwd = dirname(copyOfTiny("gpt2"));
  const flags = ["--name", "base", "--context", 64, "--replicas", 2, "--pin"];
  const { code, output } = await ringlet(["load", "gpt2", ...flags], { cwd, env: { RINGLET_QUANT: "int4" } });
  expect([code, output]).toEqual([
    0,
    expect.stringMatching(/^base: .*\nLoaded base \(none, context 64 tokens, for completion\)\n$/s),
  ]);
  await expect
    .poll(async () => (await json(["ls"])).data)
    .toMatchObject([{ id: "llama" }, { id: "base", state: "ready", pinned: true, replicas: { wanted: 2, ready: 2 } }]);
  expect((await ringlet(["ls"])).output).toMatch(
    /^ +NAME +STATE.*\n +llama +ready +none +512 +1 of 1 +completion +default\n +base +ready +none +64 +2 of 2 +completion +pinned; from gpt2\n$/,
  );
});

it("shows every model's rings", async () => {
  const { output } = await ringlet(["status"]);
  const table = (rows) => ` +NODE .*\\n( +node-\\d +\\d-\\d +cpu .*\\n){${rows}} +0 running, 0 waiting; KV 0% used\\n`;
  expect(output).toMatch(new RegExp(`^llama \\(none, context 512 tokens, for completion\\): ready\\n${table(2)}`));
  expect(output).toMatch(
    new RegExp(
      `\\nbase \\(none, context 64 tokens, for completion\\): ready\\n( +Replica [12]: ready\\n${table(1)}){2}`,
    ),
  );
});

it("chats with, evaluates and checks the model that is named", async () => {
  const file = join(scratch(), "a.txt");
  writeFileSync(file, "DEFINITIONS\n\nDEFIN. I");
  const [chat, first, overApi, overRing, doctor] = await Promise.all([
    ringlet(["chat", "--model", "base", "-p", "Once", "--temperature", 0, "--max-tokens", 5]),
    json(["eval", file]),
    json(["eval", file, "--model", "base"]),
    run(["eval", file, "--model", "base", "--join", ring, "--json"]),
    run(["doctor", "base", "--join", ring]),
  ]);
  const text = await api.text({ model: "base", prompt: "Once", temperature: 0, max_tokens: 5 });
  expect(chat.output).toBe(`${text.replace(/[^\P{Cc}\n\t]/gu, "")}\n`);
  expect([first, overApi]).toMatchObject([{ model: "llama" }, { model: "base", window: 63 }]);
  expect(overApi.loss).not.toBeCloseTo(first.loss, 2);
  expect(JSON.parse(overRing.output)).toMatchObject({ model: "base", loss: expect.closeTo(overApi.loss, 4) });
  expect(doctor.output).toMatch(/^ok +model +gpt2, /m);
});

it("names the cause of a load or an unload that fails", async () => {
  const commands = [
    ["load", scratch()],
    ["load", tiny("qwen3"), "--name", "base"],
    ["load", tiny("qwen3"), "--replicas", 0],
    ["unload", "nothing"],
    ["eval", tiny("llama/config.json"), "--model", "nothing"],
  ];
  const causes = [/no config.json/, /"base"/, /from 1 to \d+, or auto/, /"nothing"/, /"llama", "base", not "nothing"/];
  expect(await Promise.all(commands.map((args) => failure([...args, "--url", api.url])))).toEqual(
    causes.map((cause) => expect.stringMatching(cause)),
  );
});

it("unloads a model, but not the last", async () => {
  expect((await ringlet(["unload", "base"])).output).toMatch(/^Unloading base .*\nUnloaded base\n$/);
  expect((await json(["ls"])).data.map(({ id }) => id)).toEqual(["llama"]);
  expect(await failure(["unload", "llama", "--url", api.url])).toMatch(/only model/);
});

it("shows a download's progress, and leaves the gateway loading when interrupted", async () => {
  const held = [];
  let holding = true;
  const { size } = statSync(join(tiny("qwen3"), "model.safetensors"));
  const hub = await startHub(tiny("qwen3"), {
    // Only the last of the weights are held back, since progress is reported as bytes arrive.
    intercept: ({ start, end }, { head, body }) =>
      holding && start > 0 && end === size && held.push(() => head().end(body)),
  });
  const { url } = await serve(tiny("gpt2"), [], { env: { ...hub.env, HF_HOME: scratch() } });
  const load = () => new Ringlet(["load", REPO, "--url", url, "--json"]);
  const first = load();
  await first.printed(/Fetching and converting layers: \d+% of/);
  expect([await first.stop("SIGINT"), first.stderr]).toEqual([1, expect.stringMatching(/gateway goes on loading/)]);

  const second = load();
  await second.printed(/acme\/tiny: loading/);
  holding = false;
  for (const answer of held) answer();
  expect(await second.exited).toBe(0);
  expect(JSON.parse(/^\{.*/m.exec(second.output)[0])).toMatchObject({ id: REPO, state: "ready" });
});

it("says what a load did to the other models, and passes on the gateway's advice", async () => {
  const loaded = { id: "big", quant: "int8", max_model_len: 64, advice: "only 1 of 2 replicas fit" };
  const lists = [
    [{ id: "a" }, { id: "b", state: "swapped" }],
    [{ id: "a", state: "waiting", reason: "it does not fit" }, { id: "b", state: "swapped" }, loaded],
  ];
  const { url } = await listen(({ method }, response) =>
    response.end(
      method === "GET"
        ? JSON.stringify({ data: lists.shift() })
        : `data: ${JSON.stringify(loaded)}\n\ndata: [DONE]\n\n`,
    ),
  );
  expect((await run(["load", REPO, "--url", url])).output).toBe(
    "Loaded big (int8, context 64 tokens)\nAdvice: only 1 of 2 replicas fit\na is now waiting: it does not fit\n",
  );
});

it("lists the model of a gateway that has no /models/load, and says why it cannot load", async () => {
  const { url } = await listen(({ method }, response) =>
    method === "GET"
      ? response.end('{"data":[{"id":"m","root":"acme/tiny","max_model_len":512}]}')
      : response.writeHead(404).end('{"error":{"message":"Unknown route.","code":"unknown_url"}}'),
  );
  expect((await run(["ls", "--url", url])).output).toMatch(/\n +m +ready +- +512 +- +- +default; from acme\/tiny\n$/);
  expect(await failure(["load", REPO, "--url", url])).toMatch(/too old to load and unload/);
});
