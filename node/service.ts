import { parseJsonAs, RingletError } from "../shared/errors.js";
import type {
  CollectTopologyRequest,
  ExampleRequest,
  ExchangeFrame,
  Loss,
  NodeServiceServer,
  Step,
  Tensor,
  Topology,
} from "../shared/generated/node_service.js";
import { drained } from "../shared/streams.js";
import { callBackHandler } from "../shared/wire/call-back.js";
import { messagesOf, toStatus, unary } from "../shared/wire/calls.js";
import type { Security } from "../shared/wire/channel.js";
import type { Handover } from "../shared/wire/handover.js";
import { statusSchema } from "../shared/wire/status.js";
import { EMPTY_TENSOR } from "../shared/wire/tensor.js";
import type { DirectCalls } from "./direct/direct-calls.js";
import type { Watchdog } from "./stage/watchdog.js";
import type { StageTraining } from "./training/stage-training.js";

/** The calls that involve the rest of a ring. A node that stands alone answers them by itself. */
export interface RingCalls {
  receiveStep(step: Step, tensor: Tensor | undefined): Promise<void>;
  /** Returns whether a stage took the connection. */
  takeHandover?(handover: Handover): boolean;
  trainingIn?(epoch: number): StageTraining | undefined;
  score(request: ExampleRequest, signal: AbortSignal): Promise<Loss>;
  collectTopology(request: CollectTopologyRequest): Promise<Topology>;
}

export interface NodeServiceParts {
  readonly ring: RingCalls;
  readonly direct: DirectCalls;
  readonly watchdog: Watchdog;
  readonly instance: string;
  readonly security: Security;
}

export function nodeService({ ring, direct, watchdog, instance, security }: NodeServiceParts): NodeServiceServer {
  function trainingIn(epoch: number): StageTraining {
    const training = ring.trainingIn?.(epoch);
    if (!training) throw new RingletError("unavailable", "this node is not running that epoch");
    return training;
  }
  return {
    async sendTensor(call) {
      try {
        for await (const request of messagesOf(call)) {
          if (request.step) await ring.receiveStep(request.step, request.tensor);
          const reply = request.step ? EMPTY_TENSOR : await direct.sendTensor(request);
          if (!call.write(reply)) await drained(call);
        }
        call.end();
      } catch (error) {
        call.emit("error", toStatus(error));
      }
    },
    exchange(call) {
      call.on("data", (frame: ExchangeFrame) => {
        if (!call.write(frame)) call.pause().once("drain", () => call.resume());
      });
      call.on("end", () => call.end());
    },
    sendPrompt: unary((request) => direct.sendPrompt(request)),
    resetShard: unary(({ shard }) => direct.reset(shard).then(() => ({}))),
    sendExample: unary((request, signal) => {
      const { microBatch } = request;
      return microBatch
        ? trainingIn(microBatch.epoch).example(request, microBatch, signal)
        : ring.score(request, signal);
    }),
    train: unary((request, signal) => trainingIn(request.epoch).obey(request, signal)),
    collectTopology: unary((request) => ring.collectTopology(request)),
    sendOpaqueStatus: unary(({ status }) => {
      parseJsonAs(statusSchema, status, "the status");
      return {};
    }),
    healthCheck: unary(() => ({ isHealthy: watchdog.healthy, instance })),
    callBack: callBackHandler(security),
    sendResult(_call, reply) {
      reply(toStatus(new RingletError("unsupported", "SendResult is served by the gateway, not by a node")));
    },
  };
}
