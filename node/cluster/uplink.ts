import { GatewaySource } from "../../shared/checkpoint/gateway.js";
import { NodeServiceClient } from "../../shared/generated/node_service.js";
import type { JoinRequest, Peer } from "../../shared/generated/ring_service.js";
import type { Manifest } from "../../shared/model/manifest.js";
import type { Address } from "../../shared/wire/address.js";
import { dial } from "../../shared/wire/channel.js";
import { openResultLink, openStepLink } from "../../shared/wire/link.js";
import { checkLink } from "../../shared/wire/link-check.js";
import type { OpaqueStatus } from "../../shared/wire/status.js";
import type { Host } from "../host.js";
import type { Outlet } from "../stage/stage.js";
import type { Route } from "../weights/converter-worker.js";
import type { RingRoute } from "../weights/ring-source.js";
import { Reporter } from "./reporter.js";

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

export class GrpcUplink implements Uplink {
  readonly gateway: NodeServiceClient;
  readonly route: RingRoute;
  private readonly reporter: Reporter;

  constructor(
    host: Host,
    gateway: Address,
    readonly send: Uplink["send"],
  ) {
    const { security, hub } = host.options;
    this.route = { gateway, security, hub };
    this.gateway = dial(NodeServiceClient, gateway, security);
    this.reporter = new Reporter(host, this.gateway);
  }

  report(status: OpaqueStatus): void {
    this.reporter.report(status);
  }

  async checkNext(next: Peer): Promise<void> {
    await checkLink(this.addressOf(next), this.route.security, next.instance);
  }

  openOutlet(peer: Peer | undefined, onBroken: (reason: string) => void): Outlet {
    const { gateway, security } = this.route;
    if (!peer) return { results: openResultLink(gateway, security, onBroken) };
    const link = openStepLink(this.addressOf(peer), security, onBroken);
    const unwatch = this.reporter.watchNext(link.client);
    const close = (): void => {
      unwatch();
      link.close();
    };
    return { steps: { send: link.send, close } };
  }

  readTokenizer({ fingerprint, files }: Manifest): Promise<string> {
    const { gateway, security } = this.route;
    return GatewaySource.readText(fingerprint, "tokenizer.json", files["tokenizer.json"], gateway, security);
  }

  close(): void {
    this.reporter.close();
    this.gateway.close();
  }

  private addressOf({ host, port }: Peer): Address {
    return { host: host || this.route.gateway.host, port };
  }
}
