// Puts a gateway together: the ring's port, the engine and the HTTP API.

import { randomInt } from "node:crypto";
import type { Duplex } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import type { FastifyInstance } from "fastify";
import type { OpenModel } from "../shared/checkpoint/open-model.js";
import { messageOf } from "../shared/errors.js";
import { NodeServiceService } from "../shared/generated/node_service.js";
import { RingServiceService } from "../shared/generated/ring_service.js";
import { chooseContext } from "../shared/model/footprint.js";
import type { Quant } from "../shared/model/layout.js";
import { type Address, explainListenError } from "../shared/wire/address.js";
import { createServer, listen, type Security } from "../shared/wire/channel.js";
import { announce } from "../shared/wire/discovery.js";
import { systemClock } from "./clock.js";
import { Coordinator } from "./cluster/cluster.js";
import { RingMonitor } from "./cluster/monitor.js";
import { ringService, type Terms } from "./cluster/ring-service.js";
import { Engine } from "./engine/engine.js";
import { type AppOptions, buildApp } from "./http/app.js";
import type { Served } from "./http/generation.js";
import { gatewayService } from "./node-service.js";
import { demandOf } from "./ring/demand.js";
import type { Demand, Objective } from "./ring/placement.js";
import { Grammars } from "./text/grammar/grammars.js";
import { Prompts } from "./text/prompts.js";
import { recommendedSampling } from "./text/recommended-sampling.js";
import { textModelOf } from "./text/text-model.js";

/** A pool sized from memory is there for bursts; idle prefixes should not come to fill it. */
const CACHED_CONTEXTS = 2;
/** Time for the last bytes of finished replies to leave before their connections are closed. */
const FLUSH_MS = 100;
const DISMISSAL_TIMEOUT_MS = 3000;

export interface GatewayOptions extends AppOptions {
  readonly quant: Quant;
  readonly contextTokens?: number;
  readonly kvTokens?: number;
  readonly servedName?: string;
  /** Jinja source, in place of the model's own. */
  readonly chatTemplate?: string;
  readonly objective: Objective;
  readonly drafts: boolean;
  readonly minNodes: number;
  readonly minNodesTimeoutMs?: number;
  readonly maxQueued: number;
  readonly recoveryTimeoutMs: number;
  readonly defaults: Served["defaults"];
  readonly security: Security;
}

export class Gateway {
  readonly ring: Coordinator;
  readonly served: Served;
  readonly demand: Demand;
  readonly welcome: Terms;
  private readonly server = createServer();
  private app: FastifyInstance | undefined;
  private stopAnnouncing: (() => void) | undefined;

  /** Takes over `model`, and closes it with itself. */
  constructor(
    private readonly model: OpenModel,
    private readonly options: GatewayOptions,
  ) {
    const { quant, kvTokens, objective, minNodes, maxQueued, recoveryTimeoutMs, security, defaults } = options;
    const { spec, manifest } = model;
    const { vocabulary } = spec;
    const name = options.servedName ?? manifest.name;
    const contextTokens = chooseContext(spec, options.contextTokens, kvTokens);
    const text = textModelOf(model, contextTokens, options.chatTemplate);
    const demand = demandOf(model, { quant, contextTokens, kvTokens, objective });
    const ring = new Coordinator({
      demand,
      minNodes,
      minNodesTimeoutMs: options.minNodesTimeoutMs,
      firstEpoch: Date.now() * 1000 + randomInt(1000),
      clock: systemClock,
    });
    const engine = new Engine(ring, {
      clock: systemClock,
      drafts: options.drafts,
      maxCachedTokens: kvTokens ?? CACHED_CONTEXTS * contextTokens,
      vocabulary,
      maxQueued,
      recoveryTimeoutMs,
    });
    const monitor = new RingMonitor(ring, demand);
    this.ring = ring;
    this.served = {
      name,
      root: manifest.name,
      quant,
      layers: spec.layers,
      text,
      prompts: new Prompts(text),
      grammars: new Grammars(text),
      engine,
      monitor,
      defaults,
      recommended: recommendedSampling(model.texts["generation_config.json"]),
    };

    const sampledVocabulary = Math.min(vocabulary, text.tokenizer.size);
    const welcome = {
      servedName: name,
      manifestJson: JSON.stringify(manifest),
      quant,
      contextTokens,
      sampledVocabulary,
    };
    this.demand = demand;
    this.welcome = welcome;
    const modelIds = [name, manifest.name];
    this.server.addService(RingServiceService, ringService({ ring, demand, model, welcome, security }));
    this.server.addService(
      NodeServiceService,
      gatewayService({ ring, monitor, engine, modelIds, vocabulary, contextTokens, security }),
    );
  }

  listenForNodes(address: Address): Promise<Address> {
    return listen(this.server, address, this.options.security, "--ring-port");
  }

  announce(ringPort: number): void {
    this.stopAnnouncing = announce(ringPort, (error) => this.ring.emit("notice", `mDNS failed: ${messageOf(error)}`));
  }

  async listenForClients(address: Address): Promise<Address> {
    this.app = await buildApp(this.served, { ...this.options, host: address.host });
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
    const app = await buildApp(this.served, this.options);
    this.app = app;
    await app.ready();
    return (connection) => void app.server.emit("connection", connection);
  }

  /** Refuses new requests, gives those in progress `timeoutMs` to finish, and stops planning. */
  async drain(timeoutMs: number): Promise<void> {
    const { engine } = this.served;
    const busy = engine.load.running + engine.load.waiting > 0;
    if (timeoutMs > 0) await Promise.race([engine.drain(), sleep(timeoutMs, undefined, { ref: false })]);
    engine.close();
    this.ring.close();
    if (busy) await sleep(FLUSH_MS);
  }

  /** Nodes that are not dismissed wait for the gateway to come back. */
  async dismissNodes(): Promise<void> {
    for (const member of this.ring.members) member.send({ $case: "dismiss", value: {} });
    const hungUp = new Promise((resolve) => this.server.tryShutdown(resolve));
    await Promise.race([hungUp, sleep(DISMISSAL_TIMEOUT_MS, undefined, { ref: false })]);
  }

  async close(): Promise<void> {
    await this.drain(0);
    this.served.grammars.close();
    this.served.prompts.close();
    this.stopAnnouncing?.();
    this.server.forceShutdown();
    await this.app?.close();
    await this.model.close();
  }
}
