import { invalid, messageOf } from "../../shared/errors.js";
import type { Step, StepResult, Tensor } from "../../shared/generated/node_service.js";
import type { Link, StepFrame } from "../../shared/wire/link.js";
import { checkStep, type StepBounds, tokensIn } from "../../shared/wire/step.js";
import { floatTensor, readFloats } from "../../shared/wire/tensor.js";
import type { Host } from "../host.js";
import type { StepOutput } from "./shard.js";

/** To the next node or, from the last, to the gateway. */
export type Outlet = { readonly steps: Link<StepFrame> } | { readonly results: Link<StepResult> };

export interface StageSettings {
  readonly epoch: number;
  readonly bounds: StepBounds;
  readonly first: boolean;
  readonly hiddenSize: number;
  readonly out: Outlet;
  /** The epoch cannot go on. */
  readonly onFailure: (reason: string) => void;
}

/** A node's place in one epoch of the ring: it runs that epoch's steps in order and passes them on. */
export class Stage {
  private nextNumber = 0;
  private open = true;

  constructor(
    private readonly host: Pick<Host, "executor" | "meter">,
    private readonly settings: StageSettings,
  ) {}

  /** Throws for a malformed frame, which changes nothing. A step of another epoch is dropped. */
  async receive(step: Step, tensor: Tensor | undefined): Promise<void> {
    const { epoch, bounds, first, hiddenSize } = this.settings;
    if (!this.open || step.epoch !== epoch) return;
    checkStep(step, bounds);
    if (first && tensor?.tensorData.length) throw invalid("the first node takes a step's tokens, not hidden states");
    const shape = [tokensIn(step), hiddenSize];
    const hidden = first ? undefined : readFloats(tensor, "the step's hidden states", shape);
    try {
      if (step.number !== this.nextNumber) throw new Error(`step ${step.number} came in place of ${this.nextNumber}`);
      this.nextNumber++;
      const { executor, meter } = this.host;
      this.passOn(step, shape, await meter.time(() => executor.runStep(step.sequences, hidden)));
    } catch (error) {
      this.fail(messageOf(error));
    }
  }

  /** Ends the epoch, unless it has already ended. */
  fail(reason: string): void {
    if (!this.open) return;
    this.close();
    this.settings.onFailure(reason);
  }

  close(): void {
    const { out } = this.settings;
    this.open = false;
    ("steps" in out ? out.steps : out.results).close();
  }

  private passOn(step: Step, shape: number[], output: StepOutput): void {
    const { out } = this.settings;
    if ("results" in out && "results" in output) {
      out.results.send({ epoch: step.epoch, number: step.number, sequences: output.results });
    } else if ("steps" in out && "hidden" in output) {
      const sequences = step.sequences.map((sequence, index) => ({ ...sequence, failure: output.failures[index] }));
      out.steps.send({ step: { ...step, sequences }, tensor: floatTensor(output.hidden, shape) });
    } else throw new Error("the loaded layers are not this epoch's");
  }
}
