// The library, the commands and the page, against one gateway whose default model embeds and whose others do the rest.
import { execSync } from "node:child_process";
import { cpSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, describe, expect, it, onTestFinished } from "vitest";
import { curlLine } from "../../cli/first-request.js";
import { forecast } from "../../cli/forecast.js";
import { textModelOf } from "../../gateway/text/text-model.js";
import { capabilitiesOfModel } from "../../shared/model/capabilities.js";
import { fixture, maxDifference, open, ROOT, readJson, scratch, tiny } from "../support/fixtures.js";
import { listen } from "../support/hub.js";
import { dataUrl, pictureFile, seeing, visionReference } from "../support/pictures.js";
import { failure, Ringlet, run, serve } from "../support/processes.js";
import { openPage, say, texts, useChromium } from "../web/browser.js";

const { connect, load } = await import(`${ROOT}/dist/client/index.js`);
const TASK_MODELS = {
  "text-classification": "distilbert_classify",
  "token-classification": "bert_ner",
  "question-answering": "distilbert_qa",
  "fill-mask": "bert_mask",
};
const encoder = (name) => fixture("encoders", name);
const ENCODERS = [...["bert_embed", ...Object.values(TASK_MODELS), "bert_rerank"].map(encoder), seeing("clip")];
const RECORDED = readJson(fixture("tasks-tiny.json"));
const EMBEDDED = readJson(join(encoder("bert_embed"), "reference.json"));
const [PLAIN, LANDSCAPE, OTHER_LANDSCAPE, PORTRAIT] = visionReference("idefics3").chats;
const QUESTION = LANDSCAPE.messages[0].content[1].text;
const GREEDY = { temperature: 0, maxTokens: LANDSCAPE.greedy.length };
const LOCAL = { quant: "none", device: "cpu", threads: 1, cacheDir: scratch() };

// The page and `chat` sample as a model recommends.
const SEER = join(scratch(), "seer");
cpSync(seeing("idefics3"), SEER, { recursive: true });
writeFileSync(join(SEER, "generation_config.json"), JSON.stringify({ do_sample: true, top_k: 1 }));

const flags = ["--quant", "none", "--default-max-tokens", GREEDY.maxTokens];
const api = await serve(ENCODERS[0], [...ENCODERS.slice(1), tiny("llama"), SEER, ...flags]);
const client = await connect(api.url);
afterAll(() => client.terminate());

const picturePath = (name) => fixture("vision", "pictures", name);
const image = (picture) => ({ type: "image", image: picture });
const asking = (picture) => [{ role: "user", content: [image(picture), { type: "text", text: QUESTION }] }];
const expectClose = (vector, { embedding }) => expect(maxDifference([...vector], embedding)).toBeLessThan(1e-4);

/** A recorded value with the library's names for its fields. In a reply, scores need only be close. */
function inLibraryTerms(value, isReply = false) {
  if (Array.isArray(value)) return value.map((item) => inLibraryTerms(item, isReply));
  if (typeof value !== "object") return value;
  const renamed = { truncation: "truncate", entity: "label", entity_group: "label", token_str: "tokenText" };
  const nameOf = (key) => renamed[key] ?? key.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
  const fields = Object.entries(value).filter(([key]) => key !== "index");
  return Object.fromEntries(
    fields.map(([key, field]) => [nameOf(key), isReply && key === "score" ? expect.closeTo(field, 3) : field]),
  );
}

describe("the library", () => {
  it("lists what each model can do, and is about the first that generates", async () => {
    const capabilities = Object.fromEntries(
      (await client.listModels()).map((model) => [model.name, model.capabilities]),
    );
    expect(capabilities).toMatchObject({ bert_embed: ["embedding"], seer: ["completion", "vision"] });
    expect(client.model).toBe("llama");
    const fixed = await connect(api.url, { model: "llama" });
    onTestFinished(() => fixed.terminate());
    await expect(fixed.embed("x")).rejects.toMatchObject({ code: "wrong_task" });
    expectClose(await fixed.embed(EMBEDDED.cases[0].text, { model: "bert_embed" }), EMBEDDED.cases[0]);
  });

  it("embeds as sentence-transformers does, with a prompt, fewer dimensions or a cut", async () => {
    const { cases, queryCases, truncated } = EMBEDDED;
    const vectors = await client.embed(cases.map(({ text }) => text));
    for (const [index, recorded] of cases.entries()) expectClose(vectors[index], recorded);
    expect([vectors[0] instanceof Float32Array, vectors[0].buffer.byteLength]).toEqual([true, 4 * 32]);
    expectClose(await client.embed(queryCases[0].text, { promptName: "query" }), queryCases[0]);
    expectClose(await client.embed(truncated.text, { truncate: true }), truncated);
    const start = cases[0].embedding.slice(0, 8);
    const embedding = start.map((value) => value / Math.hypot(...start));
    expectClose(await client.embed(cases[0].text, { dimensions: 8 }), { embedding });
    expect(await client.embed([])).toEqual([]);
  });

  it("embeds more texts than one request takes, and counts a bad one from the first", async () => {
    const [short, other] = EMBEDDED.cases;
    const filler = Array(2048).fill("a");
    const vectors = await client.embed([short.text, ...filler, other.text]);
    expect(vectors).toHaveLength(2050);
    expectClose(vectors[0], short);
    expectClose(vectors[2049], other);
    await expect(client.embed([...filler, "a", "word ".repeat(200)])).rejects.toMatchObject({
      code: "context_length_exceeded",
      param: "input[2049]",
      message: expect.stringContaining("input[2049]"),
    });
  });

  it.each(Object.entries(TASK_MODELS))("runs %s as transformers' pipeline does", async (task, model) => {
    for (const { body, reply } of RECORDED[model].cases) {
      const { inputs, parameters } = body;
      const results = await client.run(task, inLibraryTerms(inputs), inLibraryTerms(parameters));
      expect([results].flat(3)).toEqual([inLibraryTerms(reply, true)].flat(3));
    }
  });

  it("gives each task's results one shape, however many there are", async () => {
    const lengths = (result) => result.map(({ length }) => length);
    const question = { question: "What?", context: "The Light passes." };
    expect([
      (await client.run("question-answering", question)).length,
      lengths(await client.run("question-answering", [question, question], { topK: 2 })),
      lengths(await client.run("fill-mask", "The [MASK] passes.")),
      (await client.run("fill-mask", ["[MASK] [MASK]", "[MASK]"], { topK: 1 })).map(lengths),
      (await client.run("text-classification", "Light")).length,
      lengths(await client.run("text-classification", ["Light", "Ray"])),
    ]).toEqual([1, [2, 2], [5], [[1, 1], [1]], 3, [3, 3]]);
  });

  it("reranks, and classifies a picture", async () => {
    const { body, reply } = RECORDED.bert_rerank.cases[0];
    const best = reply.map(({ index, score }) => ({
      index,
      document: body.texts[index],
      score: expect.closeTo(score, 4),
    }));
    const input = { query: body.query, documents: body.texts };
    expect(await client.run("rerank", input, { topN: 3 })).toEqual(best.slice(0, 3));
    await expect(client.run("rerank", input, { truncate: false })).rejects.toThrow(/maximum context length/);
    for (const { file, candidate_labels: labels, hypothesis_template, result } of visionReference("clip").pipeline) {
      const [input, options] = [{ image: pictureFile(file), labels }, { hypothesisTemplate: hypothesis_template }];
      expect(await client.run("zero-shot-image-classification", input, options)).toEqual(inLibraryTerms(result, true));
    }
  });

  it("sends pictures as bytes or data URLs to the first model that sees, and keeps them in a session", async () => {
    const [before, , after] = PORTRAIT.messages[0].content;
    const between = [{ role: "user", content: [before, image(dataUrl(pictureFile("portrait.png"))), after] }];
    expect((await client.query(between, GREEDY)).text).toBe(PORTRAIT.greedyText);

    const bytes = pictureFile("landscape.png");
    const session = await client.createSession();
    const { text, promptTokens } = await client.query(asking(bytes), { ...GREEDY, session });
    expect([text, promptTokens]).toEqual([LANDSCAPE.greedyText, LANDSCAPE.ids.length]);
    const next = { role: "user", content: "Why?" };
    const whole = await client.query([...asking(bytes), { role: "assistant", content: text }, next], GREEDY);
    bytes.fill(0);
    expect(await client.query([next], { ...GREEDY, session })).toMatchObject({
      text: whole.text,
      promptTokens: whole.promptTokens,
    });
  });

  it.each([
    [() => client.query(asking("cat.png")), /content\.0\.image: expected a picture's bytes.*read a file/],
    [() => client.query(asking(Buffer.from("%PDF-1.7"))), /the picture is PDF; send a PNG/],
    [() => client.query(asking(`${api.url}/cat.png`)), /--picture-host/],
    [() => client.query(asking(pictureFile("portrait.png")), { model: "llama" }), /cannot see pictures/],
    [() => client.embed([1]), /a string or an array of strings/],
    [() => client.embed("x", { prompt_name: "query" }), /prompt_name/],
    [() => client.run("summarise", "x"), /expected one of rerank, text-classification/],
    [() => client.run("fill-mask", "[MASK]", { stride: 1 }), /stride/],
  ])("names the cause of bad input: %#", async (call, cause) => {
    await expect(call()).rejects.toMatchObject({ kind: "invalid", message: expect.stringMatching(cause) });
  });

  it("splits texts that one body cannot hold, stays with the first batch's model, and stops on a signal", async () => {
    const stop = new AbortController();
    const batches = [];
    const { url } = await listen(async (request, response) => {
      if (request.method === "GET") return response.end('{"data":[{"id":"m"}]}');
      const { model, input } = JSON.parse(Buffer.concat(await request.toArray()));
      if (batches.push([model, input.length]) === 3) return stop.abort(new Error("enough"));
      response.end(JSON.stringify({ model: "first", data: input.map(() => ({ embedding: "" })) }));
    });
    const stubbed = await connect(url);
    onTestFinished(() => stubbed.terminate());
    const long = "光".repeat(600_000);
    await expect(stubbed.embed(Array(7).fill(long), { signal: stop.signal })).rejects.toThrow("enough");
    expect(batches).toEqual([
      [undefined, 2],
      ["first", 2],
      ["first", 2],
    ]);
  });

  it("loads an encoder and a model that sees, and ends their calls when terminated", async () => {
    const [embedder, seer] = await Promise.all([load(encoder("bert_embed"), LOCAL), load(SEER, LOCAL)]);
    onTestFinished(() => Promise.all([embedder.terminate(), seer.terminate()]));
    expectClose(await embedder.embed(EMBEDDED.cases[1].text), EMBEDDED.cases[1]);
    await expect(embedder.query("x")).rejects.toMatchObject({ code: "wrong_task" });
    expect((await seer.query(asking(pictureFile("landscape2.png")), GREEDY)).text).toBe(OTHER_LANDSCAPE.greedyText);

    const running = [embedder.embed(Array(5000).fill("Light")), embedder.run("fill-mask", "[MASK]")];
    const ended = Promise.allSettled(running);
    await embedder.terminate();
    const outcomes = [...(await ended), ...(await Promise.allSettled([embedder.embed("x")]))];
    expect(outcomes.map(({ reason }) => reason.code)).toEqual(["terminated", "terminated", "terminated"]);
  });
});

describe("the commands", () => {
  const url = ["--url", api.url];

  it("chat about pictures, once or at a terminal", async () => {
    const piped = new Ringlet(["chat", ...url, "--image", picturePath("landscape.png")]);
    piped.child.stdin.end(QUESTION);
    const env = { NODE_OPTIONS: "--import data:text/javascript,process.stdin.isTTY=true" };
    const typed = new Ringlet(["chat", ...url, "--image", picturePath("portrait.png")], { env });
    async function type(line, answer) {
      typed.child.stdin.write(`${line}\n`);
      await typed.printed(answer);
    }
    await typed.printed(/Chatting with seer\n.*\/image FILE.*\[1 picture will go with the next message\]/s);
    await type("/image no\\ such.png", /\[cannot attach no such.png: there is no such file\]/);
    await type("/new", /\/new\r?\n.*> /s);
    await type(`/image '${picturePath("landscape2.png")}'`, /landscape2.*\[1 picture will go/s);
    await type(QUESTION, /\[12 tokens/);
    typed.child.stdin.end();
    expect([await piped.exited, piped.output]).toEqual([0, `${LANDSCAPE.greedyText}\n`]);
    expect([await typed.exited, typed.output]).toEqual([0, expect.stringContaining(OTHER_LANDSCAPE.greedyText)]);
  });

  it("refuse a file or a model that will not do", async () => {
    const huge = join(scratch(), "huge\x1b[31m.png");
    writeFileSync(huge, "");
    truncateSync(huge, 2 ** 30);
    const chat = (...args) => failure(["chat", ...url, "-p", "Hi", ...args]);
    expect(
      await Promise.all([
        chat("--image", huge),
        chat("--image", picturePath("portrait.png"), "--image", join(ROOT, "package.json")),
        chat("--image", picturePath("portrait.png"), "--model", "llama"),
        chat("--model", "bert_embed"),
      ]),
    ).toEqual([
      expect.stringMatching(/cannot attach .*huge \[31m.png: the picture is over the limit of 32 MiB/),
      expect.stringMatching(/cannot attach .*package.json: the picture is in no known format/),
      "ringlet: llama cannot see pictures; use --model seer\n",
      "ringlet: bert_embed is for embedding, and cannot chat; use --model llama\n",
    ]);
  });

  it("pass over a default that cannot do the job, and show what each model does", async () => {
    const file = join(scratch(), "a.txt");
    writeFileSync(file, PLAIN.messages[0].content);
    const commands = [["chat", "-p", "Hello", "--temperature", 0], ["eval", file], ["ls"], ["status"]];
    const [chat, evaluated, ls, status] = await Promise.all(commands.map((args) => run([...args, ...url])));
    const messages = [{ role: "user", content: "Hello" }];
    const { text } = await client.query(messages, { ...GREEDY, model: "llama" });
    expect(chat.output).toBe(`${text.replace(/\p{Cc}/gu, "")}\n`);
    expect(evaluated.output).toMatch(/^llama: \d+ tokens/);
    expect(ls.output).toMatch(/bert_embed .* embedding +default\n.*seer .* completion,vision\n/s);
    expect(status.output).toMatch(
      /^bert_embed \(none, context 96 tokens, for embedding\): ready\n.*\n.*\n +0 running, 0 waiting\n/,
    );
  });

  it("plan no KV for an encoder, and a model that sees with or without its tower", async () => {
    const [clip, blind] = await Promise.all([
      run(["plan", seeing("clip")]),
      run(["plan", SEER, "--no-pictures", "--memory", "1M", "--json"]),
    ]);
    expect(clip.output).toMatch(
      /^clip: 3 layers and \d that read pictures, as floats, for zero-shot-image-classification\nIts weights are .*\n.* and no KV:/,
    );
    const { capabilities, missing_bytes } = JSON.parse(blind.output);
    const seer = await open(SEER);
    await seer.close();
    const options = { quant: "int8", contextTokens: 1024, objective: "throughput" };
    const { reason } = forecast(seer, [{ bytes: 2 ** 20 + missing_bytes, device: "cpu" }], options);
    expect([capabilities, reason]).toEqual([["completion"], expect.stringMatching(/, or use --no-pictures$/)]);
  });

  it("suggest a first request that each kind of model answers", async () => {
    const lines = [/curl .*/.exec(api.process.output)[0]];
    for (const folder of ENCODERS.slice(1)) {
      const checkpoint = await open(folder);
      await checkpoint.close();
      const served = {
        checkpoint,
        text: textModelOf(checkpoint, 64),
        capabilities: capabilitiesOfModel(checkpoint.spec),
      };
      lines.push(curlLine(served, api.url, false));
    }
    const statuses = lines.map((line) => execSync(`${line} -s -o /dev/null -w '%{http_code}'`, { encoding: "utf8" }));
    expect(statuses).toEqual(ENCODERS.map(() => "200"));
  });
});

describe("the page", () => {
  useChromium();

  it("starts with the first model that generates, and has a picture answered as transformers does", async () => {
    const page = await openPage(api.url);
    await texts(page, ":is(#model, #picker)").toEqual(["llama", "llama\nseer"]);
    await page.selectOption("#picker", "seer");
    await page.setInputFiles("#picture-files", picturePath("landscape.png"));
    await say(page, QUESTION);
    await texts(page, ".turn:not([aria-busy]) .markdown").toEqual([LANDSCAPE.greedyText]);
  });
});

it("loads a model that sees without its tower", async () => {
  const { output } = await run(["load", SEER, "--name", "blind", "--no-pictures", "--url", api.url]);
  expect(output).toMatch(/^Loaded blind \(.*, for completion\)$/m);
});
