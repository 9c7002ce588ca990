// Pictures in chat, on tiny models against transformers. One gateway has three nodes, and loses two at the end.
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { beforeAll, describe, expect, it, vi } from "vitest";
import { MIB } from "../../shared/format.js";
import { fixture, readJson, scratch, tiny } from "../support/fixtures.js";
import { metricsOf } from "../support/metrics.js";
import { cardsOf, ringsOf } from "../support/models.js";
import { dataUrl, imagePart, pictureFile, recordedChat, SEEING, seeing, visionReference } from "../support/pictures.js";
import { failure, gateway, node, stopAll } from "../support/processes.js";

const [LANDSCAPE, OTHER_LANDSCAPE, PORTRAIT] = ["landscape.png", "landscape2.png", "portrait.png"];
/** Indexes of recorded chats. */
const [NO_PICTURE, ONE_PICTURE, SAME_BUT_FOR_PICTURE, TWO_PICTURES] = [0, 1, 2, 4];
const QUESTION = { type: "text", text: "What is in this picture?" };
const CLASSIFIERS = ["clip", "siglip"];
const TOOLS = [{ type: "function", function: { name: "look" } }];

let api, nodes, listed, unlisted;

/** Serves a picture, or redirects to `?to=`, or does what its path says. */
async function pictureHost() {
  const requests = [];
  const server = createServer((request, response) => {
    const { pathname, searchParams } = new URL(request.url, "http://host");
    requests.push(pathname);
    if (searchParams.has("to")) response.writeHead(302, { location: searchParams.get("to") }).end();
    else if (pathname === "/loop") response.writeHead(307, { location: "/loop" }).end();
    else if (pathname === "/missing") response.writeHead(404).end();
    else if (pathname === "/endless") response.write(Buffer.alloc(33 * MIB));
    else if (pathname === "/large") response.end(Buffer.alloc(30 * MIB));
    else if (pathname === "/dropped") response.write("\x89PNG", () => response.destroy());
    else response.end(pictureFile(LANDSCAPE));
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const host = `127.0.0.1:${server.address().port}`;
  return { server, requests, host, url: `http://${host}` };
}

/** Waits until each model that sees is spread over this many nodes. */
async function spreadOver(count) {
  async function check() {
    for (const family of SEEING)
      expect(await ringsOf(api, family)).toMatchObject([{ state: "ready", nodes: Array(count).fill({}) }]);
  }
  await vi.waitFor(check, { timeout: 90_000, interval: 50 });
}

beforeAll(async () => {
  [listed, unlisted] = await Promise.all([pictureHost(), pictureHost()]);
  const config = join(scratch(), "ringlet.yaml");
  const models = [{ model: seeing("llava"), name: "blind", pictures: false }, ...SEEING.map(seeing)];
  writeFileSync(config, JSON.stringify({ models }));
  api = await gateway(`--config=${config}`, ["--quant", "none", "--min-nodes", 3, "--picture-host", listed.host]);
  nodes = [..."abc"].map((name) => node(api.ring, name));
  await spreadOver(3);
  return () => {
    for (const { server } of [listed, unlisted]) server.close().closeAllConnections();
    return stopAll();
  };
});

const picture = (name, edition = "") => imagePart(dataUrl(pictureFile(name, edition)));
const user = (...content) => ({ role: "user", content });
const greedy = (messages, rest = {}) => ({ model: "idefics3", messages, temperature: 0, max_tokens: 12, ...rest });
const ask = (part, rest = {}) => api.chat(greedy([user(part, QUESTION)], { ignore_eos: true, ...rest }));
const textOf = ({ choices }) => choices[0].message.content;

async function expectRecorded(family, index, edition = "") {
  const { body, promptTokens, text } = recordedChat(family, index, edition);
  const reply = await api.openai.chat.completions.create(body);
  expect([reply.usage.prompt_tokens, textOf(reply)], `chat ${index}`).toEqual([promptTokens, text]);
  return reply.usage.prompt_tokens_details.cached_tokens;
}

/** How many pictures `action` made the gateway decode, and how many tiles it made the tower read. */
async function workOf(action, model = "idefics3") {
  const names = ["pictures_decoded_total", "picture_tiles_encoded_total"].map((name) => `${name}{model="${model}"}`);
  const before = await metricsOf(api);
  await action();
  const after = await metricsOf(api);
  return names.map((name) => after[name] - before[name]);
}

/** What the model makes of a chat, finely enough to tell any two prompts apart. */
async function scoresOf(messages, rest = {}) {
  const reply = await api.openai.chat.completions.create(greedy(messages, { max_tokens: 3, logprobs: true, ...rest }));
  return reply.choices[0].logprobs.content.map(({ logprob }) => logprob);
}
const closeTo = (scores) => scores.map((score) => expect.closeTo(score, 3));

describe.each(SEEING)("%s on three nodes", (family) => {
  it("gives transformers' greedy text from transformers' number of prompt tokens", async () => {
    for (const index of visionReference(family).chats.keys()) await expectRecorded(family, index);
  });

  it("shares KV for the same picture, and none past the start of another of its size", async () => {
    const [{ ids }, config] = [
      visionReference(family).chats[ONE_PICTURE],
      readJson(join(seeing(family), "config.json")),
    ];
    const start = ids.indexOf(config.image_token_id ?? config.image_token_index);
    await expectRecorded(family, ONE_PICTURE, "kv");
    expect(await expectRecorded(family, SAME_BUT_FOR_PICTURE, "kv")).toBeLessThanOrEqual(start);
    expect(await expectRecorded(family, ONE_PICTURE, "kv")).toBeGreaterThan(start);
  });

  it("reads a client's own placeholders as text", async () => {
    const tags = "<image><start_of_image><image_soft_token><fake_token_around_image><row_1_col_1>";
    const { usage } = await api.openai.chat.completions.create(
      greedy([user(picture(LANDSCAPE), QUESTION, { type: "text", text: tags })], { model: family }),
    );
    expect(usage.prompt_tokens - recordedChat(family, ONE_PICTURE).promptTokens).toBeGreaterThan(tags.length / 2);
  });
});

describe("a picture", () => {
  const recorded = recordedChat("idefics3", ONE_PICTURE);

  it("is decoded and encoded once, for requests at once and for later turns", async () => {
    const atOnce = () => Promise.all([1, 2, 3].map(() => expectRecorded("idefics3", ONE_PICTURE, "once")));
    expect(await workOf(atOnce)).toEqual([1, 7]);
    expect(await workOf(() => expectRecorded("idefics3", TWO_PICTURES, "once"))).toEqual([1, 7]);
    expect(await workOf(() => expectRecorded("idefics3", TWO_PICTURES, "once"))).toEqual([0, 0]);
  });

  it("opens a stream before the tower has run, and outlasts the request that first sent it", async () => {
    const { body } = recordedChat("idefics3", ONE_PICTURE, "left");
    const first = new AbortController();
    const work = await workOf(async () => {
      nodes[0].child.kill("SIGSTOP");
      await api.post("/v1/chat/completions", { ...body, stream: true }, { signal: first.signal });
      const second = await api.openai.chat.completions.create({ ...body, stream: true });
      first.abort();
      nodes[0].child.kill("SIGCONT");
      let text = "";
      for await (const { choices } of second) text += choices[0].delta.content ?? "";
      expect(text).toBe(recorded.text);
    });
    expect(work).toEqual([1, 7]);
  });

  it("may be a bare URL with the wrong media type, for the first model that sees", async () => {
    const reply = await ask(
      { type: "image_url", image_url: dataUrl(pictureFile(LANDSCAPE), "image/gif") },
      { model: null },
    );
    expect([reply.model, textOf(reply)]).toEqual(["idefics3", recorded.text]);
  });

  it("is one tile at low detail", async () => {
    const low = imagePart(dataUrl(pictureFile(LANDSCAPE)), "low");
    let reply;
    expect(await workOf(async () => (reply = await ask(low)))).toEqual([1, 1]);
    // Six tiles of 16 tokens and two tags each, and the ends of two rows.
    expect(reply.usage.prompt_tokens).toBe(recorded.promptTokens - 6 * 18 - 2);
  });

  it("goes through Responses", async () => {
    const content = [
      { type: "input_image", image_url: dataUrl(pictureFile(LANDSCAPE)), detail: "auto" },
      { ...QUESTION, type: "input_text" },
    ];
    const request = { input: [user(...content)], temperature: 0, max_output_tokens: 12, ignore_eos: true };
    const { usage, output_text } = await api.openai.responses.create(request);
    expect([usage.input_tokens, output_text]).toEqual([recorded.promptTokens, recorded.text]);
  });

  it("serves every choice, and a reply under a schema", async () => {
    const { choices } = await ask(picture(LANDSCAPE), { n: 3 });
    expect(choices.map(({ message }) => message.content)).toEqual(Array(3).fill(recorded.text));
    const response_format = { type: "json_schema", json_schema: { name: "a", schema: { enum: [1, 2] } } };
    const ruled = (name) => scoresOf([user(picture(name), QUESTION)], { response_format });
    expect(await ruled(LANDSCAPE)).not.toEqual(closeTo(await ruled(OTHER_LANDSCAPE)));
  });

  it("is seen when a message is continued", async () => {
    const begun = (name) => [user(picture(name), QUESTION), { role: "assistant", content: "It", prefix: true }];
    expect(await scoresOf(begun(LANDSCAPE))).not.toEqual(closeTo(await scoresOf(begun(OTHER_LANDSCAPE))));
  });

  it("keeps its place when messages are merged, also in a chat that another process renders", async () => {
    const rest = { model: "gemma3" };
    const [first, second] = [picture(LANDSCAPE), picture(PORTRAIT)];
    const empty = Array(40).fill(user());
    const whole = await scoresOf([user(first, second, QUESTION)], rest);
    expect(await scoresOf([user(first), ...empty, user(second, QUESTION)], rest)).toEqual(closeTo(whole));
    expect(await scoresOf([user(second), user(first, QUESTION)], rest)).not.toEqual(closeTo(whole));
  });

  it("stays with its call when tool results come in another order", async () => {
    const call = (id) => ({ id, type: "function", function: { name: "look", arguments: "{}" } });
    const result = (id, name) => ({ role: "tool", tool_call_id: id, content: [picture(name)] });
    const opening = [user(QUESTION), { role: "assistant", tool_calls: [call("a"), call("b")] }];
    const scores = (...results) => scoresOf([...opening, ...results], { model: "gemma3", tools: TOOLS });
    const inOrder = await scores(result("a", LANDSCAPE), result("b", PORTRAIT));
    expect(await scores(result("b", PORTRAIT), result("a", LANDSCAPE))).toEqual(closeTo(inOrder));
    expect(await scores(result("a", PORTRAIT), result("b", LANDSCAPE))).not.toEqual(closeTo(inOrder));

    const output = (call_id, name) => ({
      type: "function_call_output",
      call_id,
      output: [{ type: "input_image", image_url: dataUrl(pictureFile(name, "output")) }],
    });
    const input = [{ type: "function_call", call_id: "a", name: "look", arguments: "{}" }, output("a", PORTRAIT)];
    const respond = () => api.openai.responses.create({ model: "gemma3", input, max_output_tokens: 1 });
    expect(await workOf(respond, "gemma3")).toEqual([1, 1]);
  });

  it("may take a body far past the limit on text, however its JSON is escaped", async () => {
    const { body, text } = recordedChat("idefics3", TWO_PICTURES, "\xff".repeat(1.5 * MIB));
    expect(textOf(await api.chat(JSON.stringify(body).replaceAll("/", "\\/")))).toBe(text);
  });

  it("is fetched from a listed host, through a redirect", async () => {
    expect(textOf(await ask(imagePart(`${listed.url}/first?to=/second`)))).toBe(recorded.text);
    expect(listed.requests.slice(-2)).toEqual(["/first", "/second"]);
  });
});

describe("errors", () => {
  const PART = "messages[0].content[0]";
  const refusal = (param, code, words) => ({
    status: 400,
    error: { param, code, message: expect.stringContaining(words) },
  });
  const cutShort = dataUrl(pictureFile(LANDSCAPE).subarray(0, 6000));

  it.each([
    ["a file that is cut short", () => cutShort, "image_parse_error", "damaged or cut short"],
    ["SVG", () => dataUrl(Buffer.from("<svg/>")), "invalid_image_format", "is SVG"],
    ["too many bytes", () => dataUrl(Buffer.alloc(32 * MIB + 1)), "image_too_large", "32 MiB"],
    ["a data URL that is not base64", () => "data:image/png,x", "invalid_image_url", "must be in base64"],
    ["a file's URL", () => `file://${fixture("pictures/plain.jpg")}`, "invalid_image_url", "expected a data URL"],
    ["a host that is not listed", () => unlisted.url, "invalid_image_url", "--picture-host 127.0.0.1:"],
    ["a redirect off the list", () => `${listed.url}?to=${unlisted.url}`, "invalid_image_url", "it redirects to 127"],
    ["a listed host as a user name", () => `http://${listed.host}@${unlisted.host}`, "invalid_image_url", "fetches no"],
    ["endless redirects", () => `${listed.url}/loop`, "invalid_image_url", "more than 5 times"],
    ["a picture that is not there", () => `${listed.url}/missing?key=hush`, "invalid_image_url", "status 404"],
    ["a download that breaks", () => `${listed.url}/dropped?key=hush`, "invalid_image_url", "could not be fetched"],
    ["an endless download", () => `${listed.url}/endless`, "image_too_large", "32 MiB"],
  ])("name the part for %s, before a stream opens", async (_, url, code, words) => {
    const reply = await ask(imagePart(url()), { stream: true });
    expect(reply).toMatchObject(refusal(PART, code, words));
    expect(unlisted.requests).toEqual([]);
    expect(reply.error.message + api.process.output).not.toContain("hush");
  });

  it("limit what one request downloads", async () => {
    const { error } = await api.chat(greedy([user(...Array(5).fill(imagePart(`${listed.url}/large`)))]));
    expect(error).toMatchObject({ code: "image_too_large", message: expect.stringContaining("may download 128 MiB") });
  });

  it("come from a picture's header when it cannot fit the context", async () => {
    const reply = await api.chat(greedy([user(...Array(8).fill(imagePart(cutShort)))]));
    expect(reply).toMatchObject(refusal("messages", "context_length_exceeded", "maximum context length is 1024"));
  });

  it.each([
    [[user(...Array(129).fill(imagePart("data:,")))], "messages[0].content[128]", "too_many_images", "128 pictures"],
    [[{ role: "system", content: [imagePart("data:,")] }], PART, "invalid_value", "only in a user's message"],
    [[user({ type: "image_url" })], `${PART}.image_url`, "missing_required_parameter", "Missing"],
    [[user({ type: "input_audio" })], `${PART}.type`, "invalid_value", "not audio or files"],
  ])("are given for bad parts: %#", async (messages, ...expected) => {
    expect(await api.chat(greedy(messages))).toMatchObject(refusal(...expected));
  });

  it("say that no files are stored", async () => {
    const reply = await api.json("/v1/responses", { input: [user({ type: "input_image", file_id: "file-1" })] });
    expect(reply).toMatchObject(refusal("input[0].content[0].file_id", "unsupported_parameter", "as a data URL"));
  });

  it("hold text to 4 MiB, even if it looks like a picture", async () => {
    const long = dataUrl(Buffer.alloc(3 * MIB));
    for (const rest of [{ messages: [user({ type: "text", text: long })] }, { metadata: { image_url: long } }])
      expect(await ask(picture(LANDSCAPE), rest)).toMatchObject({ status: 413, error: { code: "body_too_large" } });
  });

  it("name a model that sees, when one is served without its tower", async () => {
    const words = `'pictures: false'. Ask for the model "idefics3".`;
    const { body, text } = recordedChat("llava", NO_PICTURE);
    expect(await ask(picture(LANDSCAPE), { model: "blind" })).toMatchObject(
      refusal(PART, "image_input_unsupported", words),
    );
    expect(textOf(await api.chat({ ...body, model: "blind" }))).toBe(text);
    expect((await cardsOf(api))[0].capabilities).toEqual(["completion"]);
  });

  it("say what a listed host looks like", async () => {
    expect(await failure(["serve", tiny("llama"), "--picture-host", "https://a.example/b"])).toContain(
      "Expected a host",
    );
  });
});

describe("when a node is killed", () => {
  beforeAll(() => api.post("/models/unload", { model: "blind" }));

  /** Kills a frozen node once the gateway shows that work is waiting for it. */
  async function kill(victim) {
    await expect.poll(async () => (await metricsOf(api))['sequences_running{model="idefics3"}']).toBeGreaterThan(0);
    victim.child.kill("SIGKILL");
  }

  it("a reply goes on unchanged, and its pictures are not encoded again", async () => {
    const body = { ...recordedChat("idefics3", TWO_PICTURES).body, max_tokens: 450 };
    const expected = textOf(await api.chat(body));
    const work = await workOf(async () => {
      let [text, chunks] = ["", 0];
      for await (const { choices } of await api.openai.chat.completions.create({ ...body, stream: true })) {
        text += choices[0].delta.content ?? "";
        if (++chunks !== 5) continue;
        nodes[1].child.kill("SIGSTOP");
        await kill(nodes[1]);
      }
      expect(text).toBe(expected);
    });
    expect(work).toEqual([0, 0]);
    await spreadOver(2);
  });

  it("tiles that were in the tower are read by the node that is left", async () => {
    nodes[2].child.kill("SIGSTOP");
    await Promise.all([expectRecorded("idefics3", TWO_PICTURES, "tower"), kill(nodes[2])]);
    await spreadOver(1);
  });

  it.each(SEEING)("%s on one node equals transformers", async (family) => {
    for (const index of visionReference(family).chats.keys()) await expectRecorded(family, index, "one node");
  });
});

describe("zero-shot-image-classification", () => {
  const PATH = "/v1/tasks/zero-shot-image-classification";
  const base64 = (name) => pictureFile(name).toString("base64");
  const classify = async (model, inputs, parameters) => (await api.post(PATH, { model, inputs, parameters })).json();
  const near = (result) => result.map(({ label, score }) => ({ label, score: expect.closeTo(score, 4) }));

  // Loaded only now that one node is left, since each node starts a process for each model.
  beforeAll(() => Promise.all(CLASSIFIERS.map((name) => api.post("/models/load", { model: seeing(name) }))));

  it.each(CLASSIFIERS)("of %s equals transformers' pipeline, for one picture or several", async (model) => {
    const { pipeline } = visionReference(model);
    for (const { file, result, ...parameters } of pipeline)
      expect(await classify(model, base64(file), parameters)).toEqual(near(result));
    const [first, , third] = pipeline;
    const inputs = [listed.url, dataUrl(pictureFile(third.file, "-".repeat(13 * MIB)))];
    const results = await classify(model, inputs, { candidate_labels: first.candidate_labels });
    expect(results).toEqual([near(first.result), near(third.result)]);
  });

  it("reads CLIP's text up to its first end token, and SigLIP's first 64 tokens without punctuation", async () => {
    const long = "light ".repeat(80);
    for (const [model, ...candidate_labels] of [
      ["clip", "a prism", "A Prism<|endoftext|> of glass"],
      ["siglip", "a prism", "A <Prism>!"],
      ["siglip", long, `${long} of glass`],
    ]) {
      const [one, other] = await classify(model, base64(PORTRAIT), { candidate_labels, hypothesis_template: "{}" });
      expect(one.score).toBeCloseTo(other.score, 5);
    }
  });

  it.each([
    [base64(PORTRAIT), {}, "parameters.candidate_labels", "missing_required_parameter"],
    [
      base64(PORTRAIT),
      { candidate_labels: ["a ".repeat(80)] },
      "parameters.candidate_labels[0]",
      "context_length_exceeded",
    ],
    [
      base64(PORTRAIT),
      { candidate_labels: ["a"], hypothesis_template: "a" },
      "parameters.hypothesis_template",
      "invalid_value",
    ],
    [[base64(PORTRAIT), "a cat"], { candidate_labels: ["a"] }, "inputs[1]", "invalid_image_format"],
    [Array(129).fill(""), { candidate_labels: ["a"] }, "inputs", "invalid_value"],
  ])("names the field at fault: %#", async (inputs, parameters, param, code) => {
    expect(await classify("clip", inputs, parameters)).toMatchObject({ error: { param, code } });
  });
});

it("forgets a model's pictures when it is unloaded", async () => {
  expect((await metricsOf(api))['picture_cache_bytes{model="llava"}']).toBeGreaterThan(0);
  expect((await api.post("/models/unload", { model: "llava" })).status).toBe(200);
  expect((await api.post("/models/load", { model: seeing("llava") })).status).toBe(200);
  expect((await metricsOf(api))['picture_cache_bytes{model="llava"}']).toBe(0);
});
