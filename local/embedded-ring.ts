// A gateway and one node in this process, joined by function calls where a ring has gRPC.
import type { Duplex } from "node:stream";
import { Gateway } from "../gateway/gateway.js";
import { watchDownloads } from "../gateway/models/downloads.js";
import { resolveReference } from "../gateway/models/reference.js";
import type { Member } from "../gateway/ring/member.js";
import { Membership } from "../node/cluster/membership.js";
import type { Uplink } from "../node/cluster/uplink.js";
import { type Picked, pickDevice } from "../node/devices/pick.js";
import { Host, type NodeOptions } from "../node/host.js";
import type { SourceSettings } from "../shared/checkpoint/opened.js";
import type { Device } from "../shared/devices.js";
import { messageOf, RingletError } from "../shared/errors.js";
import type { KvChoice, Quant } from "../shared/model/layout.js";
import { DIRECT_CALL_TOKENS } from "../shared/step-limits.js";
import { LOOPBACK } from "../shared/wire/address.js";
import { DEFAULTS } from "./defaults.js";
import { firstPlan } from "./ring.js";

const NAME = "local";
const NOWHERE = { host: LOOPBACK, port: 0 };
const NO_TLS = { insecure: false };

export interface EmbeddedOptions extends Omit<SourceSettings, "log">, Pick<NodeOptions, "threads" | "log"> {
  readonly device: Device | "auto";
  readonly quant: Quant;
  readonly kvType?: KvChoice;
  readonly contextTokens?: number;
  readonly modelSampling?: boolean;
  readonly onProgress?: (doneBytes: number, totalBytes: number) => void;
  readonly signal?: AbortSignal;
}

export interface EmbeddedRing {
  /** Serves HTTP on a stream. */
  accept(connection: Duplex): void;
  close(): Promise<void>;
}

function createGateway(model: string, options: EmbeddedOptions): Gateway {
  return new Gateway({
    listed: [{ settings: { model, context: options.contextTokens } }],
    fallbacks: { quant: options.quant, kv_type: options.kvType, defaults: { model_sampling: options.modelSampling } },
    source: options,
    objective: "throughput",
    drafts: true,
    // A step would still be running after a reply that stops early, and a `process.exit` then would abort.
    runAhead: false,
    minNodes: 1,
    minNodesTimeoutMs: DEFAULTS.minNodesTimeoutMs,
    maxQueued: DEFAULTS.maxQueued,
    // There is no other node to wait for.
    recoveryTimeoutMs: 0,
    corsOrigins: [],
    security: NO_TLS,
  });
}

function pickDeviceFor({ catalog }: Gateway, options: EmbeddedOptions): Promise<Picked> {
  const { quant, kvType, threads, signal } = options;
  const { spec, manifest } = catalog.default.checkpoint;
  const { contextTokens } = catalog.default.deployment.options.requirements;
  const layers = { start: 0, end: spec.layers };
  const holding = { layers, contextTokens, kvTokens: contextTokens + DIRECT_CALL_TOKENS };
  const settings = { threads, signal, hangTimeoutMs: DEFAULTS.hangTimeoutMs };
  return pickDevice(options.device, { model: { spec, manifest }, quant, kvType, holding }, settings);
}

/** Each message is deferred, as the network would, since neither side expects an answer while it is still sending. */
function join({ cluster, catalog }: Gateway, host: Host, reference: string): Membership {
  const later = (action: () => void): void => void setImmediate(action);
  const uplink: Uplink = {
    routeTo: () => ({ reference, hub: host.options.hub }),
    send: (message) => later(() => cluster.receive(member, message)),
    checkNext: async () => {},
    openOutlet: () => ({ results: { send: (result) => cluster.receiveResult(result), close: () => {} } }),
    watchMember: () => ({ close: () => {} }),
    addressOf: () => NOWHERE,
    timeLink: () => Promise.reject(new Error("a lone node has no links")),
    encodeTile: () => Promise.reject(new Error("a node with no port takes no direct calls")),
    async *readAdapter(fingerprint, layer) {
      yield catalog.default.adapters.bytesOf(fingerprint, layer);
    },
    readTokenizer: async () => catalog.default.checkpoint.texts["tokenizer.json"] ?? "",
  };
  const membership = new Membership(host, uplink, { prefetch: false, narrate: () => {} });
  const member: Member = {
    ...host.hello,
    id: NAME,
    address: NOWHERE,
    send: (order) => later(() => membership.obey(order)),
    openLink: (onBroken) => ({
      send: ({ step }) => void membership.receiveStep(step, undefined).catch((error) => onBroken(messageOf(error))),
      close: () => {},
    }),
  };
  cluster.join(member);
  return membership;
}

export async function startEmbeddedRing(reference: string, options: EmbeddedOptions): Promise<EmbeddedRing> {
  const { signal, onProgress } = options;
  signal?.throwIfAborted();
  const model = resolveReference(reference, process.cwd());
  const gateway = createGateway(model, options);
  const { cluster, catalog } = gateway;
  /** Newest first. */
  const releases: (() => void | Promise<void>)[] = [() => gateway.close()];
  async function close(): Promise<void> {
    for (const release of releases.splice(0)) await release();
  }
  let fail: ((reason: string) => boolean) | undefined;
  function abort(): void {
    catalog.stopLoading();
    fail?.("loading was stopped");
  }
  signal?.addEventListener("abort", abort);
  try {
    await catalog.start();
    signal?.throwIfAborted();
    const host = await Host.start({
      ...options,
      ...(await pickDeviceFor(gateway, options)),
      name: NAME,
      inProcess: true,
      listen: NOWHERE,
      security: NO_TLS,
      hangTimeoutMs: DEFAULTS.hangTimeoutMs,
      directIdleMs: DEFAULTS.directIdleMs,
      onDevice: () => {},
      onDead(reason) {
        fail?.(reason);
        for (const member of cluster.members) cluster.lose(member, `ended: ${reason}`);
      },
    });
    releases.unshift(() => host.close());
    signal?.throwIfAborted();
    const problem = cluster.refusalOf(host.hello);
    if (problem) throw new RingletError("precondition", problem);

    const first = firstPlan(gateway, [NAME], false);
    fail = first.fail;
    watchDownloads(catalog, (doneBytes, totalBytes) => {
      try {
        onProgress?.(doneBytes, totalBytes);
      } catch (error) {
        first.fail(`onProgress threw: ${messageOf(error)}`);
      }
    });
    const membership = join(gateway, host, model);
    releases.unshift(async () => {
      await gateway.drain(0);
      // Orders that were already on their way arrive first, so that none comes after the node has closed.
      await new Promise(setImmediate);
      membership.close();
    });
    await first.ready;
    return { accept: await gateway.acceptClients(), close };
  } catch (error) {
    await close();
    throw signal?.aborted ? signal.reason : error;
  } finally {
    signal?.removeEventListener("abort", abort);
  }
}
