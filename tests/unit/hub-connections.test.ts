import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it, onTestFinished, vi } from "vitest";
import { HubStore } from "../../shared/checkpoint/hub.js";
import { HubClient } from "../../shared/checkpoint/hub-client.js";
import { hubSettings } from "../../shared/checkpoint/hub-settings.js";
import { Retries } from "../../shared/checkpoint/retries.js";
import { collect } from "../../shared/checkpoint/store.js";
import { scratch, tiny } from "../support/fixtures.js";
import { COMMIT, REPO, startHub } from "../support/hub.js";

const FILE = "model.safetensors";
const weights = readFileSync(join(tiny("qwen3"), FILE));
const starts = Array.from({ length: 40 }, (_, index) => 1000 * index);
const settingsFor = (hub) => hubSettings({ ...hub.env, HF_HOME: scratch() });

function storeOn(hub, cacheDir = scratch(), limit = { maxConnections: 8 }) {
  const store = new HubStore(REPO, COMMIT, { cacheDir, hub: settingsFor(hub), ...limit });
  onTestFinished(() => store.close());
  return store;
}

const readAll = (store) => starts.map((start) => collect(store.read(FILE, start, start + 1000)));

it("fetches 40 ranges at once on at most 8 connections", async () => {
  const sockets = new Set();
  const hub = await startHub(tiny("qwen3"), {
    intercept(_, { request, head, body }) {
      sockets.add(request.socket);
      return setTimeout(() => head().end(body), 20);
    },
  });
  const read = Buffer.concat(await Promise.all(readAll(storeOn(hub))));
  expect(read.equals(weights.subarray(0, 40_000))).toBe(true);
  expect(sockets.size).toBeGreaterThan(1);
  expect(sockets.size).toBeLessThanOrEqual(8);
});

it("frees a connection however its response ends", async () => {
  const store = storeOn(await startHub(tiny("qwen3"), { ranges: false }));
  for (let round = 0; round < 10; round++) {
    expect(await store.listOnHub()).toContain(FILE);
    expect(await store.prefix("absent.json", 10)).toBeUndefined();
    expect((await store.prefix(FILE, 10)).fileBytes).toBe(weights.length);
  }
});

it("fails every read when a file from a server without ranges cannot be stored", async () => {
  const notAFolder = join(scratch(), "file");
  writeFileSync(notAFolder, "");
  const store = storeOn(await startHub(tiny("qwen3"), { ranges: false }), notAFolder);
  for (let round = 0; round < 10; round++) {
    await expect(collect(store.read(FILE, 0, 10))).rejects.toThrow("cannot write to the cache");
  }
});

it("cancels the reads that wait for a connection", async () => {
  const hub = await startHub(tiny("qwen3"), { intercept: ({ start }) => start > 0 });
  const store = storeOn(hub);
  await collect(store.read(FILE, 0, 10));
  const results = Promise.allSettled(starts.map((start) => collect(store.read(FILE, start + 1, start + 10))));
  await expect.poll(() => hub.requests.filter(({ start }) => start > 0).length).toBe(8);
  await store.close();
  const messages = (await results).map(({ reason }) => reason.message);
  expect(new Set(messages)).toEqual(new Set(["the download was cancelled"]));
});

it("lets no stalled reads hold up another where there is no limit, as on the gateway", async () => {
  const hub = await startHub(tiny("qwen3"), { intercept: ({ start }) => start > 0 });
  const store = storeOn(hub, scratch(), {});
  await collect(store.read(FILE, 0, 10));
  for (const start of starts) collect(store.read(FILE, start + 1, start + 10)).catch(() => {});
  await expect.poll(() => hub.requests.filter(({ start }) => start > 0).length).toBe(starts.length);
  expect(weights.subarray(0, 20).equals(await collect(store.read(FILE, 0, 20)))).toBe(true);
});

it("tries a connection that times out twice, or six times once the hub has answered", async () => {
  const timeout = Object.assign(new Error("Connect Timeout Error"), { code: "UND_ERR_CONNECT_TIMEOUT" });
  const client = new HubClient(settingsFor(await startHub(tiny("qwen3"))), REPO);
  onTestFinished(() => client.close());
  let nowMs = performance.now();
  const now = vi.spyOn(performance, "now").mockImplementation(() => nowMs);
  onTestFinished(() => now.mockRestore());
  async function triesAllowed(tryMs = 10_000) {
    const retries = new Retries(FILE, client);
    for (let tries = 1; ; tries++) {
      nowMs += tryMs;
      if (await retries.after(timeout).catch(() => true)) return tries;
    }
  }
  expect([await triesAllowed(), await triesAllowed(20_000)]).toEqual([2, 1]);
  await client.list(COMMIT);
  expect(await triesAllowed()).toBe(6);
});
