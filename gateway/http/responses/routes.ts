import type { FastifyInstance } from "fastify";
import { RingletError } from "../../../shared/errors.js";
import type { Catalog } from "../../models/catalog.js";
import { startTurn, type TurnRequest } from "../../text/assistant.js";
import { withPictures } from "../body.js";
import { chatModel } from "../chat-model.js";
import { describeError } from "../errors.js";
import { nowSeconds, randomId, Usage } from "../generation.js";
import { documented } from "../openapi.js";
import { dataFrame, type Framing, sendEvents } from "../sse.js";
import { validate } from "../validate.js";
import { ResponseBuilder, type ResponseEvent } from "./events.js";
import { conversationOf, PICTURE_PATHS, type ResponsesBody, responsesSchema, STATELESS, turnOf } from "./request.js";

function baseOf(body: ResponsesBody, { sampling }: TurnRequest, model: string): object {
  return {
    id: randomId("resp_"),
    object: "response",
    created_at: nowSeconds(),
    model,
    instructions: body.instructions ?? null,
    max_output_tokens: body.max_output_tokens ?? null,
    metadata: body.metadata ?? {},
    parallel_tool_calls: body.parallel_tool_calls ?? true,
    previous_response_id: null,
    reasoning: { effort: body.reasoning?.effort ?? null, summary: null },
    store: false,
    temperature: sampling.temperature,
    text: { format: body.text?.format ?? { type: "text" } },
    tool_choice: body.tool_choice ?? "auto",
    tools: body.tools?.filter((tool) => "name" in tool) ?? [],
    top_p: sampling.topP,
    truncation: "disabled",
  };
}

function framingFor(builder: ResponseBuilder): Framing<ResponseEvent> {
  let sequence_number = -1;
  const event = (value: ResponseEvent): string =>
    `event: ${value.type}\n${dataFrame({ ...value, sequence_number: ++sequence_number })}`;
  return {
    event,
    end: "",
    failure(cause) {
      const { error } = describeError(cause).body;
      const failed = builder.response("failed", {
        error: { code: error.code ?? "server_error", message: error.message },
      });
      // The SDKs raise on the first of these; Codex reads the second.
      return event({ ...error, type: "error", error }) + event({ type: "response.failed", response: failed });
    },
  };
}

export function responsesRoutes(app: FastifyInstance, catalog: Catalog): void {
  const options = withPictures(
    PICTURE_PATHS,
    documented("A response, with no stored state", { body: responsesSchema }),
  );
  app.post("/v1/responses", options, async (request, reply) => {
    const signal = request.closed;
    const body = validate(responsesSchema, request.body);
    const conversation = conversationOf(body);
    const served = chatModel(catalog, request, body.model, conversation);
    const turn = turnOf(served, body, conversation, request.allowance);
    const { promptTokens, replies } = await startTurn(served, turn, signal);
    request.usage = new Usage(promptTokens, 1);
    const builder = new ResponseBuilder(baseOf(body, turn, served.name), request.usage);
    const events = builder.events(replies[0]);
    if (body.stream) return sendEvents(reply, events, framingFor(builder));
    let response: object | undefined;
    for await (const event of events) response = event.response;
    return response;
  });
  app.all("/v1/responses/*", () => {
    throw new RingletError("unsupported", `A response cannot be looked up: ${STATELESS}.`, {
      code: "unsupported_route",
    });
  });
}
