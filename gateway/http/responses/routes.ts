import type { FastifyInstance, FastifyReply } from "fastify";
import { RingletError } from "../../../shared/errors.js";
import { AsyncQueue } from "../../engine/async-queue.js";
import type { Catalog } from "../../models/catalog.js";
import { startTurn, type TurnRequest } from "../../text/assistant.js";
import { ContextOverflow } from "../../text/context-overflow.js";
import type { TurnEvent } from "../../text/turn-parser.js";
import { withPictures } from "../body.js";
import { chatModel } from "../chat-model.js";
import { OPENAI_ERRORS } from "../error-shapes.js";
import { failureOf } from "../errors.js";
import { nowSeconds, randomId, Usage } from "../generation.js";
import { documented } from "../openapi.js";
import { type Framing, namedFrame, sendEvents } from "../sse.js";
import { validate } from "../validate.js";
import { ResponseBuilder, type ResponseEvent } from "./events.js";
import { inputOf, PICTURE_PATHS, STATELESS } from "./input.js";
import { type ResponsesBody, responsesSchema, turnOf } from "./request.js";

/** The most types of ignored tools that a header or the log names. */
const MAX_NAMED_TYPES = 16;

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
    tools: body.tools?.filter(({ type }) => type !== "hosted") ?? [],
    top_p: sampling.topP,
    truncation: "disabled",
  };
}

function framingFor(builder: ResponseBuilder): Framing<ResponseEvent> {
  let sequence_number = -1;
  const event = (value: ResponseEvent): string => namedFrame({ ...value, sequence_number: ++sequence_number });
  return {
    event,
    // Codex gives up after five minutes with no event, and does not count comments.
    keepAlive: () => event({ type: "keepalive" }),
    end: "",
    failure(cause) {
      const { error } = OPENAI_ERRORS.bodyOf(failureOf(cause));
      const failed = builder.response("failed", {
        error: { code: error.code ?? "server_error", message: error.message },
      });
      // The SDKs raise on the first of these; Codex reads the second.
      return event({ ...error, type: "error", error }) + event({ type: "response.failed", response: failed });
    },
  };
}

/** Tells the client in a header, and the operator once for each type. */
function reportIgnored(reply: FastifyReply, types: ReadonlySet<string>, logged: Set<string>): void {
  const names = [...types].slice(0, MAX_NAMED_TYPES).map((type) => type.slice(0, 64).replace(/\W/g, "_"));
  if (names.length > 0) reply.header("x-ringlet-ignored-tools", names.join(", "));
  for (const name of names.filter((each) => !logged.has(each) && logged.size < MAX_NAMED_TYPES)) {
    logged.add(name);
    reply.log.warn(
      `a client offers a tool of type ${name}, which this server cannot run, so the model is not told of it`,
    );
  }
}

export function responsesRoutes(app: FastifyInstance, catalog: Catalog): void {
  const loggedTypes = new Set<string>();
  const options = withPictures(
    PICTURE_PATHS,
    documented("A response, with no stored state", { body: responsesSchema }),
  );
  app.post("/v1/responses", options, async (request, reply) => {
    const signal = request.closed;
    const body = validate(responsesSchema, request.body);
    const { served, conversation: input } = chatModel(catalog, request, body.model, inputOf(body));
    reportIgnored(reply, input.toolbox.ignored, loggedTypes);
    const turn = turnOf(served, body, input, request.allowance);
    const { promptTokens, replies } = await startTurn(served, turn, signal).catch((error) => {
      // Codex compacts its conversation only if it hears this in a stream.
      const isCodex = String(request.headers.originator).startsWith("codex");
      if (!(error instanceof ContextOverflow && body.stream && isCodex)) throw error;
      const failed = new AsyncQueue<TurnEvent>();
      failed.end(error);
      return { promptTokens: error.promptTokens, replies: [failed] };
    });
    request.usage = new Usage(promptTokens, 1);
    const builder = new ResponseBuilder(baseOf(body, turn, served.name), request.usage, input.toolbox);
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
