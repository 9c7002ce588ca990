import { cpSync, mkdirSync, readdirSync, readFileSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { request as forward } from "node:http";
import { join } from "node:path";
import { expect, it } from "vitest";
import { readCacheJson, writeCacheJson } from "../../shared/cache-file.js";
import { pinsFolder } from "../../shared/checkpoint/open-hub.js";
import { snapshotSchema } from "../../shared/checkpoint/snapshot.js";
import { collect } from "../../shared/checkpoint/store.js";
import { sum } from "../../shared/sum.js";
import { fixture, open, referenceOf, scratch, tiny } from "../support/fixtures.js";
import { COMMIT, listen, REPO, startHub } from "../support/hub.js";
import { failure, Ringlet, run, serve } from "../support/processes.js";

const weights = readFileSync(join(tiny("qwen3"), "model.safetensors"));
const readWeights = (model, start, end) => collect(model.read("model.safetensors", start, end));

async function answer(env, family = "llama") {
  const api = await serve(REPO, ["--nodes", 2, "--quant", "none"], { env: { HF_HOME: scratch(), ...env } });
  const { prompt, greedyText } = referenceOf(family);
  expect(await api.text({ prompt, temperature: 0, max_tokens: 40, ignore_eos: true })).toBe(greedyText);
  await api.process.stop("SIGINT");
  return api.process.output;
}

it("fetches each tensor once, from a pinned commit; starts again with no request; and mends a damaged cache", async () => {
  const hub = await startHub(tiny("llama"));
  const env = { ...hub.env, RINGLET_CACHE_DIR: scratch() };
  expect(await answer(env)).toMatch(/Fetching and converting layers: 100%/);
  const files = readdirSync(tiny("llama")).filter((file) => file.endsWith(".safetensors"));
  const tensorBytes = sum(
    files
      .map((file) => readFileSync(join(tiny("llama"), file)))
      .map((bytes) => bytes.length - 8 - bytes.readUInt32LE()),
  );
  expect(sum(hub.requests.filter(({ start }) => start > 0).map(({ start, end }) => end - start))).toBe(tensorBytes);
  expect(hub.requests.slice(1).every(({ revision }) => revision === COMMIT)).toBe(true);

  hub.requests.length = 0;
  await answer(env);
  expect(hub.requests).toEqual([]);

  const layers = join(env.RINGLET_CACHE_DIR, "v1/layers");
  const folder = join(layers, readdirSync(layers)[0]);
  const [flipped, cut] = readdirSync(folder)
    .filter((file) => file.startsWith("layer-"))
    .map((file) => join(folder, file));
  writeFileSync(flipped, readFileSync(flipped).fill(7, 5000, 5004));
  truncateSync(cut, statSync(cut).size - 100);
  expect((await answer(env)).match(/is damaged/g)).toHaveLength(2);
});

it("fetches only its own tensors", async () => {
  const hub = await startHub(tiny("qwen3"));
  await new Ringlet(["node", REPO, "--layers", "1-2"], { env: hub.env }).printed(/Serving layers 1-2/);
  const { tensors } = (await open(tiny("qwen3"))).manifest;
  const own = Object.entries(tensors).filter(([name]) => /^layers\.[12]\./.test(name));
  const fetched = hub.requests.filter(({ start }) => start > 0).map(({ start }) => start);
  expect(fetched.sort()).toEqual(own.map(([, { offset }]) => offset).sort());
});

it("copes with a server that ignores Range, without downloading a file for each tensor", async () => {
  const hub = await startHub(tiny("qwen3"), { ranges: false });
  const cacheDir = scratch();
  await answer({ ...hub.env, RINGLET_CACHE_DIR: cacheDir }, "qwen3");
  expect(hub.requests.filter(({ file }) => file === "model.safetensors").length).toBeLessThanOrEqual(7);
  expect(readdirSync(cacheDir, { recursive: true }).filter((name) => name.endsWith(".partial"))).toEqual([]);
});

it("resumes a broken download where it broke, and retries a busy server", async () => {
  let busy = 3;
  const hub = await startHub(tiny("qwen3"), {
    intercept({ start }, { response, head, body }) {
      if (start === 0) return false;
      if (busy-- > 0) return response.writeHead(busy % 2 ? 429 : 503).end();
      if (body.length > 30_000) head().write(body.subarray(0, 30_000), () => response.socket.end());
      return body.length > 30_000;
    },
  });
  const model = await open(REPO, hub.env);
  expect((await readWeights(model, 10, 300_000)).equals(weights.subarray(10, 300_000))).toBe(true);
  expect(hub.requests.at(-1).start).toBeGreaterThan(250_000);
});

it("sends HF_TOKEN to the hub, and not to where the hub redirects", async () => {
  const cdn = await startHub(tiny("qwen3"));
  const hub = await startHub(tiny("qwen3"), {
    intercept: ({ headers }, { request, response }) =>
      headers.authorization === "Bearer hf_abc"
        ? response.writeHead(302, { location: cdn.url + request.url }).end()
        : response.writeHead(401).end(),
  });
  expect(await failure(["serve", REPO], { env: { ...hub.env, HF_HOME: scratch(), HF_TOKEN: "" } })).toMatch(
    /acme\/tiny.*gated.*HF_TOKEN/,
  );
  const model = await open(`${REPO}@v1`, { ...hub.env, HF_TOKEN: "hf_abc" });
  expect(model.manifest.hub).toEqual({ repo: REPO, commit: COMMIT });
  expect(cdn.requests.map(({ headers }) => headers.authorization)).toEqual(cdn.requests.map(() => undefined));
});

it("goes through the proxy for the hub, unless NO_PROXY says not to, and never for the ring", async () => {
  const hub = await startHub(tiny("llama"));
  const proxied = [];
  const proxy = await listen((request, response) => {
    proxied.push(request.url);
    const path = new URL(request.url).pathname;
    forward(hub.url + path, { headers: request.headers }, (reply) =>
      reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
    ).end();
  });
  await open(REPO, { ...hub.env, HTTP_PROXY: proxy.url, NO_PROXY: "127.0.0.1" });
  expect(proxied).toEqual([]);
  hub.requests.length = 0;
  await answer({ ...hub.env, http_proxy: proxy.url, https_proxy: proxy.url, no_proxy: "", NO_PROXY: "" });
  expect(proxied.length).toBeGreaterThanOrEqual(hub.requests.length);
  expect(proxied.every((url) => url.startsWith(hub.url))).toBe(true);
});

it("serves from the Hugging Face cache with HF_HUB_OFFLINE, and says so when it cannot", async () => {
  const hub = await startHub(tiny("llama"));
  const env = { ...hub.env, HF_HOME: scratch(), HF_HUB_OFFLINE: "1" };
  expect(await failure(["serve", REPO], { env })).toMatch(/not cached, and HF_HUB_OFFLINE is set/);
  const repo = join(env.HF_HOME, "hub/models--acme--tiny");
  cpSync(tiny("llama"), join(repo, "snapshots", COMMIT), { recursive: true });
  mkdirSync(join(repo, "refs"));
  writeFileSync(join(repo, "refs/main"), COMMIT);
  await answer(env);
  await answer({ ...env, HF_HUB_OFFLINE: "0" });
  expect(hub.requests).toEqual([]);
});

it("names an unknown model and an unreachable hub", async () => {
  const hub = await startHub(tiny("llama"));
  expect(await failure(["serve", "acme/nothing"], { env: hub.env })).toMatch(
    /acme\/nothing: it was not found on the hub/,
  );
  hub.close();
  expect(await failure(["serve", REPO], { env: hub.env })).toMatch(/could not download config.json.*ECONNREFUSED/);
});

it("serves text from a Gemma 3 that an earlier release pinned, until an upgrade adds its tower to the same layers", async () => {
  const hub = await startHub(fixture("vision", "gemma3"));
  const cacheDir = scratch();
  const pull = async (...flags) => {
    const env = { ...hub.env, HF_HOME: scratch(), RINGLET_CACHE_DIR: cacheDir };
    expect((await run(["pull", REPO, ...flags], { env })).code).toBe(0);
  };
  const { fingerprint } = (await open(REPO, hub.env, cacheDir)).manifest;
  const pin = join(pinsFolder(cacheDir), readdirSync(pinsFolder(cacheDir))[0]);
  const saved = await readCacheJson(pin, snapshotSchema);
  await writeCacheJson(pin, { ...saved, manifest: { ...saved.manifest, companions: undefined } });
  const folder = join(cacheDir, "v1/layers", fingerprint);
  const hasTower = () => readdirSync(folder).some((file) => file.startsWith("tower-"));
  const writtenMs = () => statSync(join(folder, "layer-0.int8.cpu1")).mtimeMs;

  await pull();
  const before = writtenMs();
  expect([hasTower(), (await open(REPO, hub.env, cacheDir)).spec.tower]).toEqual([false, undefined]);
  await pull("--upgrade");
  const { manifest, spec } = await open(REPO, hub.env, cacheDir);
  expect([hasTower(), spec.tower !== undefined, manifest.fingerprint, writtenMs()]).toEqual([
    true,
    true,
    fingerprint,
    before,
  ]);
});
