import { readFileSync } from "node:fs";
import { Deployment, StatefulSet } from "kubernetes-models/apps/v1";
import { PersistentVolumeClaim, Secret, Service } from "kubernetes-models/v1";
import { expect, it } from "vitest";
import { ROOT } from "../support/fixtures.js";
import { run } from "../support/processes.js";
import { composeServices, manifestOf, manifests, needCompose } from "./files.js";

const KINDS = { Deployment, PersistentVolumeClaim, Secret, Service, StatefulSet };

async function drainSeconds() {
  const { output } = await run(["gateway", "--help"]);
  return Number(/--drain-timeout[^(]*\(default:\s+(\d+)/.exec(output)[1]);
}

/** The schemas allow unknown fields, so a field that the validator never reads is taken to be one. */
function unknownFields(manifest) {
  const unread = new Set();
  function watch(value, path) {
    if (typeof value !== "object") return value;
    const copy = Array.isArray(value) ? [] : {};
    for (const key of Object.keys(value)) {
      unread.add(`${path}.${key}`);
      const inner = watch(value[key], `${path}.${key}`);
      const get = () => {
        unread.delete(`${path}.${key}`);
        return inner;
      };
      Object.defineProperty(copy, key, { enumerable: true, get });
    }
    return copy;
  }
  KINDS[manifest.kind].prototype.validate.call(watch(manifest, ""));
  return [...unread];
}

it("publishes only the API, on loopback unless told otherwise", ({ skip }) => {
  needCompose(skip);
  const ports = (variables) => Object.values(composeServices(variables)).flatMap((service) => service.ports ?? []);
  expect(ports({})).toMatchObject([{ host_ip: "127.0.0.1", published: "8080", target: 8080 }]);
  expect(ports({ RINGLET_API_HOST: "0.0.0.0", RINGLET_API_PORT: "9000" })).toMatchObject([
    { host_ip: "0.0.0.0", published: "9000", target: 8080 },
  ]);
});

it("lets Compose's nodes start before the gateway is healthy, be scaled, and drain", async ({ skip }) => {
  needCompose(skip);
  const { gateway, node } = composeServices({ HF_TOKEN: "token" });
  expect(Object.keys(node.depends_on)).toEqual(["secret"]);
  expect(node).not.toHaveProperty("container_name");
  for (const service of [gateway, node]) {
    expect(service).toMatchObject({ init: true, environment: { HF_TOKEN: "token" } });
    expect(service.depends_on.secret.condition).toBe("service_completed_successfully");
    expect(Number.parseInt(service.stop_grace_period, 10)).toBeGreaterThan(await drainSeconds());
  }
});

it("keeps the state of Compose's gateway on a volume that its user can write to", ({ skip }) => {
  needCompose(skip);
  const { command, volumes } = composeServices().gateway;
  const folder = command[command.indexOf("--state-dir") + 1];
  expect(volumes.filter(({ read_only }) => !read_only)).toContainEqual(
    expect.objectContaining({ type: "volume", target: folder }),
  );
  const owned = readFileSync(`${ROOT}/Dockerfile`, "utf8").match(/install -d -o 1000 .*/g);
  expect(owned.map((line) => line.split(" ").includes(folder))).toEqual([true, true]);
});

it("keeps the state of Kubernetes' gateway on a claim", () => {
  const { containers, volumes } = manifestOf("Deployment").spec.template.spec;
  const [{ args, volumeMounts }] = containers;
  const mount = volumeMounts.find(({ mountPath }) => mountPath === args[args.indexOf("--state-dir") + 1]);
  const { persistentVolumeClaim } = volumes.find(({ name }) => name === mount.name);
  expect(persistentVolumeClaim.claimName).toBe(manifestOf("PersistentVolumeClaim").metadata.name);
});

it("reserves GPUs for a node built from the Dockerfile's CUDA stage", ({ skip }) => {
  needCompose(skip);
  const { node } = composeServices({}, ["deploy/compose.cuda.yml"]);
  expect(node.environment.RINGLET_DEVICE).toBe("cuda");
  expect(node.deploy.resources.reservations.devices).toMatchObject([{ driver: "nvidia", capabilities: ["gpu"] }]);
  expect(readFileSync(`${ROOT}/Dockerfile`, "utf8")).toMatch(
    new RegExp(`^FROM nvidia/cuda\\S+ AS ${node.build.target}$`, "m"),
  );
});

it("starts a chat UI against the gateway, only in its profile", ({ skip }) => {
  needCompose(skip);
  expect(composeServices()).not.toHaveProperty("ui");
  expect(composeServices({ COMPOSE_PROFILES: "ui", RINGLET_API_KEY: "k" }).ui).toMatchObject({
    environment: { OPENAI_API_BASE_URL: "http://gateway:8080/v1", OPENAI_API_KEY: "k" },
    ports: [{ host_ip: "127.0.0.1", published: "3000" }],
  });
});

it.for(manifests)("$kind $metadata.name follows the Kubernetes schema", (manifest) => {
  expect(unknownFields(manifest)).toEqual([]);
});

it("notices a misspelt field and a wrong type in a manifest", () => {
  const service = manifestOf("Service");
  expect(unknownFields({ ...service, spec: { clusterIp: "None" } })).toEqual([".spec.clusterIp"]);
  expect(() => unknownFields({ ...service, spec: { ports: [{ port: "80" }] } })).toThrow(/integer/);
});

it("points every Service at a pod's port, and lets nodes reach a gateway that is not ready", async () => {
  const pods = ["Deployment", "StatefulSet"].map((kind) => manifestOf(kind).spec.template);
  const services = manifests.filter(({ kind }) => kind === "Service");
  for (const { spec } of services) {
    const pod = pods.find(({ metadata }) => metadata.labels.component === spec.selector.component);
    expect(pod.metadata.labels).toEqual(spec.selector);
    for (const { port, targetPort } of spec.ports)
      expect(pod.spec.containers[0].ports).toContainEqual({ name: targetPort, containerPort: port });
  }
  const [host] = pods[1].spec.containers[0].env.find(({ name }) => name === "RINGLET_JOIN").value.split(":");
  expect(services.find(({ metadata }) => metadata.name === host).spec.publishNotReadyAddresses).toBe(true);
  for (const { spec } of pods) {
    expect(spec.enableServiceLinks).toBe(false);
    expect(spec.terminationGracePeriodSeconds).toBeGreaterThan(await drainSeconds());
  }
});
