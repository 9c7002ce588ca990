// A node's part in the training runs of one epoch. Each call does its own share, and then makes the same call of the next node.
import { invalid, messageOf, RingletError } from "../../shared/errors.js";
import { bytesOf, decodeFloats } from "../../shared/floats.js";
import type {
  ExampleRequest,
  Loss,
  MicroBatch,
  NodeServiceClient,
  OpenRun,
  TrainRequest,
  TrainResponse,
} from "../../shared/generated/node_service.js";
import { sum } from "../../shared/sum.js";
import { checkExample, longestExample } from "../../shared/training/examples.js";
import { MAX_RANK, MAX_RUNS, whyUntrainable } from "../../shared/training/parameters.js";
import { ask } from "../../shared/wire/calls.js";
import { floatTensor, readFloats, readInts } from "../../shared/wire/tensor.js";
import type { RunnerSettings } from "../backends/backend.js";
import type { Executor } from "../stage/executor.js";
import { type Outcome, Trainer } from "./trainer.js";

const NOTHING: TrainResponse = { data: Buffer.alloc(0), gradientSquares: [] };

export class StageTraining {
  private readonly trainers = new Map<string, Trainer>();
  private closed = false;

  /** `next` is absent on the last node. `label` names this one in errors. */
  constructor(
    private readonly settings: RunnerSettings,
    private readonly executor: Executor,
    private readonly label: string,
    private readonly next: NodeServiceClient | undefined,
  ) {}

  get rssBytes(): number {
    return sum([...this.trainers.values()].map(({ rssBytes }) => rssBytes));
  }

  async example(request: ExampleRequest, { run, number, weight }: MicroBatch, signal: AbortSignal): Promise<Loss> {
    const { next } = this;
    const { cache, layers, contextTokens } = this.settings;
    const { spec } = cache.model;
    const lengths = readInts(request.length, "length", ["examples"]);
    if (lengths.some((length) => length < 1 || length > contextTokens))
      throw invalid(`each length must be from 1 to ${contextTokens}`);
    const tokens = sum(lengths);
    const shape = [1, tokens, spec.hidden];
    const targets = readInts(request.target, "target", [1, tokens]);
    const input =
      layers.start === 0
        ? readInts(request.example, "example", [1, tokens])
        : readFloats(request.example, "example", shape);
    const ids = Array.isArray(input) ? input : targets.map(() => 0);
    checkExample({ tokens: ids, targets }, spec.vocabulary, longestExample(spec, Infinity));

    const rest =
      next &&
      (async (hidden: Float32Array): Promise<Outcome> => {
        const onward = { ...request, example: floatTensor(hidden, shape) };
        const { loss, grads } = await ask<Loss>((done) => next.sendExample(onward, done), signal);
        return { loss, gradient: request.train ? readFloats(grads, "the next node's gradient", shape) : undefined };
      });
    const packed = { input, lengths, targets, number, weight, learns: request.train };
    const { loss, gradient } = await this.trainerOf(run).pass(packed, rest);
    return { loss, grads: gradient && floatTensor(gradient, shape) };
  }

  async obey(request: TrainRequest, signal: AbortSignal): Promise<TrainResponse> {
    const { next } = this;
    const { order } = request;
    const { start, end } = this.settings.layers;
    const onward = async (): Promise<TrainResponse> =>
      next ? ask((done) => next.train(request, done), signal) : NOTHING;
    if (order?.$case === "read" || order?.$case === "write") {
      const { layer } = order.value;
      return start <= layer && layer < end ? this.carryOut(request) : onward();
    }
    const [own, later] = await Promise.all([this.carryOut(request), onward()]);
    return { ...NOTHING, gradientSquares: [...own.gradientSquares, ...later.gradientSquares] };
  }

  close(): void {
    this.closed = true;
    for (const run of this.trainers.keys()) this.end(run);
  }

  private async carryOut({ run, order }: TrainRequest): Promise<TrainResponse> {
    switch (order?.$case) {
      case "open":
        await this.open(run, order.value);
        return NOTHING;
      case "write": {
        const { layer, start, data } = order.value;
        await this.trainerOf(run).call("write", layer, start, decodeFloats(data, "F32"));
        return NOTHING;
      }
      case "read": {
        const { layer, start, end } = order.value;
        return { ...NOTHING, data: bytesOf(await this.trainerOf(run).call("read", layer, start, end)) };
      }
      case "measure":
        return { ...NOTHING, gradientSquares: await this.trainerOf(run).call("gradientSquares") };
      case "update":
        await this.trainerOf(run).call("update", order.value);
        return NOTHING;
      case "close":
        this.end(run);
        return NOTHING;
      default:
        throw invalid("the call has no order");
    }
  }

  private async open(run: string, settings: OpenRun): Promise<void> {
    try {
      const obstacle = whyUntrainable(this.settings.cache.model.spec);
      if (obstacle) throw invalid(obstacle);
      if (settings.rank < 1 || settings.rank > MAX_RANK) throw invalid(`the rank must be from 1 to ${MAX_RANK}`);
      this.end(run);
      if (this.closed) throw new RingletError("unavailable", "the epoch has ended");
      if (this.trainers.size >= MAX_RUNS) throw new RingletError("exhausted", `it has ${MAX_RUNS} runs already`);
      const trainer = new Trainer(this.settings, settings, this.executor);
      this.trainers.set(run, trainer);
      await trainer.load();
    } catch (error) {
      throw new RingletError(
        error instanceof RingletError ? error.kind : "failed",
        `${this.label} cannot train: ${messageOf(error)}`,
      );
    }
  }

  private end(run: string): void {
    this.trainers.get(run)?.close();
    this.trainers.delete(run);
  }

  private trainerOf(run: string): Trainer {
    const trainer = this.trainers.get(run);
    if (!trainer) throw new RingletError("unavailable", `${this.label} has no such run`);
    return trainer;
  }
}
