// Embedders, rerankers and classifiers on one gateway, as their HTTP clients see them.
import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { OpenAIEmbeddings } from "@langchain/openai";
import { embedMany } from "ai";
import fc from "fast-check";
import { beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { referenceIn } from "../support/encoder-suite.js";
import { FULL, fixture, maxDifference, readJson, scratch } from "../support/fixtures.js";
import { gateway, node } from "../support/processes.js";
import { allReady, replay, TINY_TASKS } from "../support/recorded-tasks.js";

const PROSE = readFileSync(fixture("opticks.txt"), "utf8");
const folderOf = (name) => fixture("encoders", name);
const embedder = referenceIn(folderOf("bert_embed"));
const withoutPrompt = embedder.pooling.find(({ name }) => name === "mean without prompt");
const texts = embedder.cases.map(({ text }) => text);
let api;

const expectClose = (values, expected) => expect(maxDifference(values, expected)).toBeLessThan(1e-4);
const embed = (body) => api.json("/v1/embeddings", body);
const vectorOf = async (body) => (await embed(body)).data[0].embedding;
const replyTo = async (path, body) => (await api.post(path, body)).json();

/** It leaves its default prompt out of the mean, and lowers the case that its own tokenizer keeps. */
function unusualEmbedder() {
  const folder = join(scratch(), "unusual");
  cpSync(folderOf("bert_embed"), folder, { recursive: true });
  const write = (file, value) => writeFileSync(join(folder, file), JSON.stringify(value));
  rmSync(join(folder, "tokenizer.json"));
  write("tokenizer_config.json", { do_lower_case: false, strip_accents: true });
  write("sentence_bert_config.json", { do_lower_case: true });
  write("modules.json", readJson(join(folder, "modules.json")).slice(0, 2));
  write("1_Pooling/config.json", withoutPrompt.config);
  write("config_sentence_transformers.json", {
    prompts: { search_query: "query: " },
    default_prompt_name: "search_query",
  });
  return folder;
}

beforeAll(async () => {
  const others = Object.keys(TINY_TASKS).filter((name) => name !== "bert_embed");
  const flags = ["--quant", "none", "--log-format", "json"];
  api = await gateway(folderOf("bert_embed"), [...others.map(folderOf), unusualEmbedder(), ...flags]);
  node(api.ring, "only");
  await allReady(api);
});

it.each(Object.entries(TINY_TASKS))("%s answers as transformers does", async (model, recorded) => {
  const { cosine, error } = await replay(api, model, recorded);
  expect(cosine).toBeGreaterThan(0.9999);
  expect(error).toBeLessThan(1e-3);
});

describe("embeddings", () => {
  it("gives OpenAI's client, LangChain and the AI SDK the same vectors", async () => {
    const [model, baseURL, apiKey] = ["bert_embed", `${api.url}/v1`, "unused"];
    const { data, ...rest } = await api.openai.embeddings.create({ model, input: texts });
    const tokens = embedder.cases.flatMap(({ ids }) => ids).length;
    expect(rest).toEqual({ object: "list", model, usage: { prompt_tokens: tokens, total_tokens: tokens } });
    expect(data.map(({ object, index }) => [object, index])).toEqual(texts.map((_, index) => ["embedding", index]));
    const providers = [createOpenAI({ baseURL, apiKey }), createOpenAICompatible({ baseURL, name: "ringlet" })];
    const results = [
      data.map(({ embedding }) => embedding),
      await new OpenAIEmbeddings({ model, apiKey, configuration: { baseURL } }).embedDocuments(texts),
    ];
    for (const provider of providers) {
      results.push((await embedMany({ model: provider.embeddingModel(model), values: texts })).embeddings);
    }
    const expected = embedder.cases.flatMap(({ embedding }) => embedding);
    for (const vectors of results) expectClose(vectors.flat(), expected);
    await expect.poll(() => api.process.output).toMatch(new RegExp(`/v1/embeddings.*"prompt_tokens":${tokens}`));
    expect(api.process.output).not.toContain(texts[0]);
  });

  it("takes a string, ids and lists of ids, and shortens vectors", async () => {
    const [{ text, ids, embedding }, second] = embedder.cases;
    for (const input of [text, ids, [ids, second.ids]]) expectClose(await vectorOf({ input }), embedding);
    const short = embedding.slice(0, 8);
    const expected = short.map((value) => value / Math.hypot(...short));
    expectClose(await vectorOf({ input: text, dimensions: 8 }), expected);
    const { data } = await api.openai.embeddings.create({ model: "bert_embed", input: text, dimensions: 8 });
    expectClose(data[0].embedding, expected);
  });

  it.each(["bert_embed", "qwen3_embed"])("puts %s's prompt before a query", async (model) => {
    const [{ text, embedding }] = referenceIn(folderOf(model)).queryCases;
    for (const asked of [{ prompt_name: "query" }, { input_type: "query" }, { input_type: "search_query" }]) {
      expectClose(await vectorOf({ model, input: text, ...asked }), embedding);
    }
  });

  it("knows a passage as a document", async () => {
    expectClose(await vectorOf({ input: "Light", input_type: "passage" }), await vectorOf({ input: "passage: Light" }));
  });

  it("follows a model's default prompt, lower case and pooling without the prompt", async () => {
    const { data } = await embed({ model: "unusual", input: withoutPrompt.cases.map(({ text }) => text) });
    for (const [index, { values }] of withoutPrompt.cases.entries()) expectClose(data[index].embedding, values);
  });

  it("cuts a long input only when asked, and keeps its closing token", async () => {
    const { text, embedding } = embedder.truncated;
    const { tokens } = await api.json("/tokenize", { prompt: text });
    for (const input of [text, tokens]) {
      const { error } = await embed({ input: [typeof input === "string" ? "Light" : [2, 3], input] });
      expect(error).toMatchObject({ param: "input[1]", code: "context_length_exceeded" });
      expect(error.message).toMatch(
        new RegExp(`is 96 tokens.*comes to ${tokens.length}.*'truncate'.*--default-truncate`),
      );
      for (const asked of [{ truncate: true }, { truncate_prompt_tokens: -1 }, { truncate_prompt_tokens: 4000 }]) {
        expectClose(await vectorOf({ input, ...asked }), embedding);
      }
      const cut = [...tokens.slice(0, 9), tokens.at(-1)];
      expectClose(await vectorOf({ input, truncate_prompt_tokens: 10 }), await vectorOf({ input: cut }));
    }
  });

  it("keeps the order of a full batch, whose body is over the usual limit", async () => {
    const padding = " ".repeat(2500);
    const input = Array.from({ length: 2048 }, (_, index) => (index % 100 ? texts[0] : texts[1]) + padding);
    const { data } = await api.openai.embeddings.create({ model: "bert_embed", input });
    const expected = input.flatMap((_, index) => embedder.cases[index % 100 ? 0 : 1].embedding);
    expectClose(
      data.flatMap(({ embedding }) => embedding),
      expected,
    );
  });

  it("reads no more of a huge text than it needs", async () => {
    const input = `${embedder.truncated.text} ${"a ".repeat(4_000_000)}`;
    expectClose(await vectorOf({ input, truncate: true }), embedder.truncated.embedding);
    expect((await embed({ input })).error.message).toMatch(/comes to at least \d{3}\./);
  });
});

describe("reranking", () => {
  const { cases } = referenceIn(folderOf("bert_rerank"));
  const query = cases[0].text;
  const documents = cases.map(({ pair }) => pair);
  const ranked = cases.map(({ values: [logit] }, index) => ({ index, logit })).sort((a, b) => b.logit - a.logit);
  const results = ranked.map(({ index, logit }) => ({
    index,
    relevance_score: expect.closeTo(1 / (1 + Math.exp(-logit)), 4),
  }));

  it.each(["/v1/rerank", "/rerank"])("answers Jina's and Cohere's first clients at %s", async (path) => {
    const objects = documents.map((text, id) => ({ text, id }));
    const tokens = cases.flatMap(({ ids }) => ids).length;
    expect(await replyTo(path, { query, documents: objects, top_n: 2, rank_fields: null })).toEqual({
      id: expect.any(String),
      model: "bert_rerank",
      results: results.slice(0, 2).map((result) => ({ ...result, document: { text: documents[result.index] } })),
      usage: { prompt_tokens: tokens, total_tokens: tokens },
      meta: { tokens: { input_tokens: tokens } },
    });
    expect((await replyTo(path, { query, documents, return_documents: false, top_n: 0 })).results).toEqual(results);
  });

  it("answers Cohere's second clients, and TEI's", async () => {
    expect((await replyTo("/v2/rerank", { query, documents })).results).toEqual(results);
    expect(await replyTo("/rerank", { query, texts: documents, raw_scores: true, return_text: true })).toEqual(
      ranked.map(({ index, logit }) => ({ index, score: expect.closeTo(logit, 3), text: documents[index] })),
    );
    expect((await replyTo("/v1/rerank", { query, documents: [] })).results).toEqual([]);
  });

  it("says which documents it cut, and cuts them shorter on request", async () => {
    const response = await api.post("/v2/rerank", { query, documents: ["Light", PROSE] });
    expect(response.headers.get("x-truncated-documents")).toBe("1");
    expect((await response.json()).meta.warnings).toEqual([
      expect.stringMatching(/1 document .*128 tokens.*index 1\./),
    ]);

    const { count } = await api.json("/tokenize", {
      model: "bert_rerank",
      prompt: documents[0],
      add_special_tokens: false,
    });
    const body = { query, documents: [`${documents[0]} ${PROSE}`], max_tokens_per_doc: count, truncate: false };
    const expected = { ...results.find(({ index }) => index === 0) };
    expect((await replyTo("/v2/rerank", body)).results).toEqual([expected]);
  });
});

describe("a model's own default for truncation", () => {
  async function load(folder, truncate) {
    const name = `${folder}-${truncate}`;
    const reply = await api.json("/models/load", { model: folderOf(folder), name, defaults: { truncate } });
    expect(reply.state).toBe("ready");
    onTestFinished(() => api.json("/models/unload", { model: name }));
    return name;
  }

  it("cuts what is to be embedded, unless the request says not to", async () => {
    const body = { model: await load("bert_embed", true), input: embedder.truncated.text };
    expectClose(await vectorOf(body), embedder.truncated.embedding);
    expect((await embed({ ...body, truncate: false })).error.code).toBe("context_length_exceeded");
  });

  it("holds for reranking and classifying too", async () => {
    const ranking = { model: await load("bert_rerank", false), query: "Light", documents: [PROSE] };
    expect((await api.json("/v1/rerank", ranking)).error.code).toBe("context_length_exceeded");
    const classifying = { model: await load("distilbert_classify", true), inputs: PROSE };
    expect((await api.post("/v1/tasks/text-classification", classifying)).status).toBe(200);
  });
});

describe("tasks", () => {
  it("takes the model from the URL, and a pair as a list", async () => {
    const { body, reply } = TINY_TASKS.xlmr_classify.cases[2];
    const inputs = [[body.inputs.text, body.inputs.text_pair]];
    const answer = await replyTo("/v1/tasks/text-classification?model=xlmr_classify", { ...body, inputs, options: {} });
    expect(answer).toEqual([reply[0].map(({ label, score }) => ({ label, score: expect.closeTo(score, 3) }))]);
  });

  it("keeps count of code points in a context that is tokenized in parts", async () => {
    const { body, reply } = TINY_TASKS.distilbert_qa.cases[0];
    // The tokenizer drops these characters, each of which is two UTF-16 units.
    const ignored = "\u{e0001} ".repeat(30_000);
    const inputs = { ...body.inputs, context: ignored + body.inputs.context };
    expect(await replyTo("/v1/tasks/question-answering", { inputs })).toEqual({
      answer: reply.answer,
      score: expect.closeTo(reply.score, 4),
      start: reply.start + 60_000,
      end: reply.end + 60_000,
    });
  });

  it("finds no entities in an empty text", async () => {
    expect(await replyTo("/v1/tasks/token-classification", { inputs: ["", " "] })).toEqual([[], []]);
  });

  it("tokenizes and detokenizes for an encoder", async () => {
    const model = "bert_mask";
    const [{ text, ids }] = referenceIn(folderOf(model)).cases;
    expect(await api.json("/tokenize", { model, prompt: text })).toMatchObject({ tokens: ids, max_model_len: 128 });
    expect((await api.json("/detokenize", { model, tokens: ids })).prompt).toBe("[CLS] the [MASK] passes. [SEP]");
    const info = await fetch(`${api.url}/tokenizer_info?model=roberta_mask`);
    expect(await info.json()).toMatchObject({ mask_token: "<mask>", chat_template: null });
  });
});

describe("bad input", () => {
  const [EMBED, RERANK] = ["/v1/embeddings", "/v1/rerank"];
  const [CLASSIFY, TAG, ANSWER, FILL] = [
    "text-classification",
    "token-classification",
    "question-answering",
    "fill-mask",
  ].map((task) => `/v1/tasks/${task}`);
  const long = PROSE.slice(0, 2000);
  const asked = { question: "What?", context: long };
  const ranking = { query: "a", documents: ["a", long] };

  it.each([
    [EMBED, {}, "input", /Missing/],
    [EMBED, { input: [] }, "input", /at least 1/],
    [EMBED, { input: Array(2049).fill("a") }, "input", /at most 2048/],
    [EMBED, { input: ["a", 1] }, "input[1]", /expected string/],
    [EMBED, { input: [[9906, 1917]] }, "input[0]", /token id 9906.*check_embedding_ctx_length=False/],
    [EMBED, { input: [[40, 374]] }, "input[0]", /does not begin with \[2\].*check_embedding_ctx_length/],
    [EMBED, { model: "qwen3_embed", input: [40, 374] }, "input[0]", /does not end with \[500\]/],
    [EMBED, { input: [2, 3], prompt_name: "query" }, "prompt_name", /used as given/],
    [EMBED, { input: "a", prompt_name: "constructor" }, "prompt_name", /It has "query", "document"/],
    [EMBED, { input: "a", input_type: "picture" }, "input_type", /"search_document"/],
    [EMBED, { input: "a", dimensions: 33 }, "dimensions", /have 32/],
    [EMBED, { input: "a", encoding_format: "int8" }, "encoding_format", /base64/],
    [EMBED, { input: "a", truncate_prompt_tokens: 2 }, "truncate_prompt_tokens", /no room/],
    [EMBED, { input: "a", truncation_direction: "Left" }, "truncation_direction", /only the end/],
    [EMBED, { input: "a", model: "bert_rerank" }, "model", /\/v1\/rerank.*"bert_embed"/],
    ["/v1/completions", { prompt: "a", model: "bert_ner" }, "model", /\/v1\/tasks\/token-classification/],
    [RERANK, { query: "a" }, "documents", /Missing/],
    [RERANK, { query: "a", documents: [{ image: "a.png" }] }, "documents[0].text", /Missing/],
    [RERANK, { ...ranking, truncate: false }, "documents[1]", /128 tokens.*the query too/],
    [RERANK, { ...ranking, truncation: false }, "documents[1]", /128 tokens.*the query too/],
    ["/v1/embeddings", { input: "a", normalize: false }, "normalize", /own modules/],
    [RERANK, { ...ranking, rank_fields: ["title"] }, "rank_fields", /only 'text'/],
    [RERANK, { ...ranking, model: "distilbert_classify" }, "model", /\/v1\/tasks\/text-classification/],
    [CLASSIFY, { inputs: ["a", long] }, "inputs[1]", /'parameters.truncation'/],
    [CLASSIFY, { inputs: "a", parameters: { return_all_scores: true } }, "parameters.return_all_scores", /Unknown/],
    [CLASSIFY, { inputs: "a", top_k: 1 }, "top_k", /Unknown/],
    [CLASSIFY, { inputs: Array(2049).fill("a") }, "inputs", /at most 2048/],
    [CLASSIFY, { inputs: [["a", "b", "c"]] }, "inputs[0]", /at most 2 /],
    [TAG, { inputs: long }, "inputs[0]", /'parameters.stride'/],
    [TAG, { inputs: long, parameters: { stride: 126 } }, "parameters.stride", /room for 126/],
    [TAG, { inputs: "a", parameters: { stride: 1, aggregation_strategy: "none" } }, "parameters.stride", /"none"/],
    [TAG, { inputs: "a ".repeat(10_000), parameters: { stride: 125 } }, "inputs", /1048576 tokens/],
    [ANSWER, { inputs: { question: "a" } }, "inputs.context", /Missing/],
    [ANSWER, { inputs: { ...asked, context: " " } }, "inputs[0].context", /empty/],
    [ANSWER, { inputs: { ...asked, question: long } }, "inputs[0].question", /'parameters.max_question_len'/],
    [ANSWER, { inputs: asked, parameters: { max_seq_len: 129 } }, "parameters.max_seq_len", /at most 128/],
    [ANSWER, { inputs: asked, parameters: { doc_stride: 128 } }, "parameters.doc_stride", /overlap by 128/],
    [FILL, { inputs: "a <mask>" }, "inputs[0]", /no mask.*\[MASK\]/],
    [FILL, { inputs: "[MASK]", parameters: { targets: ["a", ""] } }, "parameters.targets[1]", /no token/],
    [FILL, { inputs: Array(2).fill("[MASK]".repeat(100)), parameters: { top_k: 500 } }, "parameters.top_k", /8388608/],
  ])("%#: %s names the field and the cure", async (path, body, param, message) => {
    expect(await api.json(path, body)).toMatchObject({
      status: 400,
      error: { param, message: expect.stringMatching(message) },
    });
  });

  it("lists the tasks for one that it lacks", async () => {
    const { status, error } = await api.json("/v1/tasks/summarization", { inputs: "a" });
    expect([status, error.message]).toEqual([404, expect.stringMatching(/fill-mask.*zero-shot-image-classification/)]);
  });

  const junk = fc.oneof(
    fc.jsonValue({ maxDepth: 2 }),
    fc.constantFrom(
      true,
      false,
      0,
      1,
      2,
      3,
      7,
      100,
      -1,
      0.5,
      2 ** 53,
      "",
      " ",
      "\ud800",
      "[MASK]",
      "[SEP]",
      "max",
      long,
    ),
    fc.constantFrom([], [[]], [2], [[2], [2, 499, 3]], ["", "\0"], [["", ""]], {
      question: "[CLS]",
      context: "\ud800🦊",
    }),
  );
  it.each([
    [EMBED, { input: "a" }],
    ["/api/embed", { input: "a" }],
    ["/api/embeddings", { prompt: "a" }],
    [RERANK, ranking],
    [CLASSIFY, { inputs: "a" }],
    [TAG, { inputs: "Ada" }],
    [ANSWER, { inputs: asked }],
    [FILL, { inputs: "a [MASK]" }],
  ])("%s never answers 5xx to its documented fields", async (path, good) => {
    const { paths } = await (await fetch(`${api.url}/openapi.json`)).json();
    const { properties } = paths[path].post.requestBody.content["application/json"].schema;
    const parameters = Object.keys(properties.parameters?.anyOf[0].properties ?? {});
    const names = fc.constantFrom(...Object.keys(properties).filter((name) => name !== "keep_alive"), ...parameters);
    const statuses = new Set();
    let base = good;
    for (const [name, value] of fc.sample(fc.tuple(names, junk), FULL ? 1500 : 100)) {
      const change = parameters.includes(name)
        ? { parameters: { ...base.parameters, [name]: value } }
        : { [name]: value };
      const body = { ...base, ...change };
      const response = await api.post(path, body);
      expect(response.status, `${JSON.stringify(body)} ${await response.text()}`).toBeLessThan(500);
      statuses.add(response.status);
      if (response.ok) base = body;
    }
    expect([...statuses]).toEqual(expect.arrayContaining([200, 400]));
  });
});

// A node that is sent a bad input fails its step, and replay would hide that from the other requests.
it("has met no fault in all of the above", async () => {
  const { events } = await api.topology();
  expect(events.filter(({ kind }) => kind === "fault")).toEqual([]);
});
