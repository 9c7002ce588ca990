import type { FastifyRequest } from "fastify";
import { RingletError } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";

const REFUSED_ROUTES: ReadonlyArray<readonly [RegExp, string]> = [
  [/^\/(images|audio)\//, "Images and audio are not supported."],
  [/^\/fine_tuning\//, "Training through OpenAI's API is not supported. Run `ringlet train`."],
  [/^\/messages\/batches/, "Batches are not supported."],
  [
    /^\/api\/(pull|push|create|copy|delete|blobs)\b/,
    "Managing models through Ollama's API is not supported. Run `ringlet load` or `ringlet unload`.",
  ],
];

/** The usual mistake is a base URL with one `/v1` too few or too many, so the error names the route that was meant. */
export function unknownRoute({ method, url, server }: FastifyRequest): RingletError {
  const [path] = url.split("?");
  const bare = path.replace(/^(\/+v1)+/, "").replace(/(?<=.)\/$/, "");
  const refusal = REFUSED_ROUTES.find(([pattern]) => pattern.test(bare))?.[1];
  if (refusal) return new RingletError("unsupported", refusal, { code: "unsupported_route" });

  const candidates = [`/v1${bare}`, bare].flatMap((url) =>
    (["GET", "POST"] as const).map((method) => ({ method, url })),
  );
  const meant = candidates.find((route) => server.hasRoute(route));
  const hint = meant
    ? ` Did you mean ${meant.method} ${meant.url}? An OpenAI client's base URL ends in /v1, and Anthropic's and Ollama's do not.`
    : "";
  return new RingletError("not_found", `There is no route ${method} ${quote(path)}.${hint}`, { code: "unknown_url" });
}
