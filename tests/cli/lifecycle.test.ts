import { execSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { ROOT, readJson, referenceOf, scratch, tiny } from "../support/fixtures.js";
import { Api, gateway, isAlive, node, Ringlet, run, serve } from "../support/processes.js";

it("prints the layers, the URL and a curl line that works", async () => {
  const { process } = await serve(tiny("qwen2"), ["--nodes", 4]);
  for (const n of [0, 1, 2, 3]) expect(process.output).toMatch(new RegExp(`node-${n + 1} +layers ${n}-${n} +cpu`));
  const [curl] = await process.printed(/curl .*/);
  expect(JSON.parse(execSync(curl, { stdio: "pipe" })).object).toBe("chat.completion");
});

it("leaves no process behind after Ctrl-C", async () => {
  const api = await serve(tiny("qwen2"), ["--nodes", 2], { detached: true });
  const nodes = api.process.children();
  expect(nodes).toHaveLength(2);
  process.kill(-api.process.child.pid, "SIGINT");
  expect(await api.process.exited).toBe(0);
  expect(nodes.filter(isAlive)).toEqual([]);
  expect(api.process.stderr).toBe("");
});

it("leaves no process behind when the gateway is killed", async () => {
  const { process } = await serve(tiny("qwen2"), ["--nodes", 2]);
  const nodes = process.children();
  await process.stop("SIGKILL");
  await expect.poll(() => nodes.filter(isAlive)).toEqual([]);
});

it("restarts a node of its own, and finishes the reply", async () => {
  const api = await serve(tiny("llama"), ["--quant", "none"]);
  const { prompt, greedyText } = referenceOf("llama");
  const [node] = api.process.children();
  process.kill(node, "SIGSTOP");
  const reply = api.text({ prompt, temperature: 0, max_tokens: 40, ignore_eos: true });
  await expect.poll(async () => Object.values((await api.topology()).load).slice(0, 2)).toContain(1);
  process.kill(node, "SIGKILL");
  expect(await reply).toBe(greedyText);
  expect(api.process.output).toMatch(/node-1: ended \(killed by SIGKILL\); starting it again/);
});

it("fails requests at once, naming the dead node, with --recovery-timeout 0", async () => {
  const api = await serve(tiny("llama"), ["--nodes", 2, "--recovery-timeout", 0]);
  const [, second] = api.process.children();
  process.kill(second, "SIGSTOP");
  const whole = api.complete({ prompt: "x" });
  const stream = await api.post("/v1/completions", { prompt: "x", stream: true });
  await expect.poll(async () => (await api.topology()).load.running).toBe(2);
  process.kill(second, "SIGKILL");
  expect(await whole).toMatchObject({
    status: 503,
    error: { type: "server_error", message: expect.stringContaining("node-2") },
  });
  expect(await stream.text()).toMatch(/^data: \{"error":\{"message":"[^\n]*node-2[^\n]*\n\n$/);
});

it("says how long it waits for --min-nodes", async () => {
  const api = await gateway(tiny("llama"), ["--min-nodes", 3, "--min-nodes-timeout", 900]);
  node(api.ring, "only");
  await api.process.printed(/1 of the 3 nodes asked for has joined/);
  expect((await api.topology()).reason).toMatch(/it starts without the rest if no more join within 900 s$/);
});

it.runIf(process.platform === "linux")("takes flags from variables, and caches under XDG_CACHE_HOME", async () => {
  const env = {
    XDG_CACHE_HOME: scratch(),
    RINGLET_CACHE_DIR: "",
    RINGLET_NODES: "2",
    RINGLET_SERVED_NAME: "from-env",
    RINGLET_INSECURE: "0",
  };
  const api = await serve(tiny("gpt2"), [], { env });
  expect(await api.topology()).toMatchObject({ model: "from-env", nodes: { length: 2 } });
  expect(api.process.output).not.toContain("Nodes join");
  expect(existsSync(join(env.XDG_CACHE_HOME, "ringlet/v1/layers"))).toBe(true);
});

it("runs two nodes under npm start's script, and passes flags on", async () => {
  const options = { cli: join(ROOT, "scripts/start.js"), env: { RINGLET_THREADS: "" } };
  const start = new Ringlet([tiny("gpt2"), "--port", 0], options);
  const [, url] = await start.printed(/node-2 +layers[\s\S]*Ready at (\S+)\/v1/);
  expect((await new Api(url).complete({ prompt: "x", ignore_eos: true })).usage.completion_tokens).toBe(16);
});

it("reports the package's version", async () => {
  expect((await run(["--version"])).output.trim()).toBe(readJson(join(ROOT, "package.json")).version);
});
