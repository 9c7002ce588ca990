// Reranking, as the clients of Cohere, Jina and Text Embeddings Inference (TEI) ask for it.
import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { invalid } from "../../../shared/errors.js";
import { counted } from "../../../shared/format.js";
import type { Catalog } from "../../models/catalog.js";
import { rerank } from "../../tasks/rerank.js";
import { isEmpty, refused } from "../fields.js";
import { randomId } from "../generation.js";
import { LazyList, sendJson } from "../json-reply.js";
import { list } from "../lists.js";
import { requestedModel } from "../requested-model.js";
import { validate } from "../validate.js";
import { batchRoute, encoderFor, truncatedLength, truncationFields, usageOf } from "./encoding.js";

/** Cohere's limit. */
const MAX_DOCUMENTS = 10_000;
const LISTED_IN_WARNING = 10;

const document = z.union(
  [z.string().transform((text) => ({ text })), z.object({ text: z.string() })],
  "expected a string, or an object with 'text'",
);
const rerankSchema = z.object({
  model: z.string().nullish(),
  query: z.string(),
  documents: list(document, { max: MAX_DOCUMENTS }).nullish(),
  /** As in vLLM, 0 means all. */
  top_n: z.int().min(0).nullish(),
  return_documents: z.boolean().nullish(),
  max_tokens_per_doc: z.int().min(1).nullish(),
  ...truncationFields,
  // TEI's form, whose reply is a bare list.
  texts: list(z.string(), { max: MAX_DOCUMENTS }).nullish(),
  return_text: z.boolean().nullish(),
  raw_scores: z.boolean().nullish(),
  /** Jina's and Voyage's name for `truncate`. */
  truncation: z.boolean().nullish(),
  instruction: refused("write it into the query", isEmpty),
  top_k: refused("use 'top_n' in its place"),
  max_chunks_per_doc: refused("send each chunk as a document", (chunks) => chunks === 1),
  rank_fields: refused("only 'text' is read", (fields) => isEmpty(fields) || String(fields) === "text"),
});
type Body = z.infer<typeof rerankSchema>;

function documentsIn({ documents, texts }: Body): { text: string }[] {
  if (documents && texts)
    throw invalid("Send 'documents' or 'texts', not both.", { param: "texts", code: "invalid_value" });
  const given = documents ?? texts?.map((text) => ({ text }));
  if (given) return given;
  throw invalid("Missing required parameter: 'documents'.", { param: "documents", code: "missing_required_parameter" });
}

function warningOf(cut: readonly number[], maxTokens: number): string {
  const which = cut.slice(0, LISTED_IN_WARNING).join(", ") + (cut.length > LISTED_IN_WARNING ? ", ..." : "");
  return `Only the beginning of ${counted(cut.length, "document")} was read, to fit ${maxTokens} tokens with the query: index ${which}.`;
}

export function rerankRoutes(app: FastifyInstance, catalog: Catalog): void {
  const options = batchRoute("Documents in order of relevance to a query", { body: rerankSchema });
  for (const path of ["/v1/rerank", "/v2/rerank", "/rerank"]) {
    app.post(path, options, async (request, reply) => {
      const body = validate(rerankSchema, request.body);
      const documents = documentsIn(body);
      const served = requestedModel(catalog, request, body.model, "rerank");
      const encoder = encoderFor(served, request);
      const maxPairTokens = truncatedLength(body.truncate_prompt_tokens, encoder) ?? encoder.contextTokens;
      const { results, cut } = await rerank(encoder, {
        query: body.query,
        documents: documents.map(({ text }) => text),
        field: body.texts ? "texts" : "documents",
        truncate: body.truncate ?? body.truncation ?? served.defaults.truncate ?? true,
        maxDocumentTokens: body.max_tokens_per_doc ?? undefined,
        maxPairTokens,
      });
      const best = results
        .slice(0, body.top_n || undefined)
        .map(({ index, logit, score }) => ({ index, score: body.raw_scores ? logit : score }));
      // A bare list has no place for a warning.
      if (cut.length > 0) reply.header("x-truncated-documents", cut.length);
      if (body.texts) {
        const textOf = (index: number): string | undefined => (body.return_text ? documents[index].text : undefined);
        return sendJson(reply, new LazyList(best, ({ index, score }) => ({ index, score, text: textOf(index) })));
      }
      // Jina returns the documents unless it is told not to, and Cohere's second version never does.
      const returnsDocuments = body.return_documents ?? path !== "/v2/rerank";
      return sendJson(reply, {
        id: randomId("rerank-"),
        model: served.name,
        results: new LazyList(best, ({ index, score }) => ({
          index,
          relevance_score: score,
          document: returnsDocuments ? documents[index] : undefined,
        })),
        usage: usageOf(encoder),
        meta: {
          tokens: { input_tokens: encoder.tokens },
          warnings: cut.length > 0 ? [warningOf(cut, maxPairTokens)] : undefined,
        },
      });
    });
  }
}
