import { describe, expect, it } from "vitest";
import { appendOrigins } from "../../cli/flags.js";
import { listenAddressOf } from "../../cli/listen-address.js";
import { GatewayHttp } from "../../client/http.js";
import { hasIpv6, hostsToTry, parseAddress } from "../../shared/wire/address.js";
import { generateSecret } from "../../shared/wire/secret.js";
import { referenceOf, tiny } from "../support/fixtures.js";
import { failure, freePort, gateway, node, run, serve } from "../support/processes.js";

const { prompt, greedyText } = referenceOf("llama");
const answer = (api) => api.text({ prompt, temperature: 0, max_tokens: 40, ignore_eos: true });
const portOf = (api) => api.ring.split(":")[1];

it.each([
  ["Box", "box", 7070],
  [" box:1 ", "box", 1],
  ["http://box:7071", "box", 7071],
  ["https://box/", "box", 7070],
  ["grpc://10.0.0.2:9/v1", "10.0.0.2", 9],
  ["dns:///box:9", "box", 9],
  ["::1", "::1", 7070],
  ["[::1]", "::1", 7070],
  ["http://[0:0:0:0:0:0:0:1]:9/", "::1", 9],
  ["[::ffff:127.0.0.3]:9", "127.0.0.3", 9],
  ["[FE80::1%eth0]:9", "fe80::1%eth0", 9],
])("reads the address %j", (text, host, port) => {
  expect(parseAddress(text, 7070)).toEqual({ host, port });
});

it.each(["", "7070", "box:", "box:70000", "[::1", "http://", "a b", "me@box:1"])("refuses the address %j", (text) => {
  expect(() => parseAddress(text, 7070)).toThrow(/is not a HOST:PORT address/);
});

it.each([
  ["[::1]:9", "http://[::1]:9"],
  ["::1", "http://[::1]:8080"],
  ["box:9/v1/", "http://box:9"],
  ["https://box/llm/v1/chat/completions", "https://box/llm"],
])("reads the URL %j", (text, url) => {
  expect(new GatewayHttp(text).url).toBe(url);
});

it("reads origins as a browser sends them", () => {
  expect(appendOrigins("localhost:3000, HTTPS://App.test:443/chat,[::1]:5173,*,chrome-extension://abc/", [])).toEqual([
    "http://localhost:3000",
    "https://app.test",
    "http://[::1]:5173",
    "*",
    "chrome-extension://abc",
  ]);
});

it("refuses two different ports for one listener", async () => {
  expect(await failure(["gateway", "--host", "localhost:1", "--port", 2])).toMatch(/two ports, 1 and 2/);
});

it("never takes another machine's loopback for its own", () => {
  expect(hostsToTry("10.0.0.2", "127.0.0.1")).toEqual(["10.0.0.2"]);
  expect(hostsToTry("10.0.0.2", "172.17.0.2")).toEqual(["10.0.0.2", "172.17.0.2"]);
});

// Only Linux gives loopback every address of 127.0.0.0/8.
it.skipIf(process.platform !== "linux")("reaches each member where it listens", async () => {
  const port = await freePort();
  const api = await serve(tiny("llama"), ["--quant", "none", "--host", "http://127.0.1.1", "--ring-port", port]);
  const flags = ["--host", `127.0.0.3:${await freePort()}`];
  const { output } = await run(["doctor", "--join", `127.0.1.1:${port}`, ...flags]);
  expect(output).toMatch(/ok +link +the gateway -> this machine at 127.0.0.3:.*No check failed/s);
  node(`http://127.0.1.1:${port}`, "far", [...flags, "--layers", "0-1"]);
  await api.ready(2);
  const addresses = (await api.topology()).nodes.map(({ address }) => address);
  expect(addresses.sort()).toEqual([flags[1], expect.stringMatching(/^127.0.1.1:/)]);
  expect(await answer(api)).toBe(greedyText);
});

describe.skipIf(!hasIpv6())("IPv6", () => {
  it("joins a ring on loopback", async () => {
    const api = await gateway(tiny("llama"), ["--quant", "none", "--host", "[::1]"]);
    node(`[::1]:${portOf(api)}`, "a");
    const deaf = node(`[::1]:${portOf(api)}`, "b", ["--host", "0.0.0.0", "--insecure"]);
    await deaf.printed(/cannot reach node b at \[::1\]:\d+, as it listens only on 0.0.0.0; start it without --host/);
    await api.ready(1);
    expect([api.url, await answer(api)]).toEqual([expect.stringMatching(/^http:\/\/\[::1\]:/), greedyText]);
  });

  it("shares a ring with IPv4, given a secret", async () => {
    const options = { env: { RINGLET_SECRET: generateSecret() } };
    const api = await gateway(tiny("llama"), ["--quant", "none"], options);
    node(`[::1]:${portOf(api)}`, "six", ["--layers", "2-3"], options);
    node(api.ring, "four", ["--layers", "0-1"], options);
    await api.ready(2);
    expect(await answer(api)).toBe(greedyText);
  });

  it("opens a port without TLS to IPv6 only when the ring is joined that way", async () => {
    const hostFor = async (host) =>
      (await listenAddressOf({ join: { host, port: 1 }, port: 0 }, { insecure: true })).host;
    expect([await hostFor("fd00::5"), await hostFor("10.0.0.5")]).toEqual(["::", "0.0.0.0"]);
  });
});
