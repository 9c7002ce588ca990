import { GatewaySource } from "../../shared/checkpoint/gateway.js";
import { HubStore, type HubStoreSettings } from "../../shared/checkpoint/hub.js";
import type { HubSettings } from "../../shared/checkpoint/hub-settings.js";
import type { ByteSource } from "../../shared/checkpoint/store.js";
import { messageOf, RingletError } from "../../shared/errors.js";
import type { Manifest } from "../../shared/model/manifest.js";
import type { Address } from "../../shared/wire/address.js";
import type { Security } from "../../shared/wire/channel.js";

/** A node asks for dozens of ranges at once, and several nodes and models may share one network link. */
const MAX_HUB_CONNECTIONS = 8;

/** Reads from the hub until that fails, and from then on through the gateway. */
class FallbackSource implements ByteSource {
  private usesHub = true;

  constructor(
    private readonly hub: ByteSource,
    private readonly gateway: ByteSource,
    private readonly onFallback: (reason: string) => void,
  ) {}

  async *read(file: string, start: number, end: number): AsyncGenerator<Uint8Array> {
    let at = start;
    if (this.usesHub) {
      try {
        for await (const chunk of this.hub.read(file, start, end)) {
          at += chunk.length;
          yield chunk;
        }
        return;
      } catch (error) {
        if (error instanceof RingletError && error.kind === "exhausted") throw error;
        if (this.usesHub) this.onFallback(messageOf(error));
        this.usesHub = false;
      }
    }
    yield* this.gateway.read(file, at, end);
  }

  async close(): Promise<void> {
    this.usesHub = false;
    await Promise.all([this.hub.close(), this.gateway.close()]);
  }
}

/** Where a node in a ring gets weights from. Plain data, so that it can go to a worker. */
export interface RingRoute {
  readonly gateway: Address;
  readonly security: Security;
  readonly hub: HubSettings;
}

export function ringSource(
  { fingerprint, hub }: Manifest,
  route: RingRoute,
  settings: Omit<HubStoreSettings, "hub">,
): ByteSource {
  const gateway = new GatewaySource(fingerprint, route.gateway, route.security);
  if (!hub) return gateway;
  // The gateway may have the files or a token. If it has neither, it waits out a rate limit for the node.
  const store = new HubStore(hub.repo, hub.commit, {
    ...settings,
    hub: route.hub,
    waitOutRateLimit: false,
    maxConnections: MAX_HUB_CONNECTIONS,
  });
  return new FallbackSource(store, gateway, (reason) =>
    settings.log?.(`fetching weights through the gateway instead: ${reason}`),
  );
}
