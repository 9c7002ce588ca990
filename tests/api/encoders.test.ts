// Embedders, rerankers and classifiers on one gateway, as their HTTP clients see them.
import { beforeAll, describe, expect, it } from "vitest";
import { referenceIn } from "../support/encoder-suite.js";
import { fixture, maxDifference } from "../support/fixtures.js";
import { gateway, node } from "../support/processes.js";

const MODELS = ["bert_embed", "qwen3_embed", "bert_rerank", "bert_ner"];
const folderOf = (name) => fixture("encoders", name);
const reference = (name) => referenceIn(folderOf(name));
let api;

beforeAll(async () => {
  const [first, ...rest] = MODELS.map(folderOf);
  api = await gateway(first, [...rest, "--quant", "none"]);
  node(api.ring, "only");
  await api.ready(1);
});

describe("embeddings", () => {
  it.each(["bert_embed", "qwen3_embed"])("%s equals sentence-transformers", async (model) => {
    const { cases } = reference(model);
    const { data } = await api.openai.embeddings.create({ model, input: cases.map(({ text }) => text) });
    for (const [index, { embedding }] of cases.entries())
      expect(maxDifference(data[index].embedding, embedding)).toBeLessThan(1e-3);
  });
  it("reranks", async () => {
    const { cases } = reference("bert_rerank");
    const { results } = await api.json("/v1/rerank", {
      query: cases[0].text,
      documents: cases.map(({ pair }) => pair),
      raw_scores: true,
    });
    for (const { index, relevance_score } of results) expect(relevance_score).toBeCloseTo(cases[index].values[0], 3);
  });
});
