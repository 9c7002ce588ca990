// The parts of a node that are the same whether it joins a ring or stands alone.

import { randomUUID } from "node:crypto";
import { DEVICES, type Device, type DeviceTraits, formatDevice } from "../shared/devices.js";
import { NodeServiceService } from "../shared/generated/node_service.js";
import type { Hello } from "../shared/generated/ring_service.js";
import { obstacleIn } from "../shared/model/device-support.js";
import type { LayerRange } from "../shared/model/layers.js";
import type { SourceSettings } from "../shared/source/open-model.js";
import { PROTOCOL, VERSION } from "../shared/version.js";
import type { Address } from "../shared/wire/address.js";
import { checkExposure, createServer, listen, type Security } from "../shared/wire/channel.js";
import { explainChoice } from "./devices/choose.js";
import { DirectCalls } from "./direct-calls.js";
import { Executor } from "./executor.js";
import { StepMeter } from "./meter.js";
import { memoryPools, usableCores } from "./resources.js";
import { nodeService, type Role } from "./service.js";
import { Stocker } from "./weights/stocker.js";

export interface NodeOptions extends SourceSettings {
  readonly name: string;
  readonly listen: Address;
  readonly security: Security;
  /** Default: every core that this process may use. */
  readonly threads?: number;
  readonly device: Device | "auto";
  readonly memoryBytes?: number;
  readonly layers?: LayerRange;
  readonly hangTimeoutMs: number;
  readonly directIdleMs: number;
  /** Hears of trouble. */
  readonly log: (message: string) => void;
  /** Hears which device was chosen, and why. */
  readonly onDevice: (message: string) => void;
  /** The executor hung or crashed. The process must end without waiting for it. */
  readonly onDead: (reason: string) => void;
}

export class Host {
  readonly stocker: Stocker;
  readonly direct: DirectCalls;
  readonly meter = new StepMeter();
  hello: Hello;
  private readonly server = createServer();

  static async start(options: NodeOptions): Promise<Host> {
    checkExposure(options.listen.host, options.security);
    const instance = randomUUID();
    const { threads = usableCores(), device, hangTimeoutMs, onDead } = options;
    return new Host(options, instance, await Executor.start({ threads, device, hangTimeoutMs, onDead }));
  }

  private constructor(
    readonly options: NodeOptions,
    instance: string,
    readonly executor: Executor,
  ) {
    if (options.device === "auto" || executor.choice.device.kind !== "cpu")
      options.onDevice(explainChoice(executor.choice));
    this.stocker = new Stocker(options.log);
    this.direct = new DirectCalls(executor, options.directIdleMs);
    this.hello = this.describe(instance);
  }

  get traits(): DeviceTraits {
    return DEVICES[this.executor.choice.device.kind];
  }

  /** Gives up the GPU if `error` says that it cannot run the model, unless the user named it. True if it did. */
  fallBackToCpu(error: string): boolean {
    const { executor, options } = this;
    const obstacle = obstacleIn(error);
    if (!obstacle || options.device !== "auto" || executor.choice.device.kind === "cpu") return false;
    executor.choice = executor.cpuChoice;
    this.hello = this.describe(this.hello.instance);
    options.onDevice(`${explainChoice(executor.choice)} instead: ${obstacle}`);
    return true;
  }

  private describe(instance: string): Hello {
    const { executor, options } = this;
    const { device, chip, flops } = executor.choice;
    return {
      protocol: PROTOCOL,
      version: VERSION,
      name: options.name,
      instance,
      port: 0,
      advertisedHost: "",
      device: formatDevice(device),
      chip,
      flops,
      threads: executor.options.threads,
      memory: memoryPools(instance, executor.choice, options.memoryBytes, options.log),
      pinned: options.layers,
    };
  }

  serve(role: Role): Promise<Address> {
    this.server.addService(NodeServiceService, nodeService(this, role));
    return listen(this.server, this.options.listen, this.options.security, "--port");
  }

  async close(): Promise<void> {
    this.server.forceShutdown();
    await Promise.all([this.stocker.settled(), this.executor.close()]);
  }
}
