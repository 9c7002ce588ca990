// The gateway's side of RingService: it admits nodes, and serves them the models' bytes.

import { isIPv6 } from "node:net";
import type { ServerDuplexStream } from "@grpc/grpc-js";
import { z } from "zod";
import type { OpenModel } from "../../shared/checkpoint/open-model.js";
import { invalid, messageOf, parseAs, RingletError } from "../../shared/errors.js";
import { bytesOf } from "../../shared/floats.js";
import { MIB, oneLine, quote } from "../../shared/format.js";
import { NodeServiceClient } from "../../shared/generated/node_service.js";
import {
  type Hello,
  type Introduction,
  type JoinRequest,
  type JoinResponse,
  type RingServiceServer,
  Welcome,
} from "../../shared/generated/ring_service.js";
import { checkLayers } from "../../shared/model/layers.js";
import { nodeLabel } from "../../shared/node-label.js";
import { drained } from "../../shared/streams.js";
import { PROTOCOL, VERSION } from "../../shared/version.js";
import {
  type Address,
  ALL_INTERFACES,
  formatAddress,
  hostOfPeer,
  hostsToTry,
  isHost,
  isLoopback,
} from "../../shared/wire/address.js";
import { messagesOf, toStatus, unary } from "../../shared/wire/calls.js";
import { dial, type Security } from "../../shared/wire/channel.js";
import { openStepLink } from "../../shared/wire/link.js";
import { checkLink } from "../../shared/wire/link-check.js";
import { MAX_REPORTED_STEPS } from "../../shared/wire/status.js";
import type { Member } from "../ring/member.js";
import { peerOf } from "../ring/plan.js";
import { describeBrokenLink } from "./broken-link.js";
import type { Cluster } from "./cluster.js";
import { MAX_NODES } from "./roster.js";

const MAX_REASON_CHARACTERS = 1000;

const helloSchema = z.object({
  device: z.string().max(64),
  chip: z.string().max(256),
  flops: z.number().min(1),
  maxBufferBytes: z.number().min(1).optional(),
  memory: z
    .array(z.object({ id: z.string().max(512), bytes: z.number() }))
    .min(1)
    .max(8),
  name: z.string().min(1).max(64),
  instance: z.string().min(1).max(64),
  port: z.int().min(1).max(65535),
  advertisedHost: z.string().refine((host) => host === "" || isHost(host), "not a host name or address"),
  listenHost: z.string().refine(isHost, "not a host name or address").optional(),
  gatewayMs: z.number().min(0).optional(),
  group: z.object({ id: z.string().min(1).max(64), devices: z.array(z.string().max(64)).max(MAX_NODES) }).optional(),
});

const amount = z.number().min(0);
const reportSchema = z.object({
  busy: amount.max(1),
  gatewayMs: amount.optional(),
  stages: z.array(z.object({ stepMs: z.array(amount).max(MAX_REPORTED_STEPS), nextMs: amount.optional() })),
});

/** A nanosecond to a day, so that every speed that follows from it is a finite number. */
const layerMs = z.number().min(1e-6).max(86_400_000);
const measuredSchema = z.object({ times: z.object({ decodeMs: layerMs, prefillMs: layerMs }).optional() });

export interface RingServiceOptions {
  readonly cluster: Cluster;
  readonly security: Security;
  /** An empty name means the first model that generates, or else the default. Throws for an unknown one. */
  readonly modelNamed: (name: string) => {
    readonly model: OpenModel;
    readonly introduction: Omit<Introduction, "model">;
  };
  readonly modelWith: (fingerprint: string) => OpenModel | undefined;
  /** Throws for an adapter that is not served. */
  readonly adapterLayer: (fingerprint: string, layer: number) => Uint8Array;
  readonly encodeTile: (model: string, pixels: Uint8Array, signal: AbortSignal) => Promise<Float32Array>;
}

type JoinCall = ServerDuplexStream<JoinRequest, JoinResponse>;

function checkHello(message: JoinRequest["message"], { deployments: [first] }: Cluster): Hello {
  if (message?.$case !== "hello") throw invalid("a node's first message must be hello");
  const hello = message.value;
  if (hello.protocol !== PROTOCOL) {
    throw new RingletError(
      "precondition",
      `version mismatch: node ${quote(hello.name)} runs Ringlet ${quote(hello.version)} (protocol ${hello.protocol}) and ` +
        `the gateway runs ${VERSION} (protocol ${PROTOCOL}); install the same build of the same release on both`,
    );
  }
  parseAs(helloSchema, hello, "the node's hello");
  if (first?.eligibility.honoursPins)
    checkLayers(hello.pinned, first.options.requirements.footprints.cpu.layers, "--layers");
  return { ...hello, name: oneLine(hello.name), device: oneLine(hello.device), chip: oneLine(hello.chip) };
}

/** Where the node answers. `seenHost` is where its own connection came from. */
async function findNode(hello: Hello, seenHost: string, security: Security): Promise<Address> {
  const { advertisedHost, listenHost, port, instance } = hello;
  const name = nodeLabel(hello.name);
  let reason = "";
  for (const host of advertisedHost ? [advertisedHost] : hostsToTry(seenHost, listenHost)) {
    try {
      await checkLink({ host, port }, security, instance);
      return { host, port };
    } catch (error) {
      const where = formatAddress({ host, port });
      reason = describeBrokenLink("the gateway", name, where, messageOf(error));
      const deaf =
        listenHost && (isLoopback(listenHost) ? !isLoopback(host) : listenHost === ALL_INTERFACES && isIPv6(host));
      if (deaf && !advertisedHost) {
        reason = `the gateway cannot reach ${name} at ${where}, as it listens only on ${listenHost}; start it without --host`;
      }
    }
  }
  throw new RingletError("unavailable", reason);
}

export function ringService(options: RingServiceOptions): RingServiceServer {
  const { cluster, security, modelNamed, modelWith, adapterLayer, encodeTile } = options;
  let lastRefusal = "";

  async function admit(call: JoinCall, message: JoinRequest["message"]): Promise<Member> {
    const hello = checkHello(message, cluster);
    const problem = cluster.refusalOf(hello);
    if (problem) throw new RingletError("precondition", `${nodeLabel(hello.name)} cannot hold a layer: ${problem}`);
    const seenHost = hostOfPeer(call.getPeer());
    const address = await findNode(hello, seenHost, security);
    // Whoever answers at an address now, an earlier member there is gone, though its pings may not have lapsed.
    for (const earlier of cluster.members) {
      const sameAddress = formatAddress(earlier.address) === formatAddress(address);
      if (sameAddress || earlier.instance === hello.instance) cluster.lose(earlier, "connected again");
    }
    if (cluster.members.length >= MAX_NODES)
      throw new RingletError("exhausted", `a cluster has at most ${MAX_NODES} nodes`);
    let id = hello.name;
    for (let n = 2; cluster.members.some((member) => member.id === id); n++) id = `${hello.name}-${n}`;

    const member: Member = {
      ...hello,
      id,
      address,
      advertisedHost: address.host === seenHost ? hello.advertisedHost : address.host,
      send: (order) => void call.write({ message: order }),
      openLink: (onBroken) => openStepLink(address, security, onBroken),
      dial: () => dial(NodeServiceClient, address, security),
    };
    member.send({ $case: "welcome", value: Welcome.fromPartial({ nodeId: id }) });
    cluster.join(member);
    return member;
  }

  return {
    async join(call) {
      let member: Member | undefined;
      try {
        for await (const { message } of messagesOf(call)) {
          if (message?.$case === "failed") {
            message.value.reason = oneLine(message.value.reason.slice(0, MAX_REASON_CHARACTERS));
          }
          if (message?.$case === "report") parseAs(reportSchema, message.value, "the node's report");
          if (message?.$case === "measured") parseAs(measuredSchema, message.value, "the node's measurement");
          if (member) cluster.receive(member, message);
          else member = await admit(call, message);
        }
        call.end();
      } catch (error) {
        if (error instanceof RingletError && error.message !== lastRefusal) {
          lastRefusal = error.message;
          cluster.emit("notice", `refused a node: ${error.message}`);
        }
        call.emit("error", toStatus(error));
      } finally {
        if (member) cluster.lose(member, "was lost");
      }
    },

    describe: unary((request, _signal, call) => {
      const { model, introduction } = modelNamed(request.model);
      const { fingerprint, files } = model.manifest;
      const nodes = cluster.members.map((member) => peerOf(member, hostOfPeer(call.getPeer())));
      return {
        ...introduction,
        fingerprint,
        tokenizerBytes: files["tokenizer.json"],
        version: VERSION,
        protocol: PROTOCOL,
        nodes,
      };
    }),

    encodeTile: unary(async ({ model, pixels }, signal) => ({
      features: bytesOf(await encodeTile(model, pixels, signal)),
    })),

    async readAdapter(call) {
      try {
        const bytes = bytesOf(adapterLayer(call.request.fingerprint, call.request.layer));
        for (let at = 0; at < bytes.length && !call.cancelled; at += MIB) {
          if (!call.write({ data: bytes.subarray(at, at + MIB) })) await drained(call);
        }
        call.end();
      } catch (error) {
        call.emit("error", toStatus(error));
      }
    },

    async readFile(call) {
      const { fingerprint, name, start, end } = call.request;
      try {
        const model = modelWith(fingerprint);
        if (!model) throw new RingletError("precondition", "the gateway serves another model");
        const { files } = model.manifest;
        if (!Object.hasOwn(files, name))
          throw new RingletError("not_found", `${quote(name)} is not one of the model's files`);
        if (start > end || end > files[name])
          throw invalid(`${name} has ${files[name]} bytes, so ${start}-${end} is out of range`);
        for await (const chunk of model.read(name, start, end)) {
          if (call.cancelled) return;
          if (!call.write({ data: bytesOf(chunk) })) await drained(call);
        }
        call.end();
      } catch (error) {
        call.emit("error", toStatus(error));
      }
    },
  };
}
