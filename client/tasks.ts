// The tasks of `run`, as the API's requests. Where the API's shape depends on a count, the library's does not.
import { z } from "zod";
import { parseAs } from "../shared/errors.js";
import { routeFor } from "../shared/model/capabilities.js";
import { inBatches } from "./batches.js";
import type { Post } from "./http.js";
import { pictureSchema } from "./messages.js";
import type { BatchTask, Task, TaskResult, Tasks } from "./task-types.js";

/** The gateway checks the values. */
const count = z.number().optional();
const flag = z.boolean().optional();
const word = z.string().optional();
const words = z.array(z.string()).optional();

const span = { start: z.number(), end: z.number(), score: z.number() };
const labels = z.array(z.object({ label: z.string(), score: z.number() }));
const answer = z.object({ ...span, answer: z.string() });
const entity = z
  .object({ ...span, word: z.string(), entity_group: word, entity: word })
  .transform(({ entity_group, entity, ...rest }) => ({ label: entity_group ?? entity ?? "", ...rest }));
const candidates = z.array(
  z
    .object({ token: z.number(), token_str: z.string(), sequence: z.string(), score: z.number() })
    .transform(({ token_str, ...rest }) => ({ ...rest, tokenText: token_str })),
);

/** A schema for each of the task's options, so that none can be forgotten. */
type OptionSchemas<T extends Task> = Record<keyof Tasks[T]["options"], z.ZodType>;
type Runner<Result> = (post: Post, input: unknown, options: unknown) => Promise<Result>;

function parametersOf(schemas: z.ZodRawShape, options: unknown): object {
  const given = parseAs(z.strictObject(schemas), options, "the options object");
  const apiName = (name: string): string => name.replace(/[A-Z]/g, (capital) => `_${capital.toLowerCase()}`);
  return Object.fromEntries(Object.entries(given).map(([name, value]) => [apiName(name), value]));
}

function batchRunner<T extends BatchTask>(
  task: T,
  inputSchema: z.ZodType,
  optionSchemas: OptionSchemas<T>,
  resultSchema: z.ZodType<TaskResult<T>>,
): Runner<TaskResult<T> | TaskResult<T>[]> {
  return async (post, given, options) => {
    const isMany = Array.isArray(given);
    const all = isMany ? parseAs(z.array(inputSchema), given, "the input") : [parseAs(inputSchema, given, "the input")];
    // The library says `truncate` in every call, where Hugging Face's tasks say `truncation`.
    const { truncate, ...rest }: { truncate?: unknown } = parametersOf(optionSchemas, options);
    const parameters = { ...rest, truncation: truncate };
    const results = await inBatches(all, (inputs) =>
      post(routeFor(task), { inputs, parameters }, z.array(resultSchema)),
    );
    return isMany ? results : results[0];
  };
}

const rerankInput = z.strictObject({ query: z.string(), documents: z.array(z.string()) });
const rerankOptions: OptionSchemas<"rerank"> = { topN: count, truncate: flag };
const ranking = z.object({ results: z.array(z.object({ index: z.number(), relevance_score: z.number() })) });

async function rerank(post: Post, given: unknown, options: unknown): Promise<TaskResult<"rerank">> {
  const { query, documents } = parseAs(rerankInput, given, "the input");
  const body = { ...parametersOf(rerankOptions, options), query, documents, return_documents: false };
  const { results } = await post(routeFor("rerank"), body, ranking);
  return results.map(({ index, relevance_score }) => ({ index, document: documents[index], score: relevance_score }));
}

const PICTURE_TASK = "zero-shot-image-classification";
const pictureInput = z.strictObject({ image: pictureSchema, labels: z.array(z.string()) });
const pictureOptions: OptionSchemas<typeof PICTURE_TASK> = { hypothesisTemplate: word };

function classifyPicture(post: Post, given: unknown, options: unknown): Promise<TaskResult<typeof PICTURE_TASK>> {
  const input = parseAs(pictureInput, given, "the input");
  const parameters = { ...parametersOf(pictureOptions, options), candidate_labels: input.labels };
  return post(routeFor(PICTURE_TASK), { inputs: input.image, parameters }, labels);
}

const textOrPair = z.union(
  [
    z.string(),
    z
      .strictObject({ text: z.string(), textPair: z.string() })
      .transform(({ text, textPair }) => ({ text, text_pair: textPair })),
  ],
  "expected a string or {text, textPair}",
);

const RUNNERS: { readonly [T in Task]: Runner<TaskResult<T> | TaskResult<T>[]> } = {
  rerank,
  "text-classification": batchRunner(
    "text-classification",
    textOrPair,
    { topK: count, functionToApply: word, truncate: flag },
    labels,
  ),
  "token-classification": batchRunner(
    "token-classification",
    z.string(),
    { aggregationStrategy: word, ignoreLabels: words, stride: count },
    z.array(entity),
  ),
  "question-answering": batchRunner(
    "question-answering",
    z.strictObject({ question: z.string(), context: z.string() }),
    {
      topK: count,
      maxAnswerLen: count,
      maxQuestionLen: count,
      maxSeqLen: count,
      docStride: count,
      handleImpossibleAnswer: flag,
      alignToWords: flag,
    },
    z.union([z.array(answer), answer.transform((only) => [only])]),
  ),
  "fill-mask": batchRunner(
    "fill-mask",
    z.string(),
    { topK: count, targets: words },
    z.union([z.array(candidates), candidates.transform((only) => [only])]),
  ),
  [PICTURE_TASK]: classifyPicture,
};

const taskSchema = z.custom<Task>(
  (name) => typeof name === "string" && Object.hasOwn(RUNNERS, name),
  `expected one of ${Object.keys(RUNNERS).join(", ")}`,
);

export async function runTask(post: Post, task: unknown, input: unknown, options: unknown): Promise<unknown> {
  return RUNNERS[parseAs(taskSchema, task, "the task's name")](post, input, options);
}
