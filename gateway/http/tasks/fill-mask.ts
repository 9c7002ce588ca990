import { z } from "zod";
import { fillMasks } from "../../tasks/fill-mask.js";
import { maskingOf } from "../../tasks/masking.js";
import { encoderFor } from "../encoders/encoding.js";
import { LazyList } from "../json-reply.js";
import { list } from "../lists.js";
import { oneOrMany, taskRoute } from "./task.js";

const DEFAULT_CANDIDATES = 5;
const MAX_CANDIDATES = 65_536;

const targetsField = z.union(
  [z.string().transform((target) => [target]), list(z.string(), { min: 1, max: MAX_CANDIDATES })],
  "expected a string or an array of strings",
);

export const fillMask = taskRoute({
  name: "fill-mask",
  summary: "The likeliest tokens for each mask in a text",
  inputs: oneOrMany(z.string(), "a string"),
  parameters: z.strictObject({ top_k: z.int().min(1).max(MAX_CANDIDATES).nullish(), targets: targetsField.nullish() }),
  async answer({ items, many }, { top_k, targets }, served, request) {
    const masking = maskingOf(served.checkpoint.texts, served.text.tokenizer);
    const results = await fillMasks(encoderFor(served, request), masking, items, {
      topK: top_k ?? DEFAULT_CANDIDATES,
      targets: targets ?? undefined,
    });
    const replies = results.map((masks) => {
      const lists = masks.map((candidates) => new LazyList(candidates));
      return lists.length === 1 ? lists[0] : lists;
    });
    return many ? replies : replies[0];
  },
});
