// GET /openapi.json. Each route describes itself, with the schemas that validate its requests. They are not given to
// Fastify as its `schema`, because `validate` runs them and words the errors as OpenAI does.
import type { FastifyInstance, RouteShorthandOptions } from "fastify";
import { z } from "zod";
import { VERSION } from "../../shared/version.js";
import { errorShapeAt } from "./error-shapes.js";

interface Operation {
  readonly summary: string;
  readonly body?: z.ZodObject;
  readonly query?: z.ZodObject;
  /** Default: 200. */
  readonly status?: number;
  /** The reply's content type. Default: JSON. */
  readonly mediaType?: string;
  /** The content type of a streamed reply. Default: server-sent events. */
  readonly streamType?: string;
}

declare module "fastify" {
  interface FastifyContextConfig {
    /** Absent: the route is left out of the OpenAPI document. */
    operation?: Operation;
  }
}

/** The options that put a route into the document. */
export function documented(summary: string, rest: Omit<Operation, "summary"> = {}): RouteShorthandOptions {
  return { config: { operation: { summary, ...rest } } };
}

function jsonContent(schema: z.ZodType): object {
  return { "application/json": { schema: z.toJSONSchema(schema, { io: "input", unrepresentable: "any" }) } };
}

function describe(
  path: string,
  { summary, body, query, status = 200, mediaType = "application/json", streamType = "text/event-stream" }: Operation,
): object {
  const schema = { type: "string" };
  const parameters = [
    ...(path.endsWith("{id}") ? [{ name: "id", in: "path", required: true, schema }] : []),
    ...Object.keys(query?.shape ?? {}).map((name) => ({ name, in: "query", schema })),
  ];
  const stream = body && "stream" in body.shape && { [streamType]: {} };
  return {
    summary,
    ...(parameters.length > 0 && { parameters }),
    ...(body && { requestBody: { required: true, content: jsonContent(body) } }),
    responses: {
      [status]: { description: summary, content: { [mediaType]: {}, ...stream } },
      default: { description: "An error", content: jsonContent(errorShapeAt(path).schema) },
    },
  };
}

/** Lists the routes that are added after this call. */
export function openApiRoutes(app: FastifyInstance): void {
  const paths: Record<string, Record<string, object>> = {};
  app.addHook("onRoute", ({ method, url, config }) => {
    // Fastify adds a HEAD route for each GET.
    if (!config?.operation || method === "HEAD") return;
    // An id may hold slashes, so its route ends in a wildcard.
    const path = url.replace(/\*$/, "{id}");
    paths[path] = { ...paths[path], [String(method).toLowerCase()]: describe(path, config.operation) };
  });
  app.get("/openapi.json", () => ({
    openapi: "3.1.0",
    info: { title: "Ringlet", version: VERSION },
    components: {
      securitySchemes: {
        key: { type: "http", scheme: "bearer" },
        header: { type: "apiKey", in: "header", name: "x-api-key" },
      },
    },
    security: [{ key: [] }, { header: [] }, {}],
    paths,
  }));
}
