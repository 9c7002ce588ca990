import type { Step, Tensor } from "../../shared/generated/node_service.js";
import { Failure_Kind, type JoinResponse, type StageReport } from "../../shared/generated/ring_service.js";
import { sum } from "../../shared/sum.js";
import type { Handover } from "../../shared/wire/handover.js";
import type { Host } from "../host.js";
import type { StageTraining } from "../training/stage-training.js";
import { HostedModel, type MembershipOptions } from "./hosted-model.js";
import type { Uplink } from "./uplink.js";

/** How long a new gateway has to ask for the layers that a lost one left loaded. */
const CLAIM_KEPT_WITHIN_MS = 120_000;

/** Hands one gateway's orders and steps to the models that they concern, until the connection ends. */
export class Membership {
  private readonly models = new Map<number, HostedModel>();
  private readonly cancelSweep: () => void;

  constructor(
    private readonly host: Host,
    private readonly uplink: Uplink,
    private readonly options: MembershipOptions,
  ) {
    this.cancelSweep = host.clock.after(CLAIM_KEPT_WITHIN_MS, () => host.executor.unloadKept());
  }

  /** Ignores a welcome or a dismissal, which the owner of the connection handles. */
  obey(order: JoinResponse["message"]): void {
    switch (order?.$case) {
      case "introduce":
        if (this.models.has(order.value.model)) return;
        this.models.set(order.value.model, new HostedModel(this.host, this.uplink, order.value, this.options));
        return;
      case "prepare": {
        const { model: id, epoch } = order.value;
        const model = this.models.get(id);
        if (model) void model.prepare(order.value);
        else this.refuse(epoch, `model ${id} was never introduced`);
        return;
      }
      case "activate": {
        const epoch = order.value;
        const model = [...this.models.values()].find(({ preparedEpoch }) => preparedEpoch === epoch);
        if (model) void model.activate();
        else this.refuse(epoch, `epoch ${epoch} was never prepared`);
        return;
      }
      case "prefetch":
        void this.models.get(order.value.model)?.prefetch(order.value);
        return;
      case "measure":
        void this.models.get(order.value.model)?.measure(order.value);
        return;
      case "release":
        this.release(order.value.model);
        return;
      case "forget":
        this.release(order.value);
        this.models.delete(order.value);
    }
  }

  /** Throws for a malformed frame, which changes nothing. A step of an epoch that is not running here is dropped. */
  async receiveStep(step: Step, tensor: Tensor | undefined): Promise<void> {
    for (const { stage } of this.models.values()) {
      if (stage?.epoch === step.epoch) return stage.receive(step, tensor);
    }
  }

  takeHandover({ epoch, rank, socket }: Handover): boolean {
    return [...this.models.values()].some(({ stage }) => stage?.epoch === epoch && stage.acceptMember(rank, socket));
  }

  trainingIn(epoch: number): StageTraining | undefined {
    return [...this.models.values()].find(({ stage }) => stage?.open && stage.epoch === epoch)?.training;
  }

  /** The memory of the processes that train. */
  get trainingRssBytes(): number {
    return sum([...this.models.values()].map(({ training }) => training?.rssBytes ?? 0));
  }

  /** For each running stage, its steps since this was last called. */
  takeStageReports(): StageReport[] {
    return [...this.models].flatMap(([model, { stage }]) => (stage?.open ? { model, stepMs: stage.takeStepMs() } : []));
  }

  /** The layers stay loaded, since a restarted gateway is likely to ask for the same ones. */
  close(): void {
    this.cancelSweep();
    for (const model of this.models.values()) model.close();
    this.models.clear();
  }

  private release(id: number): void {
    const model = this.models.get(id);
    // If this model has nothing loaded, the memory that the gateway wants is in layers kept from an earlier connection.
    if (!model?.holdsLayers) this.host.executor.unloadKept();
    model?.release();
  }

  private refuse(epoch: number, reason: string): void {
    this.uplink.send({ $case: "failed", value: { epoch, kind: Failure_Kind.LOAD, reason } });
  }
}
