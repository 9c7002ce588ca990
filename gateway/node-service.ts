// The calls of NodeService that a gateway answers.
import pLimit from "p-limit";
import { invalid, parseJsonAs, RingletError } from "../shared/errors.js";
import { quote } from "../shared/format.js";
import type { ExampleRequest, NodeServiceServer } from "../shared/generated/node_service.js";
import { tileBytesOf } from "../shared/model/parts/tower.js";
import { sum } from "../shared/sum.js";
import type { Example } from "../shared/training/examples.js";
import { callBackHandler } from "../shared/wire/call-back.js";
import { messagesOf, toStatus, unary } from "../shared/wire/calls.js";
import type { Security } from "../shared/wire/channel.js";
import { readExample } from "../shared/wire/example.js";
import { statusSchema } from "../shared/wire/status.js";
import { reachableFrom } from "../shared/wire/topology.js";
import type { Cluster } from "./cluster/cluster.js";
import { GATEWAY_ID, peerGraph } from "./cluster/peer-graph.js";
import { encodeAll } from "./engine/encode.js";
import type { Catalog } from "./models/catalog.js";
import type { ServedModel } from "./models/served-model.js";
import type { TrainingRuns } from "./training/runs.js";

const ROWS_AT_ONCE = 8;
const DEFAULT_LEARNING_RATE = 2e-4;

export interface GatewayServiceOptions {
  readonly cluster: Cluster;
  readonly catalog: Catalog;
  readonly training: TrainingRuns;
  readonly security: Security;
}

/** A `model_id` is a name, an alias, or what the hub or the folder calls the model. None means the default model. */
function nameFor(catalog: Catalog, modelId: string | undefined): string | undefined {
  if (!modelId) return undefined;
  const cards = catalog.cards().filter(({ state }) => state !== "unloading");
  const card =
    cards.find(({ id, aliases }) => id === modelId || aliases.includes(modelId)) ??
    cards.find(({ root }) => root === modelId);
  if (card) return card.id;
  const names = cards.map(({ id }) => quote(id)).join(", ");
  throw new RingletError("precondition", `the call is for ${quote(modelId)}, but the ring serves ${names}`);
}

async function meanLoss(
  { queue, adapter }: ServedModel,
  rows: readonly Example[],
  signal: AbortSignal,
): Promise<number> {
  const failed = new AbortController();
  const either = AbortSignal.any([signal, failed.signal]);
  async function totalLoss({ tokens, targets }: Example): Promise<number> {
    let loss = 0;
    for await (const event of queue.submit(
      { prompt: tokens, adapter: adapter?.fingerprint, task: { type: "score", targets } },
      either,
    )) {
      if (event.type === "scores") loss -= sum(event.scores.map(({ logprob }) => logprob));
    }
    return loss;
  }
  const losses = await pLimit(ROWS_AT_ONCE)
    .map(rows, totalLoss)
    .finally(() => failed.abort());
  return sum(losses) / sum(rows.map(({ tokens }) => tokens.length));
}

/** A run is opened over HTTP, by a caller who may load models. */
function lossInRun(training: TrainingRuns, request: ExampleRequest, signal: AbortSignal): Promise<number> {
  const { adapter, train, learningRate = DEFAULT_LEARNING_RATE } = request;
  if (!adapter) throw invalid("training needs `adapter`, the id of a run that POST /train/start has opened");
  if (!(learningRate >= 0 && Number.isFinite(learningRate)))
    throw invalid(`learning_rate is ${learningRate}, and must be 0 or more`);
  const run = training.find(adapter);
  const { vocabulary, contextTokens } = run.base.text;
  return run.take(readExample(request, vocabulary, contextTokens), train ? learningRate : undefined, signal);
}

/** For a node's direct call that has a picture. */
export async function encodeTileFor(
  catalog: Catalog,
  model: string,
  pixels: Uint8Array,
  signal: AbortSignal,
): Promise<Float32Array> {
  const ended = new AbortController();
  try {
    const { queue, checkpoint } = catalog.use(model, ended.signal);
    const { tower } = checkpoint.spec;
    if (!tower || tower.preparation.fit.kind === "own" || pixels.length !== tileBytesOf(tower))
      throw invalid(`${quote(model)} takes no tile of ${pixels.length} bytes`);
    return (await encodeAll(queue, [{ pixels }], signal))[0];
  } finally {
    ended.abort();
  }
}

export function gatewayService({ cluster, catalog, training, security }: GatewayServiceOptions): NodeServiceServer {
  const noLayers = new RingletError("unsupported", "a gateway holds no layers; make this call to a node");
  const refuse = (): never => {
    throw noLayers;
  };
  return {
    async sendResult(call, reply) {
      try {
        for await (const { step } of messagesOf(call)) if (step) cluster.receiveResult(step);
        reply(null, {});
      } catch (error) {
        reply(toStatus(error));
      }
    },
    sendExample: unary(async (request, signal) => {
      if (request.train || request.adapter !== undefined) return { loss: await lossInRun(training, request, signal) };
      const ended = new AbortController();
      try {
        const modelName = nameFor(catalog, request.shard?.modelId) ?? catalog.firstFor("completion")?.name;
        const served = catalog.use(modelName, ended.signal);
        const { text, name, capabilities } = served;
        if (!capabilities.includes("completion")) {
          throw new RingletError("precondition", `${quote(name)} does not generate text, so it has no loss to report`);
        }
        return { loss: await meanLoss(served, readExample(request, text.vocabulary, text.contextTokens), signal) };
      } finally {
        ended.abort();
      }
    }),
    collectTopology: unary((request) => reachableFrom(peerGraph(cluster), GATEWAY_ID, request)),
    // Nodes report on their Join call, so a status that comes this way is checked and has no effect.
    sendOpaqueStatus: unary(({ status }) => {
      parseJsonAs(statusSchema, status, "the status");
      return {};
    }),
    healthCheck: unary(() => ({
      isHealthy: catalog.cards().some(({ state }) => state === "ready" || state === "swapped"),
      instance: "",
    })),
    callBack: callBackHandler(security),
    sendTensor: (call) => void call.emit("error", toStatus(noLayers)),
    exchange: (call) => void call.emit("error", toStatus(noLayers)),
    sendPrompt: unary(refuse),
    train: unary(refuse),
    resetShard: unary(refuse),
  };
}
