// Puts a gateway together: the ring's port, the cluster, the catalog of models and the HTTP API.

import { randomInt } from "node:crypto";
import type { Duplex } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import type { FastifyInstance } from "fastify";
import { messageOf, RingletError } from "../shared/errors.js";
import { quote } from "../shared/format.js";
import { NodeServiceService } from "../shared/generated/node_service.js";
import { RingServiceService } from "../shared/generated/ring_service.js";
import { PictureReader } from "../shared/pictures/reader.js";
import { type Address, explainListenError } from "../shared/wire/address.js";
import { createServer, listen, type Security } from "../shared/wire/channel.js";
import { announce } from "../shared/wire/discovery.js";
import { systemClock } from "./clock.js";
import { Cluster } from "./cluster/cluster.js";
import { ClusterMonitor } from "./cluster/monitor.js";
import { ringService } from "./cluster/ring-service.js";
import { Isolation } from "./engine/isolation.js";
import { type AppOptions, buildApp } from "./http/app.js";
import { Catalog, type CatalogOptions } from "./models/catalog.js";
import { encodeTileFor, gatewayService } from "./node-service.js";
import { FeatureCache } from "./pictures/feature-cache.js";
import { GrammarPool } from "./text/grammar/grammar-pool.js";
import { RenderPool } from "./text/render-pool.js";
import { TrainingRuns } from "./training/runs.js";

/** Time for the last bytes of finished replies to leave before their connections are closed. */
const FLUSH_MS = 100;
const DISMISSAL_TIMEOUT_MS = 3000;

export interface GatewayOptions
  extends AppOptions,
    Omit<CatalogOptions, "cluster" | "clock" | "isolation" | "renderPool" | "grammarPool" | "pictureServices"> {
  readonly minNodes: number;
  readonly minNodesTimeoutMs: number;
  readonly security: Security;
  /** Where pictures may be fetched from. By default, only data URLs are read. */
  readonly pictureHosts?: readonly string[];
}

export class Gateway {
  readonly cluster: Cluster;
  readonly monitor: ClusterMonitor;
  readonly catalog: Catalog;
  readonly training: TrainingRuns;
  private readonly server = createServer();
  private readonly pictureReader = new PictureReader();
  private app: FastifyInstance | undefined;
  private stopAnnouncing: (() => void) | undefined;

  /** Call `catalog.start()` before listening for anyone. */
  constructor(private readonly options: GatewayOptions) {
    const { minNodes, minNodesTimeoutMs, security } = options;
    const clock = systemClock;
    const cluster = new Cluster({
      minNodes,
      minNodesTimeoutMs,
      firstEpoch: Date.now() * 1000 + randomInt(1000),
      clock,
    });
    const monitor = new ClusterMonitor(cluster);
    const catalog = new Catalog({
      ...options,
      cluster,
      clock,
      isolation: new Isolation(),
      renderPool: new RenderPool(),
      grammarPool: new GrammarPool(),
      pictureServices: { reader: this.pictureReader, cache: new FeatureCache(), hosts: options.pictureHosts ?? [] },
    });
    catalog.on("notice", (text) => monitor.note("notice", text));
    this.cluster = cluster;
    this.monitor = monitor;
    this.catalog = catalog;
    this.training = new TrainingRuns(catalog, { ...options, clock });

    const rings = ringService({
      cluster,
      security,
      modelNamed(name) {
        const { id } = catalog.cardOf(name || (catalog.firstFor("completion") ?? catalog.default).name);
        const served = catalog.opened.find((model) => model.name === id);
        if (!served) throw new RingletError("unavailable", `the gateway has not opened ${quote(name)}`);
        return { model: served.checkpoint, introduction: served.introduction };
      },
      adapterLayer(fingerprint, layer) {
        const { adapters } = catalog.served.find((model) => model.adapters.has(fingerprint)) ?? catalog.default;
        return adapters.bytesOf(fingerprint, layer);
      },
      encodeTile: (name, pixels, signal) => encodeTileFor(catalog, name, pixels, signal),
      modelWith: (fingerprint) =>
        catalog.served
          .flatMap(({ checkpoint, draft }) => (draft ? [checkpoint, draft.checkpoint] : [checkpoint]))
          .find(({ manifest }) => manifest.fingerprint === fingerprint),
    });
    this.server.addService(RingServiceService, rings);
    this.server.addService(NodeServiceService, gatewayService({ cluster, catalog, training: this.training, security }));
  }

  listenForNodes(address: Address): Promise<Address> {
    return listen(this.server, address, this.options.security, "--ring-port");
  }

  announce(ringPort: number): void {
    this.stopAnnouncing = announce(ringPort, (error) =>
      this.monitor.note("notice", `mDNS failed: ${messageOf(error)}`),
    );
  }

  async listenForClients(address: Address): Promise<Address> {
    this.app = await buildApp(this, { ...this.options, host: address.host });
    // Fastify would log a line of its own for each interface.
    const { level } = this.app.log;
    this.app.log.level = "silent";
    await this.app.listen(address).catch((error) => {
      throw explainListenError(error, address, "--port");
    });
    this.app.log.level = level;
    const [bound] = this.app.addresses();
    return { host: address.host, port: typeof bound === "string" ? address.port : bound.port };
  }

  /** Opens no port: returns a function that serves HTTP on any stream. */
  async acceptClients(): Promise<(connection: Duplex) => void> {
    const app = await buildApp(this, this.options);
    this.app = app;
    await app.ready();
    return (connection) => void app.server.emit("connection", connection);
  }

  /** Refuses new requests, gives those in progress `timeoutMs` to finish, and stops planning. */
  async drain(timeoutMs: number): Promise<void> {
    this.catalog.stopLoading();
    this.training.close();
    const queues = this.catalog.served.map(({ queue }) => queue);
    const busy = queues.some(({ load }) => load.running + load.waiting > 0);
    if (timeoutMs > 0) {
      const drained = Promise.all(queues.map((queue) => queue.drain()));
      await Promise.race([drained, sleep(timeoutMs, undefined, { ref: false })]);
    }
    for (const queue of queues) queue.close();
    this.cluster.close();
    if (busy) await sleep(FLUSH_MS);
  }

  /** Nodes that are not dismissed wait for the gateway to come back. */
  async dismissNodes(): Promise<void> {
    for (const member of this.cluster.members) member.send({ $case: "dismiss", value: {} });
    const hungUp = new Promise((resolve) => this.server.tryShutdown(resolve));
    await Promise.race([hungUp, sleep(DISMISSAL_TIMEOUT_MS, undefined, { ref: false })]);
  }

  async close(): Promise<void> {
    await this.drain(0);
    this.stopAnnouncing?.();
    this.server.forceShutdown();
    await this.app?.close();
    await this.catalog.close();
    this.pictureReader.close();
  }
}
