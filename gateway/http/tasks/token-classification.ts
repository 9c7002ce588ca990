import { z } from "zod";
import { AGGREGATIONS } from "../../tasks/entities.js";
import { classifyTokens, type FoundEntity } from "../../tasks/token-classification.js";
import { encoderFor } from "../encoders/encoding.js";
import { LazyList } from "../json-reply.js";
import { list } from "../lists.js";
import { oneOrMany, taskRoute } from "./task.js";

const MAX_IGNORED_LABELS = 65_536;

function asToken({ label, ...rest }: FoundEntity): object {
  return { entity: label, ...rest };
}

function asGroup({ label, score, word, start, end }: FoundEntity): object {
  return { entity_group: label, score, word, start, end };
}

export const tokenClassification = taskRoute({
  name: "token-classification",
  summary: "The named entities in a text",
  inputs: oneOrMany(z.string(), "a string"),
  parameters: z.strictObject({
    aggregation_strategy: z.enum(AGGREGATIONS).nullish(),
    ignore_labels: list(z.string(), { max: MAX_IGNORED_LABELS }).nullish(),
    stride: z.int().min(0).nullish(),
  }),
  async answer({ items, many }, { aggregation_strategy, ignore_labels, stride }, served, request) {
    const aggregation = aggregation_strategy ?? "simple";
    const results = await classifyTokens(encoderFor(served, request), items, {
      aggregation,
      ignoredLabels: new Set(ignore_labels ?? ["O"]),
      stride: stride ?? undefined,
    });
    const lists = results.map((entities) => new LazyList(entities, aggregation === "none" ? asToken : asGroup));
    return many ? lists : lists[0];
  },
});
