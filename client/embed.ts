import { z } from "zod";
import { parseAs } from "../shared/errors.js";
import { inBatches } from "./batches.js";
import type { Post } from "./http.js";

const inputSchema = z.union([z.string(), z.array(z.string())], "expected a string or an array of strings");

/** The gateway checks the ranges. */
const optionsSchema = z.strictObject({
  dimensions: z.number().optional(),
  truncate: z.boolean().optional(),
  promptName: z.string().optional(),
});

const replySchema = z.object({ model: z.string(), data: z.array(z.object({ embedding: z.string() })) });

/** Copied, since a small Buffer is a slice of a shared one. */
function vectorOf(base64: string): Float32Array {
  return new Float32Array(new Uint8Array(Buffer.from(base64, "base64")).buffer);
}

export async function embedTexts(post: Post, given: unknown, options: unknown): Promise<Float32Array | Float32Array[]> {
  const texts = parseAs(inputSchema, given, "the input");
  const { dimensions, truncate, promptName } = parseAs(optionsSchema, options, "the options object");
  // Vectors from two models cannot be compared, and the gateway's choice may change between batches.
  let first: { readonly model: string } | undefined;
  const vectors = await inBatches([texts].flat(), async (input) => {
    const body = { ...first, input, dimensions, truncate, prompt_name: promptName, encoding_format: "base64" };
    const { model, data } = await post("/v1/embeddings", body, replySchema);
    first = { model };
    return data.map(({ embedding }) => vectorOf(embedding));
  });
  return typeof texts === "string" ? vectors[0] : vectors;
}
