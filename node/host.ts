// The parts of a node that are the same whether it joins a ring or stands alone.

import { randomUUID } from "node:crypto";
import type { SourceSettings } from "../shared/checkpoint/open-model.js";
import { DEVICES, type Device, type DeviceTraits, formatDevice } from "../shared/devices.js";
import { NodeServiceService } from "../shared/generated/node_service.js";
import type { Hello } from "../shared/generated/ring_service.js";
import { obstacleIn } from "../shared/model/device-support.js";
import type { LayerRange } from "../shared/model/layers.js";
import { PROTOCOL, VERSION } from "../shared/version.js";
import type { Address } from "../shared/wire/address.js";
import { checkExposure, createServer, listen, type Security } from "../shared/wire/channel.js";
import { type Choice, explainChoice } from "./devices/choose.js";
import { memoryPools, usableCores } from "./devices/resources.js";
import { DirectCalls } from "./direct/direct-calls.js";
import { nodeService, type Role } from "./service.js";
import { Executor } from "./stage/executor.js";
import { StepMeter } from "./stage/meter.js";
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
  /** The device that the node started on, and how it described itself then. */
  private readonly preferred: { readonly choice: Choice; readonly hello: Hello };
  /** Why the user was last told that the node is on the CPU instead. */
  private obstacle: string | undefined;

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
    this.preferred = { choice: executor.choice, hello: this.hello };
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
    if (obstacle !== this.obstacle) options.onDevice(`${explainChoice(executor.choice)} instead: ${obstacle}`);
    this.obstacle = obstacle;
    return true;
  }

  /** Undoes `fallBackToCpu`, since the next gateway may serve a model that the GPU runs. */
  offerGpuAgain(): void {
    this.executor.choice = this.preferred.choice;
    this.hello = this.preferred.hello;
  }

  /** A gateway has accepted the node. Tells the user if that has brought it back to the GPU. */
  confirmDevice(): void {
    if (!this.obstacle || this.executor.choice !== this.preferred.choice) return;
    this.obstacle = undefined;
    this.options.onDevice(`${explainChoice({ ...this.executor.choice, passedOver: [] })} again`);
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
