// A node that finds a gateway, joins it, and joins again whenever the connection is lost.
//
//   RingNode               lasts as long as the process, as does its Host
//   ├ Uplink               one connection's ways to the gateway and to other nodes
//   └ Membership           one connection's orders
//     └ HostedModel        one for each model: prepares, activates, prefetches and releases it
//       └ Stage            one epoch's steps, run on LoadedLayers from the Host's Executor

import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, RingletError } from "../../shared/errors.js";
import type {
  CollectTopologyRequest,
  ExampleRequest,
  Loss,
  Step,
  Tensor,
  Topology,
} from "../../shared/generated/node_service.js";
import { type Hello, type JoinRequest, RingServiceClient } from "../../shared/generated/ring_service.js";
import { type Address, formatAddress } from "../../shared/wire/address.js";
import { ask, fromStatus, messagesOf, within } from "../../shared/wire/calls.js";
import { dial } from "../../shared/wire/channel.js";
import { discover } from "../../shared/wire/discovery.js";
import type { Handover } from "../../shared/wire/handover.js";
import { checkLink } from "../../shared/wire/link-check.js";
import { reachableFrom, topologyOfOne } from "../../shared/wire/topology.js";
import { Host, type NodeOptions } from "../host.js";
import type { RingCalls } from "../service.js";
import type { StageTraining } from "../training/stage-training.js";
import { Membership } from "./membership.js";
import { keepReporting } from "./reporter.js";
import { measureGateway } from "./round-trip.js";
import { GrpcUplink } from "./uplink.js";

const REJOIN_DELAY_MS = 500;
const TOPOLOGY_TIMEOUT_MS = 3000;

export interface RingNodeOptions extends NodeOptions {
  readonly gateway: Address | "discover";
  /** Port 0 stands for the port that the node listens on. */
  readonly advertise?: Address;
  readonly prefetch: boolean;
  /** Hears of ordinary events; `log` hears of trouble. */
  readonly narrate?: (message: string) => void;
}

/** What a node has from a gateway's welcome until the connection ends. */
interface Connection {
  readonly nodeId: string;
  readonly uplink: GrpcUplink;
  readonly membership: Membership;
  close(): void;
}

export class RingNode implements RingCalls {
  /** Ends after `close` or a dismissal, or rejects when the gateway will never accept this node as it was started. */
  finished: Promise<void> = Promise.resolve();
  private connection: Connection | undefined;
  private readonly stopping = new AbortController();
  private leaving = false;
  private everJoined = false;
  private lastNotice = "";

  static async start(options: RingNodeOptions): Promise<RingNode> {
    const host = await Host.start(options);
    const node = new RingNode(host, options);
    const { host: listenHost, port } = await host.serve(node).catch(async (error) => {
      await host.close();
      throw error;
    });
    const { advertise } = options;
    const address = { port: advertise?.port || port, advertisedHost: advertise?.host ?? "", listenHost };
    node.finished = node.stayJoined(address).finally(() => host.close());
    return node;
  }

  private constructor(
    private readonly host: Host,
    private readonly options: RingNodeOptions,
  ) {}

  /** Goes on serving until the gateway has moved this node's layers elsewhere, or the time is up. */
  leave(timeoutMs: number): Promise<void> {
    this.leaving = true;
    if (!this.connection) return this.close();
    this.connection.uplink.send({ $case: "leave", value: {} });
    const deadline = setTimeout(() => this.stopping.abort(), timeoutMs);
    return this.finished.finally(() => clearTimeout(deadline));
  }

  close(): Promise<void> {
    this.stopping.abort();
    return this.finished;
  }

  async receiveStep(step: Step, tensor: Tensor | undefined): Promise<void> {
    await this.connection?.membership.receiveStep(step, tensor);
  }

  takeHandover(handover: Handover): boolean {
    return this.connection?.membership.takeHandover(handover) ?? false;
  }

  trainingIn(epoch: number): StageTraining | undefined {
    return this.connection?.membership.trainingIn(epoch);
  }

  async score(request: ExampleRequest, signal: AbortSignal): Promise<Loss> {
    const client = this.connection?.uplink.gateway;
    if (!client) throw new RingletError("unavailable", "this node has not joined a gateway");
    return ask((done) => client.sendExample(request, done), signal);
  }

  async collectTopology(request: CollectTopologyRequest): Promise<Topology> {
    if (!this.connection) return topologyOfOne(this.host.hello);
    const { nodeId, uplink } = this.connection;
    const everything = { visited: [], maxDepth: 2 ** 30 };
    const whole = await ask<Topology>((done) =>
      uplink.gateway.collectTopology(everything, ...within(TOPOLOGY_TIMEOUT_MS), done),
    );
    return reachableFrom(whole, nodeId, request);
  }

  private notice(message: string): void {
    if (message !== this.lastNotice) this.options.log(message);
    this.lastNotice = message;
  }

  private async stayJoined(address: Pick<Hello, "port" | "advertisedHost" | "listenHost">): Promise<void> {
    const { signal } = this.stopping;
    while (!signal.aborted && !this.leaving) {
      try {
        const gateway = await this.findGateway();
        const gatewayMs = await measureGateway(gateway, this.options.security, signal);
        await this.join(gateway, { ...this.host.hello, ...address, gatewayMs });
      } catch (error) {
        if (signal.aborted) return;
        const { kind, message } = fromStatus(error);
        // A refusal is final, unless a gateway has accepted this node before and so may come back with those settings.
        const refused = ["unauthorized", "invalid", "precondition"].includes(kind);
        if (refused && !this.everJoined && this.options.gateway !== "discover") throw new RingletError(kind, message);
        this.notice(`${message}; trying again`);
      }
      await sleep(REJOIN_DELAY_MS, undefined, { signal }).catch(() => {});
    }
  }

  private async findGateway(): Promise<Address> {
    const { gateway, security, name } = this.options;
    let failure = new RingletError("unavailable", "no gateway answers mDNS; start it with --discover, or use --join");
    for (const address of gateway === "discover" ? await discover(this.stopping.signal) : [gateway]) {
      try {
        await checkLink(address, security);
        return address;
      } catch (error) {
        const { kind, message } = fromStatus(error);
        const cure =
          kind === "unauthorized"
            ? " (--secret)"
            : " (is it running, with that as its --ring-port, and open in any firewall?)";
        failure = new RingletError(
          kind,
          `${name} cannot reach the gateway at ${formatAddress(address)}: ${message}${cure}`,
        );
      }
    }
    throw failure;
  }

  private async join(gateway: Address, hello: Hello): Promise<void> {
    const { signal } = this.stopping;
    signal.throwIfAborted();
    const client = dial(RingServiceClient, gateway, this.options.security);
    const call = client.join().on("error", () => {});
    const cancel = (): void => call.cancel();
    signal.addEventListener("abort", cancel);
    const send = (message: JoinRequest["message"]): void => void call.write({ message });
    send({ $case: "hello", value: hello });
    try {
      for await (const { message } of messagesOf(call)) {
        if (message?.$case === "dismiss") {
          if (!this.leaving) this.options.narrate?.("the gateway was stopped, and has dismissed this node");
          this.stopping.abort();
        } else if (this.connection) this.connection.membership.obey(message);
        else if (message?.$case === "welcome") this.connection = this.connect(gateway, message.value.nodeId, send);
      }
      throw new RingletError("unavailable", "it closed the connection");
    } catch (error) {
      const what = this.connection ? "lost" : "could not join";
      const cause = fromStatus(error);
      throw new RingletError(cause.kind, `${what} the gateway at ${formatAddress(gateway)}: ${messageOf(cause)}`);
    } finally {
      signal.removeEventListener("abort", cancel);
      this.connection?.close();
      this.connection = undefined;
      call.cancel();
      client.close();
    }
  }

  private connect(gateway: Address, nodeId: string, send: GrpcUplink["send"]): Connection {
    const { prefetch, narrate = () => {} } = this.options;
    const uplink = new GrpcUplink(this.options, gateway, send);
    const membership = new Membership(this.host, uplink, { prefetch, narrate });
    const closed = new AbortController();
    void keepReporting(this.host, membership, uplink, closed.signal);
    this.everJoined = true;
    this.lastNotice = "";
    narrate(`joined the gateway at ${formatAddress(gateway)} as ${nodeId}`);
    function close(): void {
      closed.abort();
      membership.close();
      uplink.close();
    }
    return { nodeId, uplink, membership, close };
  }
}
