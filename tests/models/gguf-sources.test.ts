// The ways to name a GGUF model, and what a ring fetches of it.
import { createHash } from "node:crypto";
import { cpSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, it } from "vitest";
import { GatewaySource } from "../../shared/checkpoint/gateway.js";
import { filesInRepository, filesOf } from "../../shared/checkpoint/gguf/files.js";
import { isHubId } from "../../shared/checkpoint/open-hub.js";
import { collect } from "../../shared/checkpoint/store.js";
import { sourceBytes } from "../../shared/model/footprint.js";
import { unitsOf } from "../../shared/model/weights.js";
import { sum } from "../../shared/sum.js";
import { parseAddress } from "../../shared/wire/address.js";
import { fixture, logitsOf, maxDifference, open, referenceOf, scratch, tiny } from "../support/fixtures.js";
import { changedGguf, ggufOf } from "../support/gguf.js";
import { COMMIT, REPO, startHub } from "../support/hub.js";
import { gateway, node, run } from "../support/processes.js";

const part = (number) => `tiny-Q4_K_M-0000${number}-of-00002.gguf`;
const SPLIT = { [part(1)]: join(tiny("gguf_llama"), part(1)), [part(2)]: join(tiny("gguf_llama"), part(2)) };
const SMALL = ggufOf("gguf_mistral");
const filesIn = async (model) => Object.keys((await model).manifest.files).filter((name) => name !== "tokenizer.json");

/** A folder with a copy of a file under each name. */
function folderOf(files, folder = scratch()) {
  for (const [name, source] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    cpSync(source, join(folder, name));
  }
  return folder;
}

const inFolder = (folder, files) =>
  Object.fromEntries(Object.entries(files).map(([name, path]) => [`${folder}/${name}`, path]));

describe("on this machine", () => {
  it("is one model by either part and by its folder", async () => {
    const folder = folderOf({ ...SPLIT, "tiny-Q8_0.gguf": SMALL, "config.json": join(tiny("llama"), "config.json") });
    const cacheDir = scratch();
    const models = [];
    for (const path of [part(1), part(2), "."]) models.push((await open(join(folder, path), {}, cacheDir)).manifest);
    expect(new Set(models.map(({ fingerprint }) => fingerprint)).size).toBe(1);
    expect(models[1]).toMatchObject({ name: "tiny-Q4_K_M.gguf", quantisation: "Q4_K_M" });
    expect((await open(join(folder, "tiny-Q8_0.gguf"))).manifest.fingerprint).not.toBe(models[0].fingerprint);
    expect(await filesIn(open(folderOf(inFolder("Q4_K_M", SPLIT))))).toEqual(Object.keys(SPLIT));
  });

  it("may have any name, and be a link", async () => {
    const path = join(scratch(), "mein Modell ö (1).gguf");
    symlinkSync(SMALL, path);
    const model = await open(path);
    const [file] = await filesIn(model);
    expect(await collect(model.read(file, 100, 200))).toEqual(readFileSync(SMALL).subarray(100, 200));
  });

  it.each([
    [{ [part(2)]: SPLIT[part(2)] }, part(2), /00001-of-00002.gguf is missing/],
    [{ "a.gguf": SPLIT[part(1)] }, "a.gguf", /a.gguf says that it is part 1 of 2; the parts must keep their names/],
    [{ ...SPLIT, [part(2)]: SPLIT[part(1)] }, part(1), /00002-of-00002.gguf says that it is part 1 of 2/],
    [
      { "a-Q4_K_M.gguf": SMALL, "b-Q4_K_M.gguf": SMALL },
      ".",
      /several models; name one of a-Q4_K_M.gguf, b-Q4_K_M.gguf/,
    ],
    [{ "mmproj.gguf": fixture("gguf/llava/mmproj-model-f16.gguf") }, "mmproj.gguf", /it is a projector/],
    [{ "notes.txt": fixture("opticks.txt") }, "notes.txt", /notes.txt does not begin as a GGUF file does/],
  ])("is refused with the cause: %#", async (files, name, message) => {
    await expect(open(join(folderOf(files), name))).rejects.toThrow(message);
  });
});

describe("a repository's names", () => {
  const names = [
    "BF16/M-BF16-00001-of-00002.gguf",
    "BF16/M-BF16-00002-of-00002.gguf",
    "M-Q4_K_M.gguf",
    "M-UD-Q4_K_XL.gguf",
    "M-Q2_K_L.gguf",
    "M-Q2_K.gguf",
    "M.f16.gguf",
    "M-IQ2_M.gguf",
    "imatrix.gguf",
    "mmproj-BF16.gguf",
    "mmproj-F16.gguf",
    "mtp-M-Q4_K_M.gguf",
  ];

  it.each([
    [undefined, "M-Q4_K_M.gguf"],
    ["latest", "M-Q4_K_M.gguf"],
    ["q2_k", "M-Q2_K.gguf"],
    ["F16", "M.f16.gguf"],
    ["BF16", names[0]],
    ["Q4_K_XL", "M-UD-Q4_K_XL.gguf"],
    ["UD-Q4_K_XL", "M-UD-Q4_K_XL.gguf"],
    ["M-Q2_K_L.gguf", "M-Q2_K_L.gguf"],
  ])("give the tag %s its file", (tag, file) => {
    const { parts, projectors } = filesInRepository(names, tag);
    expect([parts[0], projectors[0]]).toEqual([file, "mmproj-F16.gguf"]);
  });

  it("tell a model that was made with an importance matrix from the matrix", () => {
    expect(filesInRepository(["a-imatrix.gguf", "a-MTP-Q4_0-imatrix.gguf"], undefined).parts).toEqual([
      "a-MTP-Q4_0-imatrix.gguf",
    ]);
  });

  it("default to Q8_0, and then to a type that works", () => {
    expect(filesInRepository(["m-IQ1_S.gguf", "m-Q5_0.gguf", "m-Q8_0.gguf"], undefined).parts).toEqual(["m-Q8_0.gguf"]);
    expect(filesInRepository(["m-IQ1_S.gguf", "m-Q5_0.gguf"], undefined).parts).toEqual(["m-Q5_0.gguf"]);
  });

  it("pair a projector with one of several models by its name, or if it has none", () => {
    const mixed = [
      "gemma-3-4b-it-Q4_K_M.gguf",
      "llama-8b-Q4_0.gguf",
      "mmproj-gemma-3-4b-it-f16.gguf",
      "mmproj-model-f16.gguf",
    ];
    expect(mixed.slice(0, 2).map((model) => filesOf(model, mixed).projectors)).toEqual([
      [mixed[2], mixed[3]],
      [mixed[3]],
    ]);
  });
});

describe("on the hub", () => {
  async function repository() {
    const spoil = (tensor) => (tensor.name === "blk.1.attn_q.weight" ? { ...tensor, dtype: "IQ2_XS" } : tensor);
    const folder = folderOf({
      ...inFolder("Q4_K_M", SPLIT),
      "tiny-Q4_0.gguf": SMALL,
      "tiny-IQ2_XS.gguf": await changedGguf(SMALL, {}, spoil),
    });
    writeFileSync(join(folder, "config.json"), '{"model_type": "llama"}');
    return startHub(folder);
  }

  it("is chosen by its tag, and pinned", async () => {
    const hub = await repository();
    const cacheDir = scratch();
    expect(await filesIn(open(REPO, hub.env, cacheDir))).toEqual(Object.keys(inFolder("Q4_K_M", SPLIT)));
    const { manifest } = await open(`${REPO}:q4_0`, hub.env, cacheDir);
    expect(manifest).toMatchObject({ name: `${REPO}:q4_0`, quantisation: "Q4_0", hub: { commit: COMMIT } });
    expect(await filesIn(open(`hf.co/${REPO}:Q4_0@v1`, hub.env))).toEqual(["tiny-Q4_0.gguf"]);
    expect((await open(`${REPO}:q4_0`, { HF_HUB_OFFLINE: "1" }, cacheDir)).manifest).toEqual(manifest);
  });

  it("lists the tags for one that is unknown, and those that work for one that does not", async () => {
    const { env } = await repository();
    await expect(open(`${REPO}:Q9`, env)).rejects.toThrow(/no tag "Q9"; its tags are Q4_K_M, IQ2_XS, Q4_0$/);
    await expect(open(`${REPO}:IQ2_XS`, env)).rejects.toThrow(
      /"blk.1.attn_q.weight" in tiny-IQ2_XS.gguf is IQ2_XS, which is not supported; these tags would work: Q4_K_M, Q4_0$/,
    );
    await expect(open("qwen3:30b", env)).rejects.toThrow(/write ollama:qwen3:30b/);
    await expect(open("models/mistyped.gguf", env)).rejects.toThrow(/there is no such file/);
    await expect(open("acme/other:Q4_0", env)).rejects.toThrow(/not found on the hub/);
    await expect(open(`${REPO}:Q4_0`, (await startHub(tiny("qwen3"))).env)).rejects.toThrow(
      /no GGUF files.*leave the tag out/,
    );
  });

  it.each([REPO, `${REPO}:Q4_K_M`])("opens %s from the Hugging Face cache with no network", async (reference) => {
    const home = scratch();
    const repo = join(home, "hub/models--acme--tiny");
    folderOf(SPLIT, join(repo, "snapshots", COMMIT));
    mkdirSync(join(repo, "refs"));
    writeFileSync(join(repo, "refs/main"), COMMIT);
    expect(await filesIn(open(reference, { HF_HOME: home, HF_HUB_OFFLINE: "1" }))).toEqual(Object.keys(SPLIT));
  });

  it("is planned from its headers, and served by three nodes that each fetch only their own tensors", async () => {
    const reference = `${REPO}:Q4_K_M`;
    const hubs = [await repository(), await repository(), await repository(), await repository()];
    const envOf = (index) => ({ env: { ...hubs[index].env, HF_HOME: scratch() } });
    const model = await open(tiny("gguf_llama"));
    const plan = JSON.parse((await run(["plan", reference, "--json"], envOf(3))).output);
    expect(plan).toMatchObject({ quant: "auto", quantisation: "Q4_K_M", download_bytes: sourceBytes(model) });
    expect(plan.requantised).toEqual([expect.stringMatching(/F16/)]);
    expect(sum(hubs[3].requests.map(({ start, end }) => end - start))).toBeLessThan(sourceBytes(model) / 3);

    const api = await gateway(reference, ["--min-nodes", 3], envOf(3));
    for (const index of [0, 1, 2]) node(api.ring, `n${index}`, ["--no-prefetch"], envOf(index));
    await api.ready(3);
    await api.process.printed(/1% of its weights \(F16\) are floats in the file, and are rounded to int8/);
    for (const { id, layers } of (await api.topology()).nodes) {
      const fetched = sum(hubs[Number(id.slice(1))].requests.map(({ start, end }) => end - start));
      expect(fetched, id).toBe(sourceBytes(model, unitsOf(model.spec, layers)));
    }
    expect((await api.openai.models.list()).data).toMatchObject([
      { id: reference, quant: "auto", quantisation: "Q4_K_M" },
    ]);

    const { prompt } = referenceOf("gguf_llama");
    const { choices } = await api.complete({ prompt, max_tokens: 0, echo: true, logprobs: 0 });
    const expected = logitsOf("gguf_llama")
      .slice(0, -1)
      .map((row, at) => row[prompt[at + 1]] - Math.log(sum([...row].map(Math.exp))));
    expect(maxDifference(choices[0].logprobs.token_logprobs.slice(1), expected)).toBeLessThan(0.2);

    const { fingerprint } = (await open(reference, hubs[3].env)).manifest;
    const source = new GatewaySource(fingerprint, parseAddress(api.ring), {});
    expect(String(await collect(source.read(`Q4_K_M/${part(1)}`, 0, 4)))).toBe("GGUF");
    for (const other of ["tiny-Q4_0.gguf", "config.json", `../${part(1)}`]) {
      await expect(collect(source.read(other, 0, 4))).rejects.toThrow(/not one of the model's files/);
    }
    await source.close();
  });
});

describe("in Ollama's store", () => {
  function pull(store, path, files) {
    const layers = Object.entries(files).map(([kind, source]) => {
      const digest = createHash("sha256").update(readFileSync(source)).digest("hex");
      folderOf({ [`blobs/sha256-${digest}`]: source }, store);
      return { mediaType: `application/vnd.ollama.image.${kind}`, digest: `sha256:${digest}` };
    });
    mkdirSync(dirname(join(store, "manifests", path)), { recursive: true });
    writeFileSync(join(store, "manifests", path), JSON.stringify({ schemaVersion: 2, layers }));
  }
  const store = scratch();
  const env = { OLLAMA_MODELS: store };
  const text = fixture("opticks.txt");
  pull(store, "registry.ollama.ai/library/tiny/latest", { model: SMALL, license: text, system: text });
  const params = join(scratch(), "params");
  writeFileSync(params, '{"temperature": 0.7, "top_k": 20, "stop": ["x"]}');
  pull(store, "registry.ollama.ai/library/tiny/base", { model: ggufOf("gguf_gpt2"), template: text, params });
  pull(store, "registry.ollama.ai/library/tiny/lora", { model: SMALL, adapter: text });
  pull(store, "registry.ollama.ai/someone/llava/7b", {
    model: fixture("gguf/llava/tiny-F16.gguf"),
    projector: fixture("gguf/llava/mmproj-model-f16.gguf"),
  });
  pull(store, "hf.co/acme/tiny/Q5_1", { model: ggufOf("gguf_qwen3") });

  it("is found by the name that Ollama lists", async () => {
    const said = [];
    const { manifest } = await open("ollama:tiny", env, scratch(), (line) => said.push(line));
    expect(manifest).toMatchObject({ name: "ollama:tiny", quantisation: "Q4_0" });
    expect(said).toEqual([expect.stringMatching(/system prompt in its Modelfile is not used/)]);
    expect((await open("ollama:someone/llava:7b", env)).spec.tower).toBeDefined();
    expect((await open("ollama:hf.co/acme/tiny:q5_1", env)).manifest.quantisation).toBe("Q5_1");
  });

  it("recommends its Modelfile's sampling, and says when its only template is Ollama's", async () => {
    const said = [];
    const { texts } = await open("ollama:tiny:base", env, scratch(), (line) => said.push(line));
    expect(JSON.parse(texts["generation_config.json"])).toMatchObject({ temperature: 0.7, top_k: 20 });
    expect(said).toEqual([expect.stringMatching(/only in Ollama's own language.*--chat-template/)]);
  });

  it.each([
    [
      "ollama:tiny:8b",
      /has not pulled it; it has hf.co\/acme\/tiny:Q5_1, tiny:base, tiny:latest, tiny:lora, someone\/llava:7b$/,
    ],
    ["ollama:tiny:lora", /an adapter/],
    ["ollama:../../etc", /not a name such as/],
  ])("refuses %s", async (reference, message) => {
    await expect(open(reference, env)).rejects.toThrow(message);
  });

  it("reads no file outside its blobs, and is not for a remote caller to name", async () => {
    const own = scratch();
    pull(own, "registry.ollama.ai/library/a/latest", { model: SMALL });
    const layers = [{ mediaType: "application/vnd.ollama.image.model", digest: `../../${SMALL}` }];
    writeFileSync(join(own, "manifests/registry.ollama.ai/library/a/latest"), JSON.stringify({ layers }));
    await expect(open("ollama:a", { OLLAMA_MODELS: own })).rejects.toThrow(/not a SHA-256 digest/);
    rmSync(join(own, "manifests"), { recursive: true });
    await expect(open("ollama:a", { OLLAMA_MODELS: own })).rejects.toThrow(/no models in .*set OLLAMA_MODELS/);
    expect([isHubId("ollama:tiny"), isHubId(`${REPO}:Q4_0`)]).toEqual([false, true]);
  });
});
