// The OpenAPI document. Request bodies come from the schemas that validate them.
import { z } from "zod";
import { VERSION } from "../../shared/version.js";
import { chatSchema } from "./chat-request.js";
import { completionSchema } from "./completions.js";
import { responsesSchema } from "./responses/request.js";
import { detokenizeSchema, tokenizeSchema } from "./tokenizer.js";

const errorSchema = z.object({
  error: z.object({ message: z.string(), type: z.string(), param: z.string().nullable(), code: z.string().nullable() }),
});

function json(schema: z.ZodType): object {
  return { "application/json": { schema: z.toJSONSchema(schema, { io: "input", unrepresentable: "any" }) } };
}

function operation(summary: string, body?: z.ZodObject): object {
  const stream = body && "stream" in body.shape && { "text/event-stream": {} };
  return {
    summary,
    ...(body && { requestBody: { required: true, content: json(body) } }),
    responses: {
      200: { description: summary, content: { "application/json": {}, ...stream } },
      default: { description: "An error", content: json(errorSchema) },
    },
  };
}

export function openApiDocument(): object {
  return {
    openapi: "3.1.0",
    info: { title: "Ringlet", version: VERSION },
    components: { securitySchemes: { key: { type: "http", scheme: "bearer" } } },
    security: [{ key: [] }, {}],
    paths: {
      "/v1/chat/completions": { post: operation("A chat completion", chatSchema) },
      "/v1/completions": { post: operation("A text completion", completionSchema) },
      "/v1/responses": { post: operation("A response, with no stored state", responsesSchema) },
      "/v1/models": { get: operation("The served model, as a list") },
      "/v1/models/{id}": {
        get: operation("The served model"),
        parameters: [{ name: "id", in: "path", required: true, schema: { type: "string" } }],
      },
      "/v1/topology": { get: operation("The ring's nodes, layers and load") },
      "/tokenize": { post: operation("A text's token ids", tokenizeSchema) },
      "/detokenize": { post: operation("The text of token ids", detokenizeSchema) },
      "/tokenizer_info": { get: operation("Special tokens and the chat template") },
      "/metrics": { get: operation("Prometheus metrics, as text") },
      "/stop": {
        post: { summary: "Drain, and end the gateway and its nodes", responses: { 202: { description: "Stopping" } } },
      },
      "/health": { get: operation("200 only while the ring can serve") },
    },
  };
}
