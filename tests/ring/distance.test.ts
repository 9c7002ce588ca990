// Nodes behind slow links: where they are placed, on the simulated ring, and how they time their links.
import { once } from "node:events";
import { connect, createServer as createTcpServer } from "node:net";
import { afterEach, describe, expect, it, onTestFinished, vi } from "vitest";
import { ClusterMonitor } from "../../gateway/cluster/monitor.js";
import { measureGateway, typicalMs } from "../../node/cluster/round-trip.js";
import { createServer, listen } from "../../shared/wire/channel.js";
import { deriveIdentity, generateSecret } from "../../shared/wire/secret.js";
import { expectedFor, jobOf, LAYERS, Simulation } from "../support/simulation.js";

/** The speed at which the whole model takes this long for a token. */
const stepOf = (ms) => (2000 * (LAYERS + 1)) / ms;
const layoutOf = ({ stages }) => stages.map(({ node, layers }) => `${node.id}${layers.end - layers.start}`).join(" ");
const REASON = "its round trip to the gateway takes 200 ms, and would slow the ring";

/** Starts with a node for each entry, which gives its round trip or else how it differs from the rest. */
async function ringOf(entries, { stepMs = 20, insistOn = [] } = {}) {
  const sim = new Simulation(1, { drafts: false });
  const monitor = new ClusterMonitor(sim.cluster);
  sim.cluster.insistOn(insistOn);
  function join(name, entry) {
    const { layers, ...hello } = typeof entry === "number" ? { gatewayMs: entry } : entry;
    return sim.join(name, layers, { flops: stepOf(stepMs), ...hello });
  }
  const nodes = Object.entries(entries).map(([name, entry]) => join(name, entry));
  await sim.clock.advance(5000);
  /** Each second, each node reports the round trip that `msOf` gives it. */
  async function report(seconds, msOf) {
    for (let second = 0; second < seconds; second++) {
      for (const { member } of sim.nodes) {
        sim.cluster.receive(member, { $case: "report", value: { stages: [], gatewayMs: msOf(member.id, second) } });
        await sim.clock.advance(1000 / sim.nodes.length);
      }
    }
  }
  const problemOf = (id) => monitor.view(sim.deployment).nodes.find((node) => node.id === id).problem;
  return { sim, nodes, join, report, problemOf, layouts: () => sim.plans.map(layoutOf) };
}

describe("a fast node behind a slow link", () => {
  it("stands by with a reason, and serves only while nothing else can", async () => {
    const { sim, nodes, join, problemOf, layouts } = await ringOf({ a: 1 });
    join("far", { gatewayMs: 200, flops: stepOf(10) });
    await sim.clock.advance(60_000);
    expect([layouts(), problemOf("far")]).toEqual([["a6"], REASON]);

    // One step over the slow link takes as long as twenty do without it.
    const job = jobOf([1, 2, 3], 20);
    const outcome = sim.submit(job);
    await sim.clock.advance(250);
    expect(sim.queue.load.running).toBe(0);
    expect(await outcome).toEqual({ values: expectedFor(job) });

    nodes[0].disconnect(3000);
    await sim.clock.advance(2900);
    expect([layouts(), problemOf("far")]).toEqual([["a6", "far6"], undefined]);
    await sim.clock.advance(5000);
    expect([layouts(), problemOf("far")]).toEqual([["a6", "far6", "a6"], REASON]);
  });

  const small = (gatewayMs) => ({ gatewayMs, layers: 3 });
  const pinned = (gatewayMs) => ({ gatewayMs, pinned: { start: 0, end: 2 } });
  it.each([
    ["is left out of the first plan too", { a: 1, b: 200, c: 2 }, {}, "ac"],
    ["is used for its memory", { a: small(1), b: small(200) }, {}, "ab"],
    ["is used for its memory before a farther one", { a: small(1), b: 900, c: small(200) }, {}, "ac"],
    ["is used when asked for", { a: 1, b: 200, c: 900 }, { insistOn: ["a", "b"] }, "ab"],
    ["keeps its pinned layers", { a: 1, b: pinned(200), c: 900 }, {}, "ba"],
    ["leaves them to a near node with the same pin", { a: 1, b: pinned(200), c: pinned(1) }, {}, "ca"],
    ["is used when steps are long beside its delay", { a: 1, b: 200 }, { stepMs: 2000 }, "ab"],
    ["is used when the gateway is far from all", { a: 200, b: 240, c: 190 }, {}, "abc"],
    ["is left out of those if it is much farther still", { a: 200, b: 600, c: 190 }, {}, "ac"],
    ["is preferred to a near node that is slower still", { a: { flops: stepOf(900) }, b: 200, c: 200 }, {}, "bc"],
  ])("%s", async (_name, entries, options, holders) => {
    const { layouts } = await ringOf(entries, options);
    expect(layouts().map((layout) => layout.replace(/[\d ]/g, ""))).toEqual([holders]);
  });
});

describe("a LAN", () => {
  it.each([0.01, 20, 2000])("changes nothing at %s ms a step", async (stepMs) => {
    const ringAt = (a, b, c) => ringOf({ a, b, c: { gatewayMs: c, flops: stepOf(2 * stepMs) } }, { stepMs });
    expect((await ringAt(0.3, 39, 8)).layouts()).toEqual((await ringAt(0, 0, 0)).layouts());
  });
});

describe("later reports", () => {
  it("move no layers, however they vary", async () => {
    const { sim, report, problemOf, layouts } = await ringOf({ a: 1, b: 2, far: 200 });
    await report(120, (id) => (id === "b" ? 5000 : 200 * sim.random() + (id === "far" ? 50 : 0)));
    await report(120, (id, second) => (id === "far" && second % 25 === 0 ? 200 : 1));
    sim.pauseGateway(3000);
    await report(5, () => 3000);
    expect([layouts(), problemOf("far")]).toEqual([["a3 b3"], REASON]);
  });

  it("bring a node in once its link has been quick for 30 s", async () => {
    const { report, problemOf, layouts } = await ringOf({ a: 1, b: 200 });
    await report(29, () => 1);
    expect(layouts()).toEqual(["a6"]);
    await report(3, () => 1);
    await report(60, () => 200);
    expect([layouts(), problemOf("b")]).toEqual([["a6", "a3 b3"], undefined]);
  });

  it("oust no node when the gateway's own link improves", async () => {
    const { report, layouts } = await ringOf({ a: 200, b: 200 });
    await report(90, (id, second) => (id === "b" && second < 5 ? 200 : 1));
    expect(layouts()).toEqual(["a3 b3"]);
  });
});

describe("the round trip that a node joins with", () => {
  afterEach(() => vi.useRealTimers());

  it.each([
    ["a LAN", [9, 1, 2], 2],
    ["one slow sample", [1, 4000, 2], 2],
    ["a paused gateway", [4000, 900, 1, 1, 1], 1],
    ["a busy second", [...Array(10).fill(100), ...Array(11).fill(3)], 3],
    ["a slow link", [600, 200, 200, 200, 200, 200], 200],
    ["bad Wi-Fi", [5, 300, 250, 5, 400, 200, 350], 250],
  ])("is typical of %s", async (_name, samplesMs, expectedMs) => {
    vi.useFakeTimers({ toFake: ["performance"] });
    const left = [...samplesMs];
    expect(await typicalMs(async () => vi.advanceTimersByTime(left.shift()))).toBe(expectedMs);
    expect(left).toEqual([]);
  });

  it.each([false, true])("is that of a real connection, and fails with it (TLS: %s)", async (tls) => {
    const host = "127.0.0.1";
    const security = { insecure: false, identity: tls ? await deriveIdentity(generateSecret()) : undefined };
    const server = createServer();
    onTestFinished(() => server.forceShutdown());
    const target = await listen(server, { host, port: 0 }, security, "--port");
    // Each answer takes 200 ms on the clock that the node reads.
    vi.useFakeTimers({ toFake: ["performance"] });
    let answersLeft = Infinity;
    const proxy = createTcpServer((client) => {
      const gateway = connect(target);
      for (const socket of [client, gateway]) socket.on("error", () => {});
      client.pipe(gateway).pipe(client);
      gateway.on("data", () => (answersLeft-- > 0 ? vi.advanceTimersByTime(200) : client.destroy()));
    }).listen(0, host);
    onTestFinished(() => void proxy.close());
    await once(proxy, "listening");
    const measure = () => measureGateway({ host, port: proxy.address().port }, security, new AbortController().signal);

    expect(await measure()).toBe(200);
    for (const answers of [0, 1, 2, 3]) {
      answersLeft = answers;
      await expect(measure()).rejects.toThrow(/^could not join the gateway at 127\.0\.0\.1:\d+: /);
    }
  });
});
