// `ringlet node` with several devices: a process for each, so that a device which is lost or hangs stops no other.
import { RingletError } from "../shared/errors.js";
import { type Ending, type LocalNodeEvents, type LocalNodeOptions, LocalNodes } from "./nodes.js";

export interface NodeGroupOptions extends Pick<LocalNodeEvents, "onLog"> {
  /** Whether the user named the devices. If not, only the first must start. */
  readonly named: boolean;
}

export class NodeGroup {
  /** Ends once every member has left the ring, or rejects when one that must start does not. */
  readonly finished: Promise<void>;
  private readonly nodes: LocalNodes;
  private refusal: RingletError | undefined;

  constructor(
    private readonly members: readonly LocalNodeOptions[],
    private readonly options: NodeGroupOptions,
  ) {
    const { onLog } = options;
    this.nodes = new LocalNodes(members, {
      onLog,
      onNarration: (name, message) => onLog(name, message, false),
      onExit: (name, reason, ending) => this.onExit(name, reason, ending),
    });
    this.finished = this.nodes.ended.then(() => this.refusal && Promise.reject(this.refusal));
  }

  /** Each member goes on serving until the gateway has moved its layers elsewhere, or the time is up. */
  leave(timeoutMs: number): Promise<void> {
    this.nodes.leave(timeoutMs);
    return this.finished;
  }

  private onExit(name: string, reason: string, ending: Ending): boolean {
    const { named, onLog } = this.options;
    if (ending === "died") onLog(name, `ended (${reason}); starting it again`, true);
    if (ending !== "refused") return ending === "died";
    if (named || name === this.members[0].name) {
      this.refusal = new RingletError("failed", `${name} could not start: ${reason}`);
      void this.nodes.close();
    } else onLog(name, `could not start, so its device is not lent: ${reason}`, true);
    return false;
  }
}
