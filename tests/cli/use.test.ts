// chat and eval, and the flags that set a gateway's defaults.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { readTexts } from "../../cli/eval/evaluate.js";
import { missingBackend } from "../../shared/platform.js";
import { copyOfTiny, logitsOf, ROOT, referenceOf, scratch } from "../support/fixtures.js";
import { listen } from "../support/hub.js";
import { failure, run, serve } from "../support/processes.js";

function saved(name, content) {
  const file = join(scratch(), name);
  writeFileSync(file, content);
  return file;
}

describe("a model that recommends greedy sampling", async () => {
  const folder = copyOfTiny("llama");
  writeFileSync(join(folder, "generation_config.json"), JSON.stringify({ do_sample: true, temperature: 2, top_k: 1 }));
  const { prompt, greedyText } = referenceOf("llama");
  const stop = /[a-z]{2}/.exec(greedyText.slice(5))[0];
  const api = await serve(folder, ["--quant", "none", "--model-sampling", "--default-completion-stop", stop]);

  it("is served so with --model-sampling, and --default-completion-stop cuts its completions", async () => {
    const request = { prompt, max_tokens: 40, ignore_eos: true };
    expect(await api.text({ ...request, stop: [] })).toBe(greedyText);
    expect(await api.text(request)).toBe(greedyText.slice(0, greedyText.indexOf(stop)));
  });

  it("is loaded so with modelSampling", async () => {
    const { load } = await import(`${ROOT}/dist/client/index.js`);
    const client = await load(folder, {
      quant: "none",
      device: "cpu",
      threads: 1,
      cacheDir: scratch(),
      modelSampling: true,
    });
    const { text } = await client.query("Once", { maxTokens: 20 }).finally(() => client.terminate());
    expect(text).toBe(await api.text({ prompt: "Once", max_tokens: 20, temperature: 0, stop: [] }));
    expect(client.recommendedSampling).toEqual({ temperature: 2, topK: 1 });
  });

  it("is evaluated through --url, with transformers' loss", async () => {
    const file = saved("a.txt", "DEFINITIONS\n\nDEFIN. I");
    const { tokens, loss } = JSON.parse((await run(["eval", file, "--url", `${api.url}/v1`, "--json"])).output);
    const logits = logitsOf("llama");
    const scores = prompt
      .slice(1, tokens + 1)
      .map((id, row) => Math.log(logits[row].reduce((sum, x) => sum + Math.exp(x), 0)) - logits[row][id]);
    expect(loss).toBeCloseTo(scores.reduce((a, b) => a + b) / scores.length, 4);
  });
});

describe("chat MODEL --url", () => {
  async function stubGateway() {
    const card = { id: "alias", root: "acme/tiny", recommended_sampling: { temperature: 0.7, top_k: 20, min_p: 0.1 } };
    const bodies = [];
    const { url } = await listen(async (request, response) => {
      if (request.method === "GET") return response.end(JSON.stringify({ data: [card] }));
      bodies.push(JSON.parse(Buffer.concat(await request.toArray())));
      const usage = { prompt_tokens: 1, completion_tokens: 1, prompt_tokens_details: { cached_tokens: 0 } };
      const chunk = { choices: [{ delta: { content: "Hi" }, finish_reason: "stop" }], usage };
      response.end(`data: ${JSON.stringify(chunk)}\n\ndata: [DONE]\n\n`);
    });
    return { url, bodies, env: { HF_HUB_OFFLINE: "1" } };
  }

  it("uses the gateway, with the model's recommended settings where its flags give none", async () => {
    const { url, bodies, env } = await stubGateway();
    const { output } = await run(["chat", "Acme/Tiny@main", "--url", url, "-p", "Hello", "--top-k", 5], { env });
    expect([output, bodies]).toMatchObject(["Hi\n", [{ temperature: 0.7, top_k: 5, min_p: 0.1 }]]);
  });

  it("refuses a gateway that serves another model", async () => {
    const { url, env } = await stubGateway();
    expect(await failure(["chat", "acme/big", "--url", url, "-p", "Hello"], { env })).toMatch(
      /serves alias, not acme\/big/,
    );
  });
});

describe("eval's files", () => {
  it.each([
    ["a.txt", "one\ntwo\0", /has a NUL character in line 2/],
    ["a.txt", Buffer.from("one", "utf16le"), /UTF-16 with no byte-order mark/],
    ["a.txt", Buffer.from("a\r\nrivière", "latin1"), /not UTF-8 text \(see line 2\)/],
    ["a.jsonl", '[\n  {"text": "a"}\n]', /is a JSON array, not JSON Lines/],
    ["a.json", '[{"text": "a"}]', /is a JSON array, not JSON Lines/],
    ["a.jsonl", '{\r\n  "text": "a"\r\n}', /is indented JSON, not JSON Lines/],
  ])("are refused with the cause: %s %#", async (name, content, message) => {
    await expect(readTexts(saved(name, content))).rejects.toThrow(message);
  });

  it.each([
    ["a.txt", "a \uFFFD b", ["a \uFFFD b"]],
    ["a.json", '{\n  "name": "a"\n}', ['{\n  "name": "a"\n}']],
    ["a.json", '{"messages": []}', ['{"messages": []}']],
    ["a.json", '{"text": "NaN", "score": NaN}\n{"text": "b"}\n', ["NaN", "b"]],
  ])("are read: %s", async (name, content, documents) => {
    expect(await readTexts(saved(name, content))).toEqual(documents);
  });
});

it("sends nobody to a GPU backend that their system lacks", () => {
  const arm = { platform: "linux", arch: "arm64" };
  for (const kind of ["cuda", "webgpu"]) {
    expect(missingBackend(kind, arm)).toMatch(/neither CUDA nor WebGPU for Linux on Arm; use --device cpu$/);
    expect(missingBackend(kind, { platform: "linux", arch: "x64" })).toBeUndefined();
  }
  const mac = { platform: "darwin", arch: "arm64" };
  expect([missingBackend("cuda", mac), missingBackend("webgpu", mac)]).toEqual([
    expect.stringMatching(/use --device webgpu/),
    undefined,
  ]);
});
