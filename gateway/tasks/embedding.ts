// Texts or token ids to vectors, as sentence-transformers makes them.
import { invalid } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import type { EmbeddingPurpose } from "../../shared/model/purpose.js";
import { type Edges, edgesOf, framed } from "../../shared/text/frame.js";
import type { Encoder, TextInput } from "./encoder.js";
import { ASK_TO_TRUNCATE, roomIn, tooLong } from "./fitting.js";
import { normalise } from "./scores.js";

const QUERY_PROMPTS = ["query", "search_query"];
const DOCUMENT_PROMPTS = ["document", "passage", "corpus", "search_document"];
/** The kinds of input that other APIs know, and the names that a model may have for each one's prompt. */
const INPUT_TYPES: ReadonlyMap<string, readonly string[]> = new Map([
  ...[...QUERY_PROMPTS, "retrieval.query", "retrieval_query"].map((type) => [type, QUERY_PROMPTS] as const),
  ...[...DOCUMENT_PROMPTS, "retrieval.passage", "retrieval_document"].map((type) => [type, DOCUMENT_PROMPTS] as const),
  ["classification", ["Classification"]],
  ["clustering", ["Clustering"]],
]);

export interface EmbeddingRequest {
  readonly inputs: { readonly texts: readonly string[] } | { readonly ids: readonly (readonly number[])[] };
  readonly promptName?: string;
  readonly inputType?: string;
  readonly dimensions?: number;
  /** Longer inputs are cut to this many tokens. Absent: they are refused. */
  readonly truncateTo?: number;
}

function promptOf({ prompts, defaultPrompt }: EmbeddingPurpose, { promptName, inputType }: EmbeddingRequest): string {
  const has = (name: string | undefined): name is string => name !== undefined && Object.hasOwn(prompts, name);
  const listed = (names: readonly string[]): string => names.map(quote).join(", ") || "none";
  if (promptName !== undefined && !has(promptName)) {
    const message = `The model has no prompt named ${quote(promptName)}. It has ${listed(Object.keys(prompts))}.`;
    throw invalid(message, { param: "prompt_name", code: "invalid_value" });
  }
  const usualNames = inputType === undefined ? [] : INPUT_TYPES.get(inputType.toLowerCase());
  if (!usualNames && !has(inputType)) {
    const known = listed([...new Set([...INPUT_TYPES.keys(), ...Object.keys(prompts)])]);
    const message = `Invalid 'input_type': ${quote(inputType)} is not one of ${known}.`;
    throw invalid(message, { param: "input_type", code: "invalid_value" });
  }
  const name = [promptName, inputType, ...(usualNames ?? []), defaultPrompt].find(has);
  return name === undefined ? "" : prompts[name];
}

async function fromTexts(encoder: Encoder, texts: readonly string[], request: EmbeddingRequest): Promise<TextInput[]> {
  const { tokenizer, contextTokens, signal } = encoder;
  const purpose = encoder.purpose("embedding");
  const prompt = promptOf(purpose, request);
  const frame = await tokenizer.frame(1);
  const room = roomIn(frame, request.truncateTo ?? contextTokens, "truncate_prompt_tokens");
  const prompted: string[] = [];
  for (const text of ["", ...texts]) {
    if (purpose.lowerCase) await encoder.pace(text.length / 16);
    prompted.push(purpose.lowerCase ? (prompt + text).toLowerCase() : prompt + text);
  }
  const [promptAlone, ...encoded] = await tokenizer.encodeAll(prompted, room, signal);

  const inputs: TextInput[] = [];
  for (const [index, text] of encoded.entries()) {
    if (text.ids.length > room && request.truncateTo === undefined) {
      throw tooLong(`input[${index}]`, [text], frame, contextTokens, ASK_TO_TRUNCATE);
    }
    await encoder.pace(text.ids.length);
    const { ids, starts } = framed(frame, text.ids.slice(0, room));
    if (ids.length === 0) {
      throw invalid(`'input[${index}]' must not be empty.`, { param: `input[${index}]`, code: "invalid_value" });
    }
    // sentence-transformers counts the opening special token as part of the prompt.
    const skipped = Math.min(starts[0] + promptAlone.ids.length, ids.length - 1);
    inputs.push({ ids, rows: prompt && !purpose.poolsPrompt ? [...ids.keys()].slice(skipped) : undefined });
  }
  return inputs;
}

function endsWith(ids: readonly number[], closing: readonly number[]): boolean {
  return closing.every((id, at) => ids.at(at - closing.length) === id);
}

/** Another tokenizer's ids may all lie within the vocabulary, and would give a vector that means nothing. */
function whyForeign(ids: readonly number[], vocabulary: number, { opening, closing }: Edges): string | undefined {
  const stray = ids.find((id) => id >= vocabulary);
  if (stray !== undefined) return `has the token id ${stray}, and this model's ids end at ${vocabulary - 1}`;
  if (opening.length === 0) {
    return endsWith(ids, closing) ? undefined : `does not end with ${quote(closing)}, as this model's inputs do`;
  }
  const opens = opening.every((id, at) => ids[at] === id);
  return opens ? undefined : `does not begin with ${quote(opening)}, as this model's inputs do`;
}

async function fromIds(
  encoder: Encoder,
  lists: readonly (readonly number[])[],
  { truncateTo, promptName, inputType }: EmbeddingRequest,
): Promise<TextInput[]> {
  const { text, tokenizer, contextTokens } = encoder;
  if (promptName !== undefined || inputType !== undefined) {
    const param = promptName === undefined ? "input_type" : "prompt_name";
    throw invalid(`'${param}' needs input that is text; token ids are used as given.`, {
      param,
      code: "invalid_value",
    });
  }
  const frame = await tokenizer.frame(1);
  const edges = edgesOf(frame);
  const maxTokens = truncateTo ?? contextTokens;
  roomIn(frame, maxTokens, "truncate_prompt_tokens");
  const inputs: TextInput[] = [];
  for (const [index, ids] of lists.entries()) {
    await encoder.pace(ids.length);
    const param = `input[${index}]`;
    const fault = whyForeign(ids, text.vocabulary, edges);
    if (fault) {
      const message =
        `'${param}' ${fault}. Send text, or ids from POST /tokenize. LangChain's OpenAIEmbeddings sends OpenAI's ids ` +
        "unless it is given check_embedding_ctx_length=False.";
      throw invalid(message, { param, code: "invalid_value" });
    }
    if (ids.length > maxTokens && truncateTo === undefined) {
      throw tooLong(param, [{ ids, whole: true }], [], contextTokens, ASK_TO_TRUNCATE);
    }
    const closing = endsWith(ids, edges.closing) ? edges.closing : [];
    inputs.push({ ids: ids.length > maxTokens ? ids.slice(0, maxTokens - closing.length).concat(closing) : ids });
  }
  return inputs;
}

export async function embed(encoder: Encoder, request: EmbeddingRequest): Promise<Float32Array[]> {
  const { dimensions: allDimensions, defaultDimensions = Infinity, normalised } = encoder.purpose("embedding");
  const { inputs, dimensions = Math.min(allDimensions, defaultDimensions) } = request;
  if (dimensions > allDimensions) {
    const message = `Invalid 'dimensions': this model's vectors have ${allDimensions}, so they cannot have ${dimensions}.`;
    throw invalid(message, { param: "dimensions", code: "integer_above_max_value" });
  }
  const ready = await ("texts" in inputs
    ? fromTexts(encoder, inputs.texts, request)
    : fromIds(encoder, inputs.ids, request));
  const vectors: Float32Array[] = [];
  for (const values of await encoder.run(ready, "input")) {
    await encoder.pace(dimensions / 8);
    const vector = values.subarray(0, dimensions);
    vectors.push(normalised || dimensions < allDimensions ? normalise(vector) : vector);
  }
  return vectors;
}
