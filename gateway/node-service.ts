// The calls of NodeService that a gateway answers.
import pLimit from "p-limit";
import { parseJsonAs, RingletError } from "../shared/errors.js";
import { quote } from "../shared/format.js";
import type { NodeServiceServer } from "../shared/generated/node_service.js";
import { sum } from "../shared/sum.js";
import { callBackHandler } from "../shared/wire/call-back.js";
import { messagesOf, toStatus, unary } from "../shared/wire/calls.js";
import type { Security } from "../shared/wire/channel.js";
import { type ExampleRow, readExample } from "../shared/wire/example.js";
import { statusSchema } from "../shared/wire/status.js";
import { reachableFrom } from "../shared/wire/topology.js";
import type { Coordinator } from "./cluster/cluster.js";
import type { RingMonitor } from "./cluster/monitor.js";
import { GATEWAY_ID, peerGraph } from "./cluster/peer-graph.js";
import type { Engine } from "./engine/engine.js";

const ROWS_AT_ONCE = 8;

export interface GatewayServiceOptions {
  readonly ring: Coordinator;
  readonly monitor: RingMonitor;
  readonly engine: Engine;
  /** Any of these, or none, is accepted as a request's `model_id`. */
  readonly modelIds: readonly string[];
  readonly vocabulary: number;
  readonly contextTokens: number;
  readonly security: Security;
}

async function meanLoss(engine: Engine, rows: readonly ExampleRow[], signal: AbortSignal): Promise<number> {
  const failed = new AbortController();
  const either = AbortSignal.any([signal, failed.signal]);
  async function totalLoss({ tokens, targets }: ExampleRow): Promise<number> {
    let loss = 0;
    for await (const event of engine.submit({ prompt: tokens, targets }, either)) {
      if (event.type === "scores") loss -= sum(event.scores.map(({ logprob }) => logprob));
    }
    return loss;
  }
  const losses = await pLimit(ROWS_AT_ONCE)
    .map(rows, totalLoss)
    .finally(() => failed.abort());
  return sum(losses) / sum(rows.map(({ tokens }) => tokens.length));
}

export function gatewayService(options: GatewayServiceOptions): NodeServiceServer {
  const { ring, monitor, engine, modelIds } = options;
  const noLayers = new RingletError("unsupported", "a gateway holds no layers; make this call to a node");
  const refuse = (): never => {
    throw noLayers;
  };
  return {
    async sendResult(call, reply) {
      try {
        for await (const { step } of messagesOf(call)) if (step) ring.receiveResult(step);
        reply(null, {});
      } catch (error) {
        reply(toStatus(error));
      }
    },
    sendExample: unary(async (request, signal) => {
      const asked = request.shard?.modelId;
      if (asked && !modelIds.includes(asked)) {
        throw new RingletError(
          "precondition",
          `the call is for ${quote(asked)}, but the ring serves ${quote(modelIds[0])}`,
        );
      }
      return { loss: await meanLoss(engine, readExample(request, options.vocabulary, options.contextTokens), signal) };
    }),
    collectTopology: unary((request) => reachableFrom(peerGraph(ring), GATEWAY_ID, request)),
    sendOpaqueStatus: unary(({ status }) => {
      monitor.record(parseJsonAs(statusSchema, status, "the status"));
      return {};
    }),
    healthCheck: unary(() => ({ isHealthy: ring.status.state === "ready", instance: "" })),
    callBack: callBackHandler(options.security),
    sendTensor: (call) => void call.emit("error", toStatus(noLayers)),
    sendPrompt: unary(refuse),
    resetShard: unary(refuse),
  };
}
