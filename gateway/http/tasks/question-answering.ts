import { z } from "zod";
import { answerQuestions } from "../../tasks/question-answering.js";
import { encoderFor } from "../encoders/encoding.js";
import { oneOrMany, taskRoute } from "./task.js";

const MAX_ANSWERS = 256;
const MAX_ANSWER_TOKENS = 512;
const DEFAULT_ANSWER_TOKENS = 15;

export const questionAnswering = taskRoute({
  name: "question-answering",
  summary: "The span of a context that answers a question",
  inputs: oneOrMany(z.strictObject({ question: z.string(), context: z.string() }), "{question, context}"),
  parameters: z.strictObject({
    top_k: z.int().min(1).max(MAX_ANSWERS).nullish(),
    max_answer_len: z.int().min(1).max(MAX_ANSWER_TOKENS).nullish(),
    max_question_len: z.int().min(1).nullish(),
    max_seq_len: z.int().min(1).nullish(),
    doc_stride: z.int().min(0).nullish(),
    handle_impossible_answer: z.boolean().nullish(),
    align_to_words: z.boolean().nullish(),
  }),
  async answer({ items, many }, parameters, served, request) {
    const topK = parameters.top_k ?? 1;
    const results = await answerQuestions(encoderFor(served, request), items, {
      topK,
      maxAnswerTokens: parameters.max_answer_len ?? DEFAULT_ANSWER_TOKENS,
      maxQuestionTokens: parameters.max_question_len ?? undefined,
      windowTokens: parameters.max_seq_len ?? undefined,
      overlapTokens: parameters.doc_stride ?? undefined,
      mayBeUnanswerable: parameters.handle_impossible_answer ?? false,
      alignToWords: parameters.align_to_words ?? true,
    });
    const replies = results.map((answers) => (topK === 1 ? answers[0] : answers));
    return many ? replies : replies[0];
  },
});
