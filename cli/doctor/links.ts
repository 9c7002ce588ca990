// Whether a node here could reach a ring's gateway and nodes, and they it. It never joins, so the ring is not disturbed.
import { randomUUID } from "node:crypto";
import type { Server } from "@grpc/grpc-js";
import { messageOf } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import {
  type CallBackRequest,
  type CallBackResponse,
  NodeServiceClient,
  NodeServiceService,
} from "../../shared/generated/node_service.js";
import { type DescribeResponse, RingServiceClient } from "../../shared/generated/ring_service.js";
import { nodeLabel } from "../../shared/node-label.js";
import { PROTOCOL, VERSION } from "../../shared/version.js";
import { type Address, formatAddress, isLoopback, isWildcard } from "../../shared/wire/address.js";
import { ask, fromStatus, unary, within } from "../../shared/wire/calls.js";
import { createServer, dial, listen, type Security } from "../../shared/wire/channel.js";
import { type IntroducedModel, servedBy } from "../../shared/wire/introduced-model.js";
import { checkLink } from "../../shared/wire/link-check.js";
import { checkExposure } from "../exposure.js";
import type { Finding } from "./finding.js";

const topic = "link";
/** A call-back waits for the link check that the other end makes, so this is longer than that check. */
const CALL_TIMEOUT_MS = 15_000;

export interface LinkSettings {
  readonly gateway: Address;
  readonly listen: Address;
  readonly advertise?: Address;
  readonly security: Security;
  /** The name of one of the gateway's models. */
  readonly model?: string;
}

interface Target {
  readonly name: string;
  readonly address: Address;
  readonly instance?: string;
  readonly cure: string;
}

async function outward({ name, address, instance, cure }: Target, security: Security): Promise<Finding> {
  const link = `this machine -> ${name} at ${formatAddress(address)}`;
  try {
    await checkLink(address, security, instance);
    return { verdict: "ok", topic, text: link };
  } catch (error) {
    const { kind, message } = fromStatus(error);
    const secret = "copy the gateway's secret here, and give it with --secret-file";
    return { verdict: "fail", topic, text: `${link}: ${message}`, cure: kind === "unauthorized" ? secret : cure };
  }
}

function callBack(address: Address, security: Security, request: CallBackRequest): Promise<CallBackResponse> {
  const client = dial(NodeServiceClient, address, security);
  return ask<CallBackResponse>((done) => client.callBack(request, ...within(CALL_TIMEOUT_MS), done))
    .catch((error) => ({
      address: `port ${request.port}`,
      failure: `it could not be asked to try (${messageOf(error)})`,
    }))
    .finally(() => client.close());
}

/** Tries the same addresses as a gateway does when it admits a node. */
async function inward({ name, address }: Target, settings: LinkSettings, request: CallBackRequest): Promise<Finding> {
  const { security, listen, advertise } = settings;
  let answer = await callBack(address, security, request);
  const reachable = !isWildcard(listen.host) && (!isLoopback(listen.host) || isLoopback(address.host));
  if (answer.failure && reachable && !advertise) {
    answer = await callBack(address, security, { ...request, host: listen.host });
  }
  const link = `${name} -> this machine at ${answer.address}`;
  if (!answer.failure) return { verdict: "ok", topic, text: link };
  const cure =
    "fix the port with --port and open it in this machine's firewall; behind NAT or in a container, give --advertise HOST[:PORT]";
  return { verdict: "fail", topic, text: `${link}: ${answer.failure}`, cure };
}

/** Answers health checks as a node would. */
async function standIn(
  server: Server,
  { listen: address, advertise, security }: LinkSettings,
): Promise<CallBackRequest> {
  const instance = randomUUID();
  server.addService(
    { healthCheck: NodeServiceService.healthCheck },
    { healthCheck: unary(() => ({ isHealthy: true, instance })) },
  );
  checkExposure(address.host, security);
  const { port } = await listen(server, address, security, "--port");
  return { instance, host: advertise?.host ?? "", port: advertise?.port || port };
}

/** A model that the gateway lacks is no reason to leave the links unchecked. */
async function* describe(control: RingServiceClient, model = ""): AsyncGenerator<Finding, DescribeResponse> {
  try {
    return await ask<DescribeResponse>((done) => control.describe({ model }, ...within(CALL_TIMEOUT_MS), done));
  } catch (error) {
    if (model === "" || fromStatus(error).kind !== "not_found") throw error;
    yield { verdict: "note", topic: "model", text: `the gateway serves no ${quote(model)}, so its default is checked` };
    return yield* describe(control);
  }
}

/** Returns the model that was named, or else the gateway's default, if the gateway could be asked. */
export async function* checkLinks(settings: LinkSettings): AsyncGenerator<Finding, IntroducedModel | undefined> {
  const { gateway, security } = settings;
  const first: Target = {
    name: "the gateway",
    address: gateway,
    cure: 'start it with "ringlet gateway", or "ringlet serve" with --ring-port; give --join its ring port, not its API port, and open that in any firewall',
  };
  const reached = await outward(first, security);
  yield reached;
  if (reached.verdict === "fail") return undefined;

  const control = dial(RingServiceClient, gateway, security);
  const server = createServer();
  try {
    const ring = yield* describe(control, settings.model);
    if (ring.protocol !== PROTOCOL) {
      const text = `the gateway runs Ringlet ${ring.version} and this machine ${VERSION}, which cannot work together`;
      yield { verdict: "fail", topic, text, cure: "install the same release on both" };
      return undefined;
    }
    const request = await standIn(server, settings);
    yield await inward(first, settings, request);
    const checks = ring.nodes.map(async ({ id, instance, host, port }) => {
      const cure = "open that port in any firewall between you, or start that node with --advertise HOST[:PORT]";
      const node = { name: nodeLabel(id), address: { host: host || gateway.host, port }, instance, cure };
      const out = await outward(node, security);
      return out.verdict === "ok" ? [out, await inward(node, settings, request)] : [out];
    });
    yield* (await Promise.all(checks)).flat();
    return servedBy(ring);
  } catch (error) {
    yield { verdict: "fail", topic, text: messageOf(error) };
    return undefined;
  } finally {
    control.close();
    server.forceShutdown();
  }
}
