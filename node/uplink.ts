// How a member reaches the rest of its ring.
import { setTimeout as sleep } from "node:timers/promises";
import { Metadata } from "@grpc/grpc-js";
import { NodeServiceClient } from "../shared/generated/node_service.js";
import type { JoinRequest, Peer } from "../shared/generated/ring_service.js";
import type { Manifest } from "../shared/model/manifest.js";
import { GatewaySource } from "../shared/source/gateway.js";
import type { Address } from "../shared/wire/address.js";
import { ask } from "../shared/wire/calls.js";
import { dial } from "../shared/wire/channel.js";
import { openResultLink, openStepLink } from "../shared/wire/link.js";
import { checkLink } from "../shared/wire/link-check.js";
import type { OpaqueStatus } from "../shared/wire/status.js";
import type { Host } from "./host.js";
import type { Outlet } from "./stage.js";
import type { Route } from "./weights/converter-worker.js";
import type { RingRoute } from "./weights/ring-source.js";

const REPORT_EVERY_MS = 1000;
const CALL_TIMEOUT_MS = 5000;
/** A link's delay is the least of this many round trips, since one may include connecting or a busy process. */
const ROUND_TRIPS = 3;

/** Over gRPC, or inside one process. */
export interface Uplink {
  /** Where weights come from. */
  readonly route: Route;
  send(message: JoinRequest["message"]): void;
  report(status: OpaqueStatus): void;
  checkNext(next: Peer): Promise<void>;
  /** To the next node or, without one, to the gateway. */
  openOutlet(next: Peer | undefined, onBroken: (reason: string) => void): Outlet;
  readTokenizer(manifest: Manifest): Promise<string>;
}

class Delay {
  private samplesMs: number[] = [];

  get ms(): number | undefined {
    return this.samplesMs.length > 0 ? Math.min(...this.samplesMs) : undefined;
  }

  async measure(call: () => Promise<unknown>): Promise<void> {
    const startedMs = performance.now();
    this.samplesMs = await call().then(
      () => [...this.samplesMs, Math.round(100 * (performance.now() - startedMs)) / 100].slice(-ROUND_TRIPS),
      () => [],
    );
  }
}

const deadline = (): { deadline: number } => ({ deadline: Date.now() + CALL_TIMEOUT_MS });

/** It also reports the node's load and its links' delays, every second until it is closed. */
export class GrpcUplink implements Uplink {
  readonly gateway: NodeServiceClient;
  readonly route: RingRoute;
  private next: { readonly client: NodeServiceClient; readonly delay: Delay } | undefined;
  private readonly closing = new AbortController();

  constructor(
    private readonly host: Host,
    gateway: Address,
    readonly send: Uplink["send"],
  ) {
    const { security, hub } = host.options;
    this.route = { gateway, security, hub };
    this.gateway = dial(NodeServiceClient, gateway, security);
    void this.keepReporting();
  }

  report(status: OpaqueStatus): void {
    this.post(status).catch(() => {});
  }

  async checkNext(next: Peer): Promise<void> {
    await checkLink(this.addressOf(next), this.route.security, next.instance);
  }

  openOutlet(peer: Peer | undefined, onBroken: (reason: string) => void): Outlet {
    const { gateway, security } = this.route;
    if (!peer) return { results: openResultLink(gateway, security, onBroken) };
    const link = openStepLink(this.addressOf(peer), security, onBroken);
    const next = { client: link.client, delay: new Delay() };
    this.next = next;
    const close = (): void => {
      if (this.next === next) this.next = undefined;
      link.close();
    };
    return { steps: { send: link.send, close } };
  }

  readTokenizer({ fingerprint, files }: Manifest): Promise<string> {
    const { gateway, security } = this.route;
    return GatewaySource.readText(fingerprint, "tokenizer.json", files["tokenizer.json"], gateway, security);
  }

  close(): void {
    this.closing.abort();
    this.gateway.close();
  }

  private addressOf({ host, port }: Peer): Address {
    return { host: host || this.route.gateway.host, port };
  }

  private post(status: OpaqueStatus): Promise<unknown> {
    const request = { requestId: "", status: JSON.stringify({ ...status, instance: this.host.hello.instance }) };
    return ask((done) => this.gateway.sendOpaqueStatus(request, new Metadata(), deadline(), done));
  }

  private async keepReporting(): Promise<void> {
    const { signal } = this.closing;
    const toGateway = new Delay();
    while (!signal.aborted) {
      const { next } = this;
      await next?.delay.measure(() => ask((done) => next.client.healthCheck({}, new Metadata(), deadline(), done)));
      const status = {
        ...this.host.meter.read(),
        rss_bytes: process.memoryUsage.rss(),
        gateway_ms: toGateway.ms,
        next_ms: next?.delay.ms,
      };
      await toGateway.measure(() => this.post({ type: "node_status", ...status }));
      await sleep(REPORT_EVERY_MS, undefined, { signal }).catch(() => {});
    }
  }
}
