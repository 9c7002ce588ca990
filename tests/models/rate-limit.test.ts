import { cpSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { hubSettings } from "../../shared/checkpoint/hub-settings.js";
import { openModel } from "../../shared/checkpoint/open-model.js";
import { secondsToWait } from "../../shared/checkpoint/rate-limit.js";
import { collect } from "../../shared/checkpoint/store.js";
import { open, scratch, tiny } from "../support/fixtures.js";
import { COMMIT, REPO, startHub } from "../support/hub.js";
import { gateway, node, run } from "../support/processes.js";

const weights = readFileSync(join(tiny("qwen3"), "model.safetensors"));
const limit = (seconds) => ({ ratelimit: `"resolvers";r=0;t=${seconds}` });

it.each([
  [limit(287), 287],
  [limit(0), 1],
  [{ ratelimit: '"api";r=12;t=200, "resolvers";r=0;t=30' }, 30],
  [{ "retry-after": "120" }, 120],
  [{ "retry-after": "Fri, 01 Jan 2027 00:01:00 GMT", date: "Fri, 01 Jan 2027 00:00:15 GMT" }, 45],
  [{ ...limit(5), "retry-after": "9" }, 9],
  [{ "retry-after": "soon" }, undefined],
  [{}, undefined],
])("reads the wait in %j", (headers, seconds) => {
  expect(secondsToWait(headers, 0)).toBe(seconds);
});

it("waits as the hub says, both to open a model and for its weights, and says so", async () => {
  const limited = new Set();
  const hub = await startHub(tiny("qwen3"), {
    intercept({ start }, { response }) {
      const phase = start === 0 ? "opening" : "weights";
      if (limited.has(phase)) return false;
      limited.add(phase);
      return response.writeHead(429, phase === "opening" ? limit(1) : { "retry-after": "1" }).end();
    },
  });
  const { code, output } = await run(["pull", REPO], { env: { ...hub.env, HF_HOME: scratch(), HF_TOKEN: "" } });
  const notice = "the hub is limiting requests (HTTP 429); waiting 1 s; set HF_TOKEN for a higher limit";
  expect([code, output.match(/^.*429.*$/gm)]).toEqual([0, [notice, notice]]);
});

it("has a node that is told to wait fetch through the gateway instead", async () => {
  const generous = await startHub(tiny("qwen3"));
  const limited = await startHub(tiny("qwen3"), {
    intercept: (_, { response }) => response.writeHead(429, limit(300)).end(),
  });
  const api = await gateway(REPO, [], { env: { ...generous.env, HF_HOME: scratch() } });
  const member = node(api.ring, "a", [], { env: { ...limited.env, HF_HOME: scratch(), HF_TOKEN: "" } });
  await api.ready(1);
  await member.printed(/through the gateway instead: .*HTTP 429.*HF_TOKEN/);
});

it("names the limit and the cure when the wait is too long", async () => {
  const hub = await startHub(tiny("qwen3"), {
    intercept: (_, { response }) => response.writeHead(429, limit(3600)).end(),
  });
  await expect(open(REPO, hub.env)).rejects.toThrow(/limiting requests.*try again in 3600 s; set HF_TOKEN/);
  await expect(open(REPO, { ...hub.env, HF_TOKEN: "hf_abc" })).rejects.toThrow(/your HF_TOKEN's account/);
  expect(hub.requests).toHaveLength(2);
});

it("stops a wait of five minutes when it is cancelled", async () => {
  const hub = await startHub(tiny("qwen3"), {
    intercept: (_, { response }) => response.writeHead(429, limit(300)).end(),
  });
  const cancel = new AbortController();
  const settings = {
    cacheDir: scratch(),
    hub: hubSettings({ ...hub.env, HF_HOME: scratch() }),
    log: () => cancel.abort(),
  };
  await expect(openModel(REPO, settings, cancel.signal)).rejects.toThrow(/cancelled/);
  expect(hub.requests).toHaveLength(1);
});

it.each([
  ["opens a model that the Hugging Face cache holds without waiting", ".", []],
  [
    "waits for a model of which that cache holds only the config",
    "config.json",
    [expect.stringMatching(/waiting 1 s/)],
  ],
])("%s", async (_, cached, expected) => {
  const notices = [];
  const hub = await startHub(tiny("llama"), {
    intercept: (_, { response }) => notices.length === 0 && response.writeHead(429, limit(1)).end(),
  });
  const HF_HOME = scratch();
  const snapshot = join(HF_HOME, "hub/models--acme--tiny/snapshots", COMMIT);
  cpSync(join(tiny("llama"), cached), join(snapshot, cached), { recursive: true });
  rmSync(join(snapshot, "generation_config.json"), { force: true });
  const settings = {
    cacheDir: scratch(),
    hub: hubSettings({ ...hub.env, HF_HOME }),
    log: (line) => notices.push(line),
  };
  const { spec } = await openModel(`${REPO}@${COMMIT}`, settings);
  expect([spec.layers, notices]).toEqual([4, expected]);
});

it("resolves a file once, and again only when its URL has expired", async () => {
  let signature = 1;
  const cdn = await startHub(tiny("qwen3"), {
    intercept: (_, { request, response }) =>
      !request.url.endsWith(`?signature=${signature}`) && response.writeHead(403).end(),
  });
  const hub = await startHub(tiny("qwen3"), {
    intercept: ({ file }, { request, response }) =>
      file === "model.safetensors" &&
      response.writeHead(302, { location: `${cdn.url}${request.url}?signature=${signature}` }).end(),
  });
  const model = await open(REPO, hub.env);
  const resolves = () => hub.requests.filter(({ file }) => file === "model.safetensors").length;
  async function readTen() {
    const reads = Array.from({ length: 10 }, (_, index) =>
      collect(model.read("model.safetensors", 100 * index, 100 * index + 100)),
    );
    expect(Buffer.concat(await Promise.all(reads))).toEqual(weights.subarray(0, 1000));
  }
  await readTen();
  expect(resolves()).toBe(1);
  signature++;
  await collect(model.read("model.safetensors", 0, 1));
  await readTen();
  expect(resolves()).toBe(2);
});
