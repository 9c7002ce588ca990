import type { Socket } from "node:net";
import { DEVICES } from "../../shared/devices.js";
import { invalid, messageOf, RingletError } from "../../shared/errors.js";
import type { NodeServiceClient, Step, StepResult, Tensor } from "../../shared/generated/node_service.js";
import { streamWidthOf } from "../../shared/model/spec.js";
import { tailOf, tailPagesFor } from "../../shared/model/tail.js";
import type { Link, StepFrame } from "../../shared/wire/link.js";
import { checkMedia, checkPasses, passStatesShape, withoutInputs } from "../../shared/wire/pass.js";
import { MAX_REPORTED_STEPS } from "../../shared/wire/status.js";
import { checkStep, type StepBounds, tokensIn } from "../../shared/wire/step.js";
import { floatTensor, readFloats } from "../../shared/wire/tensor.js";
import type { GroupSetup } from "./group-member.js";
import type { LoadedLayers } from "./loaded-layers.js";
import type { StepOutput } from "./step-output.js";

/** To the next node or, from the last, to the gateway. */
export type Outlet =
  { readonly steps: Link<StepFrame>; readonly next?: NodeServiceClient } | { readonly results: Link<StepResult> };

export interface StageOptions {
  /** The ring's pages are 1 to this. */
  readonly pages: number;
  /** Absent on the members of a group that follow its first. They take no steps of their own. */
  readonly out?: Outlet;
  readonly group?: {
    readonly setup: GroupSetup;
    /** Stops watching the links to the other members. */
    close(): void;
    /** The epoch cannot go on, through no fault of this node's. */
    onBroken(reason: string): void;
  };
  /** It is closed with the stage. */
  readonly training?: { close(): void };
  /** The epoch cannot go on. */
  readonly onFailure: (reason: string) => void;
}

/** A node's place in one epoch of one ring: it runs that epoch's steps in order and passes them on. */
export class Stage {
  open = true;
  private readonly bounds: StepBounds;
  private readonly stepMs: number[] = [];
  private nextNumber = 0;

  constructor(
    readonly epoch: number,
    private readonly loaded: LoadedLayers,
    private readonly options: StageOptions,
  ) {
    const { cache, device, pageTokens, contextTokens, adapters } = loaded.settings;
    const { stepLimits } = DEVICES[device.kind];
    const { spec } = cache.model;
    const { pages, group } = options;
    const tail = tailOf(spec, contextTokens);
    const tailPages = tailPagesFor(tail, pages, pageTokens);
    this.bounds = {
      pages,
      pageTokens,
      tail,
      tailPages,
      contextTokens,
      vocabulary: spec.vocabulary,
      stepLimits,
      adapters: adapters?.map(({ fingerprint }) => fingerprint),
    };
    if (group) this.join(group.setup);
  }

  /** Throws for a malformed frame, which changes nothing. Once the epoch has ended, steps are dropped. */
  async receive(step: Step, tensor: Tensor | undefined): Promise<void> {
    if (!this.open) return;
    const { out } = this.options;
    if (!out) throw invalid("only the first member of a group takes steps");
    const { layers, cache } = this.loaded.settings;
    const first = layers.start === 0;
    const { spec } = cache.model;
    const hasPasses = spec.encoder !== undefined || step.sequences.some(({ pass }) => pass);
    if (hasPasses) checkPasses(step.sequences, spec, this.bounds, first);
    else {
      checkStep(step, this.bounds);
      for (const sequence of step.sequences) checkMedia(sequence, spec, first);
    }
    if (first && tensor?.tensorData.length) throw invalid("the first node takes a step's tokens, not hidden states");
    const shape = hasPasses ? passStatesShape(step.sequences, spec) : [tokensIn(step), streamWidthOf(spec)];
    const hidden = first ? undefined : readFloats(tensor, "the step's hidden states", shape);
    try {
      if (step.number !== this.nextNumber) throw new Error(`step ${step.number} came in place of ${this.nextNumber}`);
      this.nextNumber++;
      const { value, ms } = await this.loaded.runStep(step.sequences, hidden);
      this.passOn(out, step, shape, value);
      this.noteStep(ms);
    } catch (error) {
      this.onError(error);
    }
  }

  /** Gives the worker a connection from an earlier member of its group. Returns false if there is no such member. */
  acceptMember(rank: number, socket: Socket): boolean {
    const isEarlier = Number.isInteger(rank) && rank >= 0 && rank < (this.options.group?.setup.rank ?? 0);
    if (this.open && isEarlier) this.loaded.worker.acceptMember(rank, socket);
    return this.open && isEarlier;
  }

  /** How long each step has taken on the device since this was last called. */
  takeStepMs(): number[] {
    return this.stepMs.splice(0);
  }

  /** Ends the epoch, unless it has already ended. */
  fail(reason: string): void {
    if (!this.open) return;
    this.close();
    this.options.onFailure(reason);
  }

  close(): void {
    const { out, group, training } = this.options;
    if (group && this.open) this.loaded.worker.leaveGroup();
    this.open = false;
    training?.close();
    group?.close();
    if (out) ("steps" in out ? out.steps : out.results).close();
  }

  private join(setup: GroupSetup): void {
    const { loaded } = this;
    loaded.worker.joinGroup(setup, (ms) => {
      loaded.noteRunOutOfTurn(ms);
      this.noteStep(ms);
    });
    if (setup.rank > 0) loaded.worker.follow().catch((error) => this.onError(error));
  }

  private onError(error: unknown): void {
    const { group } = this.options;
    if (group && this.open && error instanceof RingletError && error.kind === "unavailable") {
      this.close();
      group.onBroken(error.message);
    } else this.fail(messageOf(error));
  }

  private noteStep(ms: number): void {
    if (this.stepMs.length < MAX_REPORTED_STEPS) this.stepMs.push(Math.round(100 * ms) / 100);
  }

  private passOn(out: Outlet, step: Step, shape: number[], output: StepOutput): void {
    if ("results" in out && "results" in output) {
      out.results.send({ epoch: step.epoch, number: step.number, sequences: output.results });
    } else if ("steps" in out && "hidden" in output) {
      const sequences = step.sequences.map((sequence, index) => ({
        ...withoutInputs(sequence),
        failure: output.failures[index],
      }));
      out.steps.send({ step: { ...step, sequences }, tensor: floatTensor(output.hidden, shape) });
    } else throw new Error("the loaded layers are not this epoch's");
  }
}
