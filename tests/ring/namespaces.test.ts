// A gateway and three hosts in network namespaces, with TLS, mDNS and partitions.
import { join } from "node:path";
import { expect, it } from "vitest";
import { generateSecret } from "../../shared/wire/secret.js";
import { scratch, tiny } from "../support/fixtures.js";
import { makeNetwork, namespacesUnavailable, tunnel } from "../support/namespaces.js";
import { Api, failure, node, Ringlet, run, stopAll } from "../support/processes.js";
import { longBodies, streamThrough } from "../support/streams.js";

const bodies = longBodies(250);

async function start({ skip, onTestFinished }, command, args) {
  const reason = namespacesUnavailable();
  if (reason) skip(reason);
  const network = makeNetwork(["gw", "a", "b", "c"]);
  onTestFinished(() => stopAll().then(network.close));
  const main = new Ringlet([command, tiny("llama"), "--quant", "none", "--discover", ...args], network.on("gw"));
  await main.printed(/Nodes join at 0.0.0.0:7070/);
  const relay = (script) => new Ringlet([script], { ...network.on("gw"), cli: "-e" });
  return { network, api: new Api(await tunnel(relay, join(scratch(), "api"), 8080), main) };
}

it("finishes its replies unchanged while hosts are cut off, separated, frozen and killed", async (context) => {
  const secret = ["--secret", generateSecret()];
  const { network, api } = await start(context, "gateway", [...secret, "--min-nodes", 3]);
  const ring = `${network.addressOf("gw")}:7070`;
  const a = node(ring, "a", [...secret, "--layers", "0"], network.on("a"));
  const b = new Ringlet(["node", "--discover", "--name", "b", ...secret], network.on("b"));
  node(ring, "c", secret, network.on("c"));
  await api.ready(3);
  const { nodes } = await api.topology();
  for (const { id, address } of nodes) expect(address).toMatch(`${network.addressOf(id)}:`);
  const expected = await Promise.all(bodies.map(api.text));

  expect(await streamThrough(api, bodies, () => network.setCut("c", true))).toEqual(expected);
  await api.ready(2);
  network.setCut("c", false);
  await api.ready(3);

  const next = (await api.topology()).nodes[1].id;
  expect(await streamThrough(api, bodies, () => network.separate("a", next))).toEqual(expected);
  await api.process.printed(new RegExp(`node a cannot reach node ${next} at .*firewall`));

  expect(await streamThrough(api, bodies, () => a.child.kill("SIGSTOP"))).toEqual(expected);
  await expect.poll(api.topology).toMatchObject({ state: "ready", nodes: [{ layers: {} }, { layers: {} }] });
  expect(await streamThrough(api, bodies, () => b.stop())).toEqual(expected);
});

it("lets another host join serve's own nodes and check its links, but not stop it", async (context) => {
  const { network, api } = await start(context, "serve", ["--insecure", "--host", "0.0.0.0"]);
  await api.ready(1);
  const expected = await api.text(bodies[0]);
  // It goes first, so it must dial a node that the gateway knows only by a loopback address.
  node(`${network.addressOf("gw")}:7070`, "a", ["--insecure", "--layers", "0-1"], network.on("a"));
  await api.ready(2);
  expect(await api.text(bodies[0])).toBe(expected);

  network.separate("a", "b");
  const { output } = await run(["doctor", tiny("llama"), "--discover", "--insecure"], network.on("b"));
  expect(output).toMatch(`node-1 -> this machine at ${network.addressOf("b")}:`);
  expect(output.match(/^FAIL.*/gm)).toEqual([expect.stringMatching(/this machine -> node a at 10\.77\.0\.2:/)]);
  const stop = ["stop", "--url", `${network.addressOf("gw")}:8080`];
  expect(await failure(stop, network.on("b"))).toMatch(/only from its own machine/);
  expect((await run(stop, network.on("gw"))).code).toBe(0);
});
