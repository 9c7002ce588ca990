import { parseJsonAs, RingletError } from "../shared/errors.js";
import type {
  CollectTopologyRequest,
  ExampleRequest,
  Loss,
  NodeServiceServer,
  Step,
  Tensor,
  Topology,
} from "../shared/generated/node_service.js";
import { drained } from "../shared/streams.js";
import { callBackHandler } from "../shared/wire/call-back.js";
import { messagesOf, toStatus, unary } from "../shared/wire/calls.js";
import { checkNotTraining } from "../shared/wire/example.js";
import { statusSchema } from "../shared/wire/status.js";
import { EMPTY_TENSOR } from "../shared/wire/tensor.js";
import type { Host } from "./host.js";

/** What a node does with the calls that involve more than itself. */
export interface Role {
  receiveStep(step: Step, tensor: Tensor | undefined): Promise<void>;
  score(request: ExampleRequest, signal: AbortSignal): Promise<Loss>;
  collectTopology(request: CollectTopologyRequest): Promise<Topology>;
}

export function nodeService({ hello, executor, direct, options }: Host, role: Role): NodeServiceServer {
  return {
    async sendTensor(call) {
      try {
        for await (const request of messagesOf(call)) {
          if (request.step) await role.receiveStep(request.step, request.tensor);
          const reply = request.step ? EMPTY_TENSOR : await direct.sendTensor(request);
          if (!call.write(reply)) await drained(call);
        }
        call.end();
      } catch (error) {
        call.emit("error", toStatus(error));
      }
    },
    sendPrompt: unary((request) => direct.sendPrompt(request)),
    resetShard: unary(({ shard }) => direct.reset(shard).then(() => ({}))),
    sendExample: unary((request, signal) => {
      checkNotTraining(request);
      return role.score(request, signal);
    }),
    collectTopology: unary((request) => role.collectTopology(request)),
    sendOpaqueStatus: unary(({ status }) => {
      parseJsonAs(statusSchema, status, "the status");
      return {};
    }),
    healthCheck: unary(() => ({ isHealthy: executor.healthy, instance: hello.instance })),
    callBack: callBackHandler(options.security),
    sendResult(_call, reply) {
      reply(toStatus(new RingletError("unsupported", "SendResult is served by the gateway, not by a node")));
    },
  };
}
