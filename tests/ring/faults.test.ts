import { beforeAll, expect, it } from "vitest";
import { sum } from "../../shared/sum.js";
import { scratch, tiny } from "../support/fixtures.js";
import { REPO, startHub } from "../support/hub.js";
import { freePort, gateway, node, sabotage, serve, stopAll } from "../support/processes.js";
import { longBodies, streamThrough } from "../support/streams.js";

const MODEL = tiny("llama");
const bodies = longBodies(150);
/** For a test that is only right if its replies are still running when it interrupts them. */
const longest = longBodies(450);
let expected, expectedLongest;

beforeAll(async () => {
  const api = await serve(MODEL, ["--quant", "none"]);
  expected = await Promise.all(bodies.map(api.text));
  expectedLongest = await Promise.all(longest.map(api.text));
  return stopAll;
});

async function ringOf(names, args = [], nodeArgs = []) {
  await stopAll();
  const api = await gateway(MODEL, ["--quant", "none", "--min-nodes", names.length, ...args]);
  const nodes = [...names].map((name) => node(api.ring, name, nodeArgs));
  await api.ready(names.length);
  return { api, nodes };
}

/** Freezes `victim` in the middle of long replies, then sends it `signal`, and checks that they were replayed. */
async function expectReplay(api, victim, signal) {
  const before = (await api.topology()).totals;
  const texts = await streamThrough(api, longest, async () => {
    victim.child.kill("SIGSTOP");
    const { load } = await api.topology();
    victim.child.kill(signal);
    expect(load.running + load.waiting).toBeGreaterThan(0);
  });
  expect(texts).toEqual(expectedLongest);
  const { totals } = await api.topology();
  expect(totals.recoveries).toBeGreaterThan(before.recoveries);
  // The replies went on from where they were, and did not start again.
  expect(totals.generated_tokens - before.generated_tokens).toBe(sum(longest.map((body) => body.max_tokens)));
}

it("finishes its replies unchanged as one node is killed and then another is frozen", async () => {
  const { api, nodes } = await ringOf("abc");
  const { epoch } = await api.topology();
  await expectReplay(api, nodes[1], "SIGKILL");
  await api.ready(2);
  await expectReplay(api, nodes[2], "SIGSTOP");
  await api.ready(1);
  expect(await api.topology()).toMatchObject({
    nodes: [{ id: "a", layers: { start: 0, end: 4 } }],
    load: { used_pages: 0 },
  });
  expect((await api.topology()).epoch).toBeGreaterThan(epoch);

  nodes[2].child.kill("SIGCONT");
  await api.ready(2);
  expect(await Promise.all(bodies.map(api.text))).toEqual(expected);
});

it("fails no request when a node leaves on SIGTERM or joins", async () => {
  const { api, nodes } = await ringOf("ab", ["--recovery-timeout", 0]);
  expect(await streamThrough(api, bodies, () => nodes[0].child.kill("SIGTERM"))).toEqual(expected);
  expect(await nodes[0].exited).toBe(0);
  node(api.ring, "c");
  do expect(await Promise.all(bodies.map(api.text))).toEqual(expected);
  while ((await api.topology()).nodes.filter(({ layers }) => layers).length < 2);
});

it("drains on SIGTERM, and its nodes rejoin its successor", async () => {
  const args = ["--ring-port", await freePort()];
  const { api, nodes } = await ringOf("ab", args);
  const { epoch } = await api.topology();
  const texts = await streamThrough(api, longest, async () => {
    nodes[0].child.kill("SIGSTOP");
    api.process.child.kill("SIGTERM");
    await api.process.printed(/Finishing the requests/);
    expect((await api.complete({ prompt: "x" })).error.code).toBe("shutting_down");
    expect((await fetch(`${api.url}/health`)).status).toBe(503);
    nodes[0].child.kill("SIGCONT");
  });
  expect([texts, await api.process.exited]).toEqual([expectedLongest, 0]);

  const successor = await gateway(tiny("qwen2"), args);
  await successor.ready(2);
  expect((await successor.topology()).epoch).toBeGreaterThan(epoch);
  expect((await successor.complete({ prompt: "x" })).model).toBe("qwen2");
});

it("ends a node whose executor hangs, and finishes the replies", async () => {
  const { api } = await ringOf("a");
  const hanging = node(api.ring, "b", ["--hang-timeout", 1], sabotage("hang"));
  await api.ready(2);
  expect(await Promise.all(bodies.map(api.text))).toEqual(expected);
  expect(await hanging.exited).toBe("SIGKILL");
  expect(hanging.stderr).toMatch(/the executor hung: a step took over/);
  expect((await api.topology()).totals.recoveries).toBeGreaterThan(0);
});

it("says how much memory is missing, fails waiting requests in bounded time, and heals", async () => {
  await stopAll();
  const ring = `127.0.0.1:${await freePort()}`;
  // The node starts first.
  const small = node(ring, "small", ["--memory", "100M"]);
  await small.printed(/cannot reach the gateway/);
  const api = await gateway(MODEL, ["--quant", "none", "--ring-port", ring.split(":")[1], "--recovery-timeout", 1]);
  await expect
    .poll(api.topology)
    .toMatchObject({ state: "waiting", missing_bytes: expect.any(Number), nodes: [{ layers: null }] });
  const missing = { status: 503, error: { message: expect.stringMatching(/\d+ MiB of memory is missing/) } };
  await expect.poll(() => api.complete({ prompt: "x" })).toMatchObject(missing);
  expect((await fetch(`${api.url}/health`)).status).toBe(503);

  const big = node(ring, "big");
  await api.ready(1);
  await expect(streamThrough(api, longest, () => big.stop())).rejects.toThrow(
    /node big .* was lost.*memory is missing/,
  );
  node(ring, "big");
  await api.ready(1);
  expect(await api.text(bodies[1])).toBe(expected[1]);
});

it("keeps pinned ranges, and standbys for latency", async () => {
  const { api } = await ringOf("a", ["--optimize", "latency"]);
  node(api.ring, "b");
  await expect
    .poll(async () => (await api.topology()).nodes.map(({ layers }) => layers))
    .toEqual([{ start: 0, end: 4 }, null]);
  node(api.ring, "pinned", ["--layers", "0-2"]);
  await api.ready(2);
  expect((await api.topology()).nodes[0]).toMatchObject({ id: "pinned", layers: { start: 0, end: 3 } });
  expect(await api.text(bodies[0])).toBe(expected[0]);
});

it("recovers with no download from layers fetched ahead, unless --no-prefetch is given", async () => {
  await stopAll();
  const hub = await startHub(MODEL);
  const env = { ...hub.env, HF_HOME: scratch() };
  const api = await gateway(REPO, ["--quant", "none", "--min-nodes", 2], { env });
  const [eager, lazy] = [node(api.ring, "eager", [], { env }), node(api.ring, "lazy", ["--no-prefetch"], { env })];
  await eager.printed(/neighbour's loss would need are on disk/);
  expect(lazy.output).not.toContain("on disk");
  hub.requests.length = 0;
  await expectReplay(api, lazy, "SIGKILL");
  expect(hub.requests).toEqual([]);
});

it("serves a node that cannot reach the hub through the gateway, and lets it join serve", async () => {
  await stopAll();
  const hub = await startHub(MODEL);
  const ringPort = await freePort();
  const api = await serve(REPO, ["--quant", "none", "--ring-port", ringPort], {
    env: { ...hub.env, HF_HOME: scratch() },
  });
  const cutOff = node(`127.0.0.1:${ringPort}`, "far", [], {
    env: { HF_ENDPOINT: `http://127.0.0.1:${await freePort()}`, HF_HOME: scratch() },
  });
  await api.ready(2);
  expect(cutOff.output).toMatch(/fetching weights through the gateway/);
  expect(await api.text(bodies[2])).toBe(expected[2]);
});
