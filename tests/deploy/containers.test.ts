// Builds what the Dockerfile builds, and starts in it the commands and variables that the deployment files name.
import { cpSync, existsSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { generateSecret } from "../../shared/wire/secret.js";
import { FULL, ROOT, readJson, scratch, tiny } from "../support/fixtures.js";
import { makeNetwork, namespacesUnavailable, tunnel } from "../support/namespaces.js";
import { Api, node, Ringlet, stopAll } from "../support/processes.js";
import { longBodies, streamThrough } from "../support/streams.js";
import { composeServices, LAN, manifestOf, needCompose } from "./files.js";
import { buildImage, newVolume, openFolder, runInContainer } from "./image.js";

const BODY = { prompt: "Hello", max_tokens: 8, temperature: 0, ignore_eos: true };
let image;
let model;

function prepare({ skip, onTestFinished }, hosts) {
  const reason = FULL ? namespacesUnavailable() : "runs in npm run test:full";
  if (reason) skip(reason);
  image ??= buildImage();
  model = join(openFolder(), "llama");
  cpSync(tiny("llama"), model, { recursive: true });
  const network = makeNetwork(hosts);
  onTestFinished(() => stopAll().then(network.close));
  return network;
}

async function apiOn(on, port) {
  const relay = (script) => new Ringlet([script], { ...on, cli: "-e" });
  return new Api(await tunnel(relay, join(scratch(), "api"), port));
}

function container(settings, args) {
  const exec = (command) => runInContainer(image, settings, command);
  return Object.assign(exec([...image.entrypoint, ...args]), { exec });
}

/** Returns a function that starts a container of one of `services`; they share their named volumes. */
function composeProject(services, names = {}) {
  const volumes = {};
  function up(name, on) {
    const { command, environment, healthcheck, volumes: wanted } = services[name];
    for (const { source, target } of wanted) volumes[source] ??= newVolume(image, target);
    const mounts = Object.fromEntries(wanted.map(({ source, target }) => [target, volumes[source]]));
    const started = container({ on, mounts, names, env: environment }, command);
    return Object.assign(started, { health: () => started.exec(healthcheck.test.slice(1)).exited });
  }
  return { up, secretFile: () => join(volumes.secret, "secret") };
}

it("builds an image with what the package ships, and no tools or sources", (context) => {
  prepare(context, []);
  expect(image).toMatchObject({ name: "cpu", user: "1000:1000" });
  const has = (path) => existsSync(join(image.root, image.workdir, path));
  expect(readJson(join(ROOT, "package.json")).files.filter((path) => !path.startsWith("!") && !has(path))).toEqual([]);
  expect(["node_modules/typescript", "gateway"].filter(has)).toEqual([]);
});

it("serves from Compose's gateway and three nodes, scales up and down, and remembers its models", async (context) => {
  needCompose(context.skip);
  const network = prepare(context, ["gw", "n0", "n1", "n2", "n3"]);
  // Unquantised, so that texts can be compared across plans.
  const services = composeServices({ RINGLET_MODEL: model, RINGLET_QUANT: "none" });
  const { up, secretFile } = composeProject(services, { gateway: network.addressOf("gw") });
  expect(await up("secret", network.on("gw")).exited).toBe(0);
  expect(statSync(secretFile())).toMatchObject({ uid: 1000, mode: 0o100600 });

  const gateway = up("gateway", network.on("gw"));
  await gateway.printed(/Nodes join at 0.0.0.0:7070 \(mutual TLS\)/);
  expect(await gateway.health()).toBe(1);
  const nodes = Array.from({ length: services.node.deploy.replicas }, (_, n) => up("node", network.on(`n${n}`)));
  const api = await apiOn(network.on("gw"), services.gateway.ports[0].target);
  await api.ready(3);
  expect(await Promise.all([gateway.health(), nodes[0].health()])).toEqual([0, 0]);
  const bodies = longBodies(100);
  const expected = await Promise.all(bodies.map(api.text));

  // Each `docker compose up` runs the secret's service again.
  const secret = readFileSync(secretFile(), "utf8");
  expect(await up("secret", network.on("gw")).exited).toBe(0);
  expect(readFileSync(secretFile(), "utf8")).toBe(secret);
  const fourth = up("node", network.on("n3"));
  await api.ready(4);
  expect(await fourth.stop("SIGTERM")).toBe(0);
  expect(await fourth.health()).toBe(1);
  await api.ready(3);

  expect(await gateway.exec(["ringlet", "load", model, "--name", "second"]).exited).toBe(0);
  expect(await streamThrough(api, bodies, () => gateway.stop("SIGTERM"))).toEqual(expected);
  expect(await Promise.all([gateway.exited, ...nodes.map((each) => each.stop("SIGTERM"))])).toEqual([0, 0, 0, 0]);

  const successor = up("gateway", network.on("gw"));
  await successor.printed(/Nodes join at/);
  await successor.exec(["ringlet", "ls"]).printed(/llama .*\n +second /);
});

it("lets another machine join between two of Compose's nodes, with the LAN override", async (context) => {
  needCompose(context.skip);
  const network = prepare(context, ["host", "other"]);
  const services = composeServices({ RINGLET_MODEL: model, RINGLET_QUANT: "none", RINGLET_API_PORT: "9000" }, [LAN]);
  expect([services.gateway.network_mode, services.node.network_mode]).toEqual(["host", "host"]);
  const { up, secretFile } = composeProject(services);
  await up("secret", network.on("host")).exited;
  const [gateway] = ["node", "node", "gateway"].map((name) => up(name, network.on("host"))).reverse();
  await gateway.printed(/Nodes join at/);
  const api = await apiOn(network.on("host"), 9000);
  await api.ready(2);
  expect(await gateway.health()).toBe(0);
  const expected = await api.text(BODY);

  // In the middle, it must both dial a container's node and be dialled by one.
  node(network.addressOf("host"), "other", ["--secret-file", secretFile(), "--layers", "1-2"], network.on("other"));
  await api.ready(3);
  expect((await api.topology()).nodes[1].id).toBe("other");
  expect(await api.text(BODY)).toBe(expected);
});

it("refuses the Kubernetes Secret's placeholder, and passes the probes with a real one", async (context) => {
  const network = prepare(context, ["gw", "n0"]);
  function pod(kind, host, secrets) {
    const [spec] = manifestOf(kind).spec.template.spec.containers;
    const mounts = Object.fromEntries(spec.volumeMounts.map(({ mountPath: at }) => [at, newVolume(image, at)]));
    writeFileSync(
      join(mounts[spec.volumeMounts.find(({ name }) => name === "secret").mountPath], "secret"),
      secrets.secret,
    );
    const fields = { "status.podIP": network.addressOf(host) };
    const resolve = ({ secretKeyRef, fieldRef }) => secrets[secretKeyRef?.key] ?? fields[fieldRef?.fieldPath] ?? null;
    const env = Object.fromEntries(spec.env.map(({ name, value, valueFrom }) => [name, value ?? resolve(valueFrom)]));
    const names = { "ringlet-ring": network.addressOf("gw") };
    const started = container(
      { on: network.on(host), mounts, names, env: { ...env, RINGLET_MODEL: model } },
      spec.args,
    );
    const probes = () =>
      Promise.all([spec.startupProbe, spec.livenessProbe].map(({ exec }) => started.exec(exec.command).exited));
    return Object.assign(started, { spec, probes });
  }

  const refused = pod("Deployment", "gw", manifestOf("Secret").stringData);
  expect(await refused.exited).toBe(1);
  expect(refused.stderr).toMatch(/the secret is too short/);

  const secrets = { secret: generateSecret(), "api-key": "key" };
  const gateway = pod("Deployment", "gw", secrets);
  await gateway.printed(/Nodes join at/);
  const { path, port } = gateway.spec.readinessProbe.httpGet;
  const api = await apiOn(network.on("gw"), gateway.spec.ports.find(({ name }) => name === port).containerPort);
  const readiness = async () => (await fetch(api.url + path)).status;
  expect(await gateway.probes()).toEqual([0, 0]);
  expect(await readiness()).toBe(503);

  const member = pod("StatefulSet", "n0", secrets);
  await expect.poll(readiness).toBe(200);
  expect(await member.probes()).toEqual([0, 0]);
  expect((await api.complete(BODY)).status).toBe(401);
  const reply = await api.post("/v1/completions", BODY, { headers: { authorization: "Bearer key" } });
  expect((await reply.json()).usage.completion_tokens).toBe(BODY.max_tokens);
});
