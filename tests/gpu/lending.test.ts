// One command that lends several devices, with real processes. The NVIDIA cards are pretended, and load nothing.
import { once } from "node:events";
import { createServer } from "node:net";
import { afterEach, describe, expect, it, onTestFinished } from "vitest";
import { plannedBytes } from "../../gateway/ring/plan.js";
import { requirementsOf } from "../../gateway/ring/requirements.js";
import { membersOf, shareOf } from "../../local/lending.js";
import { formatDevice, parseDevices } from "../../shared/devices.js";
import { MIB } from "../../shared/format.js";
import { open, referenceOf, tiny } from "../support/fixtures.js";
import { GPU_NAME, workingGpu } from "../support/gpu.js";
import { pretend } from "../support/pretend-hardware.js";
import { failure, freePort, gateway, isAlive, node, Ringlet, run, serve, stopAll } from "../support/processes.js";

const hasWebGpu = GPU_NAME === "webgpu" && (await workingGpu()) !== undefined;
afterEach(stopAll);

const { prompt, greedy, greedyText } = referenceOf("qwen3");
const request = { prompt, temperature: 0, max_tokens: greedy.length, ignore_eos: true };
const TIMES = String.raw`a layer takes [\d.,]+ ms for a reply's token and [\d.,]+ ms for a prompt's`;
const picked = (text) => parseDevices(text).map((device) => ({ device }));
const membersAt = (api) => async () => (await api.topology()).nodes.map(({ id, device }) => `${id} ${device}`).sort();

it.each([
  ["cuda:0,auto", /auto stands alone/],
  ["cuda,cpu,cuda:0", /cuda:0 is named twice/],
  ["webgpu,cuda:1", /cannot be lent together/],
  ["cpu,", /"" is not a device/],
])("refuses --device %s", (text, message) => {
  expect(() => parseDevices(text)).toThrow(message);
});

it("gives the first device the node's name and ports, and each other a suffix and the next port", () => {
  const lender = { name: "n".repeat(64), listen: { host: "::", port: 7071 }, advertise: { host: "a", port: 0 } };
  const members = membersOf(lender, picked("cpu, cuda:2,cuda:0"), true);
  expect(
    members.map(({ name, listen, advertise }) => [name.length, name.slice(-6), listen.port, advertise.port]),
  ).toEqual([
    [64, "nnnnnn", 7071, 0],
    [64, "-cuda0", 7072, 0],
    [64, "nn-cpu", 7073, 0],
  ]);
  expect(members[2].group).toEqual({ id: members[0].group.id, devices: ["cuda:2", "cuda:0", "cpu"] });
  expect(membersOf(lender, picked("cuda,cpu"), false).map(({ listen }) => listen.port)).toEqual([7071, 0]);
  expect(membersOf(lender, picked("cuda"), true)).toMatchObject([{ ...lender, group: undefined }]);
  expect(() => membersOf({ ...lender, listen: { port: 65535 } }, picked("cuda,cpu"), true)).toThrow(
    /--port 65535 leaves no/,
  );
});

it.each([
  ["cpu", ["cpu", "cpu"]],
  ["webgpu,cpu", ["webgpu,cpu", "webgpu,cpu"]],
  ["cuda:0,cuda:1,cuda:2,cpu", ["cuda:0,cuda:2,cpu", "cuda:1,cpu"]],
  ["cuda:0,cuda:1", ["cuda:0", "cuda:1", "cuda:0"]],
])("shares %s among local nodes as %j", (text, shares) => {
  const namesOf = (index) => shareOf(picked(text), index, shares.length).map(({ device }) => formatDevice(device));
  expect(shares.map((_, index) => namesOf(index).join())).toEqual(shares);
});

it("lends every card that works and the CPU, restarts only a device that is lost, and drains them all", async () => {
  const hardware = pretend("cuda", [8192, 8192, 8192]);
  hardware.breakCard(1);
  // It waits for a second node, so that nothing is loaded on the cards.
  const api = await gateway(tiny("qwen3"), ["--min-nodes", 2, "--min-nodes-timeout", 3600]);
  const lender = node(api.ring, "a", [], hardware);
  const all = ["a cuda:0", "a-cpu cpu", "a-cuda2 cuda:2"];
  await expect.poll(membersAt(api)).toEqual(all);
  await expect.poll(async () => (await api.topology()).reason).toMatch(/^1 of the 2 nodes asked for has joined/);
  expect(lender.output).toMatch(/^a: using cuda:0 \(Card 0\); passed over cuda:1: it failed its self-test/m);
  await lender.printed(new RegExp(`a-cpu: qwen3 on cpu: ${TIMES}`));
  expect(lender.output).toMatch(/a-cuda2: could not measure cuda:2 on qwen3, so its speed is estimated: /);

  const [first, cpu, card] = lender.children();
  hardware.breakCard(2);
  process.kill(card, "SIGKILL");
  await lender.printed(/a-cuda2: ended \(cannot use cuda:2: it failed its self-test.*\); starting it again/);
  expect([await membersAt(api)(), isAlive(first), isAlive(cpu)]).toEqual([all.slice(0, 2), true, true]);

  expect([await lender.stop("SIGTERM"), isAlive(first), isAlive(cpu)]).toEqual([0, false, false]);
  await api.process.printed(
    /node a \(\S+\) left[\s\S]*node a-cpu \(\S+\) left|node a-cpu \(\S+\) left[\s\S]*node a \(\S+\) left/,
  );
});

it("serves from the CPU when the card cannot load, and ends when the gateway is stopped", async () => {
  const api = await gateway(tiny("qwen3"), ["--quant", "none"]);
  const lender = node(api.ring, "a", [], pretend("cuda", [8192]));
  await api.ready(1);
  expect(await api.text(request)).toBe(greedyText);
  expect((await run(["stop", "--url", api.url])).code).toBe(0);
  expect(await lender.exited).toBe(0);
});

it("lets serve go on to the CPU when the card cannot load, unless the card was named", async () => {
  const hardware = pretend("cuda", [8192]);
  const api = await serve(tiny("qwen3"), ["--quant", "none"], hardware);
  expect(await api.text(request)).toBe(greedyText);
  const named = await run(["serve", tiny("qwen3"), "--port", 0, "--device", "cuda,cpu"], hardware);
  expect([named.code, named.stderr]).toEqual([1, expect.stringMatching(/ringlet: node-1 cannot load layers/)]);
});

it("needs the next port only for a device that was named", async () => {
  const taken = createServer();
  onTestFinished(() => void taken.close());
  let port: number;
  do port = await freePort();
  while (!(await once(taken.listen(port + 1, "127.0.0.1"), "listening").catch(() => false)));
  const api = await gateway(tiny("qwen3"), ["--min-nodes", 2, "--min-nodes-timeout", 3600]);
  const hardware = pretend("webgpu", [8192]);

  const named = await run(
    ["node", "--join", api.ring, "--name", "b", "--port", port, "--device", "webgpu,cpu"],
    hardware,
  );
  expect([named.code, named.stderr]).toEqual([1, expect.stringMatching(/ringlet: b-cpu could not start: .*--port/)]);
  node(api.ring, "a", ["--port", port], hardware);
  await expect.poll(membersAt(api)).toEqual(["a webgpu", "a-cpu cpu"]);
});

it("refuses a list that names a broken card, and any list where one device is needed", async () => {
  const hardware = pretend("cuda", [8192]);
  const joining = ["node", "--join", `127.0.0.1:${await freePort()}`, "--device", "cuda:0,cuda:1"];
  expect(await failure(joining, hardware)).toMatch(/cannot use cuda:1: nvidia-smi lists only 1/);
  expect(await failure(["node", tiny("qwen3"), "--device", "cuda,cpu"])).toMatch(/stands alone runs on one device/);
});

it("pulls for each device of a list", async () => {
  const { output } = await run(["pull", tiny("qwen3"), "--device", "cpu,cuda:0,cuda:1"]);
  expect(output.match(/as int8 for \w+/g)).toEqual(["as int8 for cuda", "as int8 for cpu"]);
});

describe.skipIf(!hasWebGpu)("with WebGPU really running", () => {
  it("measures both devices, and serves from both a model that neither could hold", async () => {
    const model = await open(tiny("qwen3"));
    await model.close();
    const kvTokens = 200_000;
    const requirements = requirementsOf(model, { quant: "none", contextTokens: 128, kvTokens });
    const threeLayersMib = (device) =>
      Math.ceil(plannedBytes(requirements, kvTokens, { device }, { start: 0, end: 3 }) / MIB) + 2;
    const flags = [
      "--quant",
      "none",
      "--context",
      128,
      "--kv-tokens",
      kvTokens,
      "--memory",
      `${threeLayersMib("cpu")}M`,
    ];
    // The driver's own 512 MiB come off the card's.
    const api = await serve(tiny("qwen3"), flags, pretend("real", [512 + threeLayersMib("webgpu")]));
    await api.ready(2);
    expect(await membersAt(api)()).toEqual(["node-1 webgpu", "node-1-cpu cpu"]);
    // Later tokens are near ties, which float16 may break either way.
    const text = await api.text({ ...request, max_tokens: 2 });
    expect([text.length > 2, greedyText.slice(0, text.length)]).toEqual([true, text]);
    expect(api.process.output).toMatch(
      new RegExp(`node-1: qwen3 on webgpu: ${TIMES}\nnode-1-cpu: qwen3 on cpu: ${TIMES}`),
    );
  });

  it("stands alone on one device, and gives the figures of both", async () => {
    const alone = new Ringlet(["node", tiny("qwen3")], pretend("real", [8192]));
    await alone.printed(/Serving layers/);
    const verdict = String.raw`using (cpu|webgpu) .*passed over (?!\1)(cpu|webgpu): ${TIMES}, and on \1 ${TIMES}\n`;
    expect(alone.output).toMatch(new RegExp(verdict));
  });
});
