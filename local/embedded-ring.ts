// A gateway and one node in this process, joined by function calls where a ring has gRPC.
import type { Socket } from "node:net";
import { type Duplex, duplexPair } from "node:stream";
import { GatewayHttp } from "../client/http.js";
import { type ModelCard, readModelCard } from "../client/model-card.js";
import { Gateway } from "../gateway/gateway.js";
import { refusalOf } from "../gateway/ring/demand.js";
import type { Member } from "../gateway/ring/member.js";
import { Membership } from "../node/cluster/membership.js";
import type { Uplink } from "../node/cluster/uplink.js";
import { Host, type NodeOptions } from "../node/host.js";
import { type OpenModel, openModel, type SourceSettings } from "../shared/checkpoint/open-model.js";
import { messageOf, RingletError } from "../shared/errors.js";
import type { Quant } from "../shared/model/layout.js";
import { LOOPBACK } from "../shared/wire/address.js";
import { DEFAULTS } from "./defaults.js";
import { firstPlan } from "./ring.js";

const NAME = "local";
const NOWHERE = { host: LOOPBACK, port: 0 };
const NO_TLS = { insecure: false };

export interface EmbeddedOptions extends Omit<SourceSettings, "log">, Pick<NodeOptions, "device" | "threads" | "log"> {
  readonly quant: Quant;
  readonly contextTokens?: number;
  readonly modelSampling?: boolean;
  readonly onProgress?: (doneBytes: number, totalBytes: number) => void;
  readonly signal?: AbortSignal;
}

export interface EmbeddedRing {
  readonly card: ModelCard;
  readonly http: GatewayHttp;
  close(): Promise<void>;
}

/** Each message is deferred, as the network would, since neither side expects an answer while it is still sending. */
function join({ ring, welcome, served }: Gateway, host: Host, model: OpenModel, reference: string): Membership {
  const later = (action: () => void): void => void setImmediate(action);
  const uplink: Uplink = {
    route: { reference, hub: host.options.hub },
    send: (message) => later(() => ring.receive(member, message)),
    report: (status) => served.monitor.record({ ...status, instance: member.instance }),
    checkNext: async () => {},
    openOutlet: () => ({ results: { send: (result) => ring.receiveResult(result), close: () => {} } }),
    readTokenizer: async () => model.texts["tokenizer.json"] ?? "",
  };
  const quiet = { prefetch: false, narrate: () => {}, onReleased: () => {} };
  const membership = new Membership(host, uplink, { ...welcome, nodeId: NAME }, quiet);
  const member: Member = {
    ...host.hello,
    id: NAME,
    address: NOWHERE,
    send: (order) => later(() => membership.obey(order)),
    openLink: (onBroken) => ({
      send: ({ step }) => void membership.stage?.receive(step, undefined).catch((error) => onBroken(messageOf(error))),
      close: () => {},
    }),
  };
  ring.join(member);
  return membership;
}

/** The client speaks HTTP even here, so that it behaves the same in every detail. */
function inMemoryHttp(accept: (connection: Duplex) => void): GatewayHttp {
  return new GatewayHttp(`http://${NAME}`, undefined, (_target, connected) => {
    const [near, far] = duplexPair();
    near.on("close", () => far.destroy());
    far.on("close", () => near.destroy());
    accept(far);
    // undici asks for a socket, but uses only what every duplex stream has.
    setImmediate(() => connected(null, near as Socket));
  });
}

export async function startEmbeddedRing(reference: string, options: EmbeddedOptions): Promise<EmbeddedRing> {
  const { signal, onProgress } = options;
  /** Newest first. */
  const releases: (() => void | Promise<void>)[] = [];
  async function close(): Promise<void> {
    for (const release of releases.splice(0)) await release();
  }
  try {
    signal?.throwIfAborted();
    const model = await openModel(reference, options, signal);
    releases.unshift(() => model.close());
    const gateway = new Gateway(model, {
      quant: options.quant,
      contextTokens: options.contextTokens,
      objective: "throughput",
      drafts: true,
      minNodes: 1,
      maxQueued: DEFAULTS.maxQueued,
      // There is no other node to wait for.
      recoveryTimeoutMs: 0,
      defaults: { stop: [], modelSampling: options.modelSampling },
      corsOrigins: [],
      security: NO_TLS,
    });
    releases[0] = () => gateway.close();
    const { ring, served } = gateway;
    signal?.throwIfAborted();
    const host = await Host.start({
      ...options,
      name: NAME,
      listen: NOWHERE,
      security: NO_TLS,
      hangTimeoutMs: DEFAULTS.hangTimeoutMs,
      directIdleMs: DEFAULTS.directIdleMs,
      onDevice: () => {},
      onDead(reason) {
        ring.emit("unloadable", NAME, reason);
        for (const member of ring.members) ring.lose(member, `ended: ${reason}`);
      },
    });
    releases.unshift(() => host.close());
    const problem = refusalOf(host.hello, model, options.quant, gateway.demand);
    if (problem && !host.fallBackToCpu(problem)) throw new RingletError("precondition", problem);

    const { ready, fail } = firstPlan(ring, [NAME], false);
    served.monitor.on("download", () => {
      const { doneBytes, totalBytes } = served.monitor.download;
      try {
        onProgress?.(doneBytes, totalBytes);
      } catch (error) {
        fail(`onProgress threw: ${messageOf(error)}`);
      }
    });
    const membership = join(gateway, host, model, reference);
    releases.unshift(async () => {
      await gateway.drain(0);
      // Orders that were already on their way arrive first, so that none comes after the node has closed.
      await new Promise(setImmediate);
      membership.close();
    });
    const abort = (): void => void fail("loading was stopped");
    if (signal?.aborted) abort();
    signal?.addEventListener("abort", abort);
    await ready.finally(() => signal?.removeEventListener("abort", abort));
    const http = inMemoryHttp(await gateway.acceptClients());
    return { card: await readModelCard(http), http, close };
  } catch (error) {
    await close();
    throw signal?.aborted ? signal.reason : error;
  }
}
