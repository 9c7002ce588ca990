// One run's trainers on the nodes of one epoch. Every call goes to the first node, which passes it on.
import { setMaxListeners } from "node:events";
import pLimit from "p-limit";
import { RingletError } from "../../shared/errors.js";
import { bytesOf } from "../../shared/floats.js";
import type {
  Loss,
  NodeServiceClient,
  OpenRun,
  TrainRequest,
  TrainResponse,
} from "../../shared/generated/node_service.js";
import { sum } from "../../shared/sum.js";
import { type Example, learnedIn } from "../../shared/training/examples.js";
import { ask, within } from "../../shared/wire/calls.js";
import { intTensor } from "../../shared/wire/tensor.js";
import type { Plan } from "../ring/plan.js";
import type { Ring } from "../ring/ring.js";
import { microBatchesOf } from "./micro-batches.js";
import type { RunState } from "./run-state.js";

const MAX_GRADIENT_NORM = 1;
const PIECE_FLOATS = 2 ** 20;
const CLOSE_TIMEOUT_MS = 5000;

export const NOT_FINITE = "loss_not_finite";

export function notFinite(what: string): RingletError {
  return new RingletError("failed", `the ${what} is not finite; lower the learning rate`, { code: NOT_FINITE });
}

export class RingTrainers {
  private readonly client: NodeServiceClient;
  private readonly ended = new AbortController();
  private readonly onDown = (): void => this.close();

  /** `plan` is the ring's current one. */
  constructor(
    private readonly ring: Ring,
    readonly plan: Plan,
    private readonly run: string,
  ) {
    const client = plan.stages[0].node.dial?.();
    if (!client) throw new RingletError("unsupported", "only nodes that have a port can train");
    this.client = client;
    setMaxListeners(0, this.ended.signal);
    ring.on("down", this.onDown);
  }

  get isOpen(): boolean {
    return !this.ended.signal.aborted;
  }

  async open(settings: OpenRun, state: RunState): Promise<void> {
    await this.order({ $case: "open", value: settings });
    await this.eachPiece(state, (layer, start, piece) =>
      this.order({ $case: "write", value: { layer, start, data: bytesOf(piece) } }),
    );
  }

  readInto(state: RunState): Promise<void> {
    return this.eachPiece(state, async (layer, start, piece) => {
      const { data } = await this.order({ $case: "read", value: { layer, start, end: start + piece.length } });
      if (data.length !== piece.byteLength)
        throw new Error(`a node sent ${data.length} bytes of its state, not ${piece.byteLength}`);
      bytesOf(piece).set(data);
    });
  }

  /** The mean loss of the tokens that are learned. With `train`, its gradients are left on the nodes. */
  async loss(examples: readonly Example[], train: boolean): Promise<number> {
    const { plan, run } = this;
    const weight = 1 / sum(examples.map(learnedIn));
    // One micro-batch in flight for each node keeps them all at work, and one more covers the time on the links.
    const losses = await pLimit(plan.stages.length + 1).map(microBatchesOf(examples), async (pack, number) => {
      const [tokens, targets] = [pack.flatMap((each) => each.tokens), pack.flatMap((each) => each.targets)];
      const request = {
        shard: undefined,
        example: intTensor(tokens, [1, tokens.length]),
        target: intTensor(targets, [1, tokens.length]),
        length: intTensor(
          pack.map((each) => each.tokens.length),
          [pack.length],
        ),
        train,
        microBatch: { epoch: plan.epoch, run, number, weight },
      };
      return (await this.call<Loss>((done) => this.client.sendExample(request, done))).loss;
    });
    if (!Number.isFinite(sum(losses))) throw notFinite("loss");
    return sum(losses);
  }

  /** One optimiser step. Returns the loss before it. */
  async learn(examples: readonly Example[], step: number, learningRate: number): Promise<number> {
    const loss = await this.loss(examples, true);
    const norm = Math.sqrt(sum((await this.order({ $case: "measure", value: {} })).gradientSquares));
    if (!Number.isFinite(norm)) throw notFinite("gradient");
    const gradientScale = Math.min(1, MAX_GRADIENT_NORM / (norm + 1e-6));
    await this.order({ $case: "update", value: { step, learningRate, gradientScale } });
    return loss;
  }

  /** Fails the calls in progress, and frees the nodes' memory. */
  close(): void {
    if (!this.isOpen) return;
    const { client, plan, run } = this;
    this.ended.abort(new RingletError("unavailable", "the ring's epoch ended"));
    this.ring.off("down", this.onDown);
    client.train({ epoch: plan.epoch, run, order: { $case: "close", value: {} } }, ...within(CLOSE_TIMEOUT_MS), () =>
      client.close(),
    );
  }

  private async eachPiece(
    state: RunState,
    move: (layer: number, start: number, piece: Float32Array) => Promise<unknown>,
  ): Promise<void> {
    for (const [layer, values] of state.layers.entries()) {
      for (let start = 0; start < values.length; start += PIECE_FLOATS)
        await move(layer, start, values.subarray(start, start + PIECE_FLOATS));
    }
  }

  private order(order: TrainRequest["order"]): Promise<TrainResponse> {
    return this.call((done) => this.client.train({ epoch: this.plan.epoch, run: this.run, order }, done));
  }

  private async call<Response>(start: Parameters<typeof ask<Response>>[0]): Promise<Response> {
    this.ended.signal.throwIfAborted();
    return ask(start, this.ended.signal);
  }
}
