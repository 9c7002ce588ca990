// The parts of a node that last as long as its process, whether it joins a ring or stands alone.
//
//   Host
//   ├ LayerFetcher   puts layers on disk
//   ├ Executor       LoadedLayers for each model, each in a StageWorker, taking turns in a DeviceQueue
//   ├ LayerTimer     measures the device on a model's shape
//   ├ Watchdog       ends the node if a worker hangs
//   └ DirectCalls    calls that belong to no ring step
//
// cluster/ring-node.ts and direct/layer-server.ts each own a Host, and decide what it loads. A Host has one device.

import { randomUUID } from "node:crypto";
import type { SourceSettings } from "../shared/checkpoint/opened.js";
import { formatDevice } from "../shared/devices.js";
import { NodeServiceService } from "../shared/generated/node_service.js";
import type { Group, Hello } from "../shared/generated/ring_service.js";
import type { LayerRange } from "../shared/model/layers.js";
import { PROTOCOL, VERSION } from "../shared/version.js";
import type { Address } from "../shared/wire/address.js";
import { createServer, listen, type Security } from "../shared/wire/channel.js";
import { type Clock, systemClock } from "./clock.js";
import { type Choice, explainChoice, findDevices } from "./devices/choose.js";
import { LayerTimer } from "./devices/layer-timer.js";
import type { Picked } from "./devices/pick.js";
import { memoryPools, usableCores } from "./devices/resources.js";
import { DirectCalls } from "./direct/direct-calls.js";
import { nodeService, type RingCalls } from "./service.js";
import { Executor } from "./stage/executor.js";
import { Watchdog } from "./stage/watchdog.js";
import { runsInThread, StageWorker } from "./stage/worker.js";
import { keptModelsIn } from "./weights/kept-units.js";
import { LayerFetcher } from "./weights/layer-fetcher.js";

export interface NodeOptions extends SourceSettings, Picked {
  readonly name: string;
  readonly listen: Address;
  readonly security: Security;
  /** Default: every core that this process may use. */
  readonly threads?: number;
  /** Set when this is one of several devices that a node lends. */
  readonly group?: Group;
  readonly memoryBytes?: number;
  readonly layers?: LayerRange;
  readonly hangTimeoutMs: number;
  readonly directIdleMs: number;
  /** Runs layers in threads, and starts no process. Unloading then returns less of their memory. */
  readonly inProcess?: boolean;
  /** Hears of trouble. */
  readonly log: (message: string) => void;
  /** Hears which device was chosen, and why, and how fast it runs each model. */
  readonly onDevice: (message: string) => void;
  /** A worker hung, or the device was lost. The process must end without waiting for it. */
  readonly onDead: (reason: string) => void;
}

export class Host {
  readonly clock: Clock = systemClock;
  readonly hello: Hello;
  readonly fetcher: LayerFetcher;
  readonly executor = new Executor(this.clock, () => this.startWorker());
  readonly timer: LayerTimer;
  readonly direct: DirectCalls;
  private readonly server = createServer((handover) => this.ring?.takeHandover?.(handover) ?? false);
  private ring: RingCalls | undefined;

  static async start(options: NodeOptions): Promise<Host> {
    const { threads = usableCores() } = options;
    const [choice] = options.choice ? [options.choice] : await findDevices([options.device]);
    const onCpu = choice.device.kind === "cpu";
    if (options.choice || !onCpu) options.onDevice(explainChoice(choice));
    let host: Host | undefined;
    const watchdog = new Watchdog(options.hangTimeoutMs, (reason) => {
      // A hung worker would not notice that this process had ended.
      void (host ? host.executor.close() : worker.end());
      options.onDead(reason);
    });
    const worker = new StageWorker(watchdog, options.inProcess || runsInThread(choice.device));
    try {
      const flops = choice.flops ?? (await worker.measureCpuFlops(threads));
      host = new Host(options, threads, { ...choice, flops }, watchdog, worker, await keptModelsIn(options.cacheDir));
      return host;
    } catch (error) {
      await worker.end();
      throw error;
    }
  }

  private constructor(
    readonly options: NodeOptions,
    readonly threads: number,
    readonly choice: Choice & { readonly flops: number },
    readonly watchdog: Watchdog,
    /** The worker that was started with the node, until the first load takes it. */
    private firstWorker: StageWorker | undefined,
    keptModels: string[],
  ) {
    this.fetcher = new LayerFetcher(options.log, threads);
    this.timer = new LayerTimer(this.executor, { ...choice, threads });
    this.direct = new DirectCalls(options.directIdleMs);
    this.hello = this.describe(randomUUID(), keptModels);
  }

  /** Of this process and its workers. */
  get rssBytes(): number {
    const idleBytes = this.firstWorker?.alive ? this.firstWorker.rssBytes : 0;
    return process.memoryUsage.rss() + this.executor.workerRssBytes + idleBytes;
  }

  serve(ring: RingCalls): Promise<Address> {
    const { direct, watchdog, hello, options } = this;
    const service = nodeService({ ring, direct, watchdog, instance: hello.instance, security: options.security });
    this.ring = ring;
    this.server.addService(NodeServiceService, service);
    return listen(this.server, options.listen, options.security, "--port");
  }

  async close(): Promise<void> {
    this.server.forceShutdown();
    this.direct.close();
    await Promise.all([this.fetcher.settled(), this.timer.close(), this.executor.close(), this.firstWorker?.end()]);
  }

  private startWorker(): StageWorker {
    const { firstWorker } = this;
    this.firstWorker = undefined;
    if (firstWorker?.alive) return firstWorker;
    return new StageWorker(this.watchdog, this.options.inProcess || runsInThread(this.choice.device));
  }

  private describe(instance: string, keptModels: string[]): Hello {
    const { options, choice } = this;
    const { group } = options;
    return {
      protocol: PROTOCOL,
      version: VERSION,
      name: options.name,
      instance,
      port: 0,
      advertisedHost: "",
      threads: this.threads,
      pinned: options.layers,
      keptModels,
      group,
      device: formatDevice(choice.device),
      chip: choice.chip,
      flops: choice.flops,
      maxBufferBytes: choice.device.maxBufferBytes,
      lacksExperts: choice.device.lacksExperts,
      memory: memoryPools({ instance, group }, choice, options.memoryBytes, options.log),
    };
  }
}
