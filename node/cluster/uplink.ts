import { GatewaySource } from "../../shared/checkpoint/gateway.js";
import { bytesOf, decodeFloats } from "../../shared/floats.js";
import { NodeServiceClient } from "../../shared/generated/node_service.js";
import {
  type EncodeTileResponse,
  type JoinRequest,
  type LinkTimes,
  type Peer,
  RingServiceClient,
} from "../../shared/generated/ring_service.js";
import type { Manifest } from "../../shared/model/manifest.js";
import type { Address } from "../../shared/wire/address.js";
import { ask, fromStatus, messagesOf } from "../../shared/wire/calls.js";
import { DOWNLOAD_OPTIONS, dial } from "../../shared/wire/channel.js";
import { openResultLink, openStepLink, watchLink } from "../../shared/wire/link.js";
import { checkLink } from "../../shared/wire/link-check.js";
import { timeLink } from "../../shared/wire/link-timing.js";
import type { NodeOptions } from "../host.js";
import type { Outlet } from "../stage/stage.js";
import type { Route } from "../weights/converter-worker.js";
import type { RingRoute } from "../weights/ring-source.js";

/** A node's ways of reaching its gateway and its neighbours: over gRPC, or inside one process. */
export interface Uplink {
  /** Where a model's weights come from. */
  routeTo(manifest: Manifest): Route;
  send(message: JoinRequest["message"]): void;
  /** Throws if the next node, or another member of the group, cannot be reached. */
  checkNext(next: Peer): Promise<void>;
  /** To the next node or, without one, to the gateway. */
  openOutlet(model: number, next: Peer | undefined, onBroken: (reason: string) => void): Outlet;
  /**
   * Watches the link to another member of the group. The node does this, since a busy worker could not answer pings.
   */
  watchMember(peer: Peer, onBroken: (reason: string) => void): { close(): void };
  addressOf(peer: Peer): Address;
  /** Times the link with frames of `bytes`. */
  timeLink(peer: Peer, bytes: number): Promise<LinkTimes>;
  readTokenizer(manifest: Manifest): Promise<string>;
  readAdapter(fingerprint: string, layer: number, signal: AbortSignal): AsyncIterable<Uint8Array>;
  /** Sends a tile round the ring, since this node holds only its share of the tower. */
  encodeTile(model: string, pixels: Uint8Array): Promise<Float32Array>;
}

export class GrpcUplink implements Uplink {
  readonly gateway: NodeServiceClient;
  /** For each model whose steps go on to another node, the connection that they take. */
  readonly nextNodes = new Map<number, NodeServiceClient>();
  private readonly route: RingRoute;
  private ring: RingServiceClient | undefined;

  constructor(
    { security, hub }: NodeOptions,
    gateway: Address,
    readonly send: Uplink["send"],
  ) {
    this.route = { gateway, security, hub };
    this.gateway = dial(NodeServiceClient, gateway, security);
  }

  routeTo(): Route {
    return this.route;
  }

  async checkNext(next: Peer): Promise<void> {
    await checkLink(this.addressOf(next), this.route.security, next.instance);
  }

  openOutlet(model: number, peer: Peer | undefined, onBroken: (reason: string) => void): Outlet {
    const { gateway, security } = this.route;
    if (!peer) return { results: openResultLink(gateway, security, onBroken) };
    const link = openStepLink(this.addressOf(peer), security, onBroken);
    this.nextNodes.set(model, link.client);
    const close = (): void => {
      if (this.nextNodes.get(model) === link.client) this.nextNodes.delete(model);
      link.close();
    };
    return { steps: { send: link.send, close }, next: link.client };
  }

  watchMember(peer: Peer, onBroken: (reason: string) => void): { close(): void } {
    return watchLink(this.addressOf(peer), this.route.security, onBroken);
  }

  async timeLink(peer: Peer, bytes: number): Promise<LinkTimes> {
    return { instance: peer.instance, ...(await timeLink(this.addressOf(peer), this.route.security, bytes)) };
  }

  readTokenizer({ fingerprint, files }: Manifest): Promise<string> {
    const { gateway, security } = this.route;
    return GatewaySource.readText(fingerprint, "tokenizer.json", files["tokenizer.json"], gateway, security);
  }

  async *readAdapter(fingerprint: string, layer: number, signal: AbortSignal): AsyncGenerator<Uint8Array> {
    const client = dial(RingServiceClient, this.route.gateway, this.route.security, DOWNLOAD_OPTIONS);
    const call = client.readAdapter({ fingerprint, layer }).on("error", () => {});
    try {
      for await (const { data } of messagesOf(call)) {
        signal.throwIfAborted();
        yield data;
      }
    } catch (error) {
      throw fromStatus(error);
    } finally {
      call.cancel();
      client.close();
    }
  }

  async encodeTile(model: string, pixels: Uint8Array): Promise<Float32Array> {
    this.ring ??= dial(RingServiceClient, this.route.gateway, this.route.security);
    const { ring } = this;
    const request = { model, pixels: bytesOf(pixels) };
    return decodeFloats((await ask<EncodeTileResponse>((done) => ring.encodeTile(request, done))).features, "F32");
  }

  close(): void {
    this.gateway.close();
    this.ring?.close();
  }

  addressOf({ host, port }: Peer): Address {
    return { host: host || this.route.gateway.host, port };
  }
}
