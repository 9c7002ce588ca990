// Model folders as people have them: touched by other programs, and saved by other tools.
import { createHash } from "node:crypto";
import {
  chmodSync,
  cpSync,
  linkSync,
  readdirSync,
  readFileSync,
  realpathSync,
  renameSync,
  rmSync,
  statSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { collect } from "../../shared/checkpoint/store.js";
import { copyOfTiny, editTensor, open, referenceOf, scratch, tiny } from "../support/fixtures.js";
import { REPO, startHub } from "../support/hub.js";
import { serve } from "../support/processes.js";

const WEIGHTS = "model.safetensors";
const INDEX = "model.safetensors.index.json";
const shard = (number) => `model-0000${number}-of-00003.safetensors`;

function chmodAll(folder) {
  for (const file of readdirSync(folder)) chmodSync(join(folder, file), 0o600);
}

describe("a folder that is touched", () => {
  const read = (model) => collect(model.read(WEIGHTS, 0, 8));
  const MTIME = 1_700_000_000;
  /** Whole seconds, so that the time can be put back exactly. */
  function copy() {
    const folder = copyOfTiny("qwen3");
    utimesSync(join(folder, WEIGHTS), MTIME, MTIME);
    return folder;
  }
  const edit = (folder) => editTensor(folder, "model.layers.2.mlp.up_proj.weight", (bytes) => (bytes[40] ^= 1));

  it("has the fingerprint that release 0.1.0 named its caches by", async () => {
    const folder = realpathSync(copy());
    const files = [
      "config.json",
      WEIGHTS,
      "tokenizer.json",
      "tokenizer_config.json",
      "generation_config.json",
      "chat_template.jinja",
    ];
    const stamps = files.map((file) => {
      const { size, mtimeMs, ctimeMs } = statSync(join(folder, file));
      return [file, `${size} ${mtimeMs} ${ctimeMs}`];
    });
    const released = createHash("sha256")
      .update(JSON.stringify(JSON.stringify([folder, ...stamps])))
      .digest("hex");
    expect((await open(folder)).manifest.fingerprint).toBe(released.slice(0, 16));
  });

  it.each([
    ["chmod", chmodAll],
    ["a hard link", (folder) => linkSync(join(folder, WEIGHTS), join(scratch(), "backup"))],
  ])("is the same model after %s, while open and at the next start", async (_, touch) => {
    const [folder, cacheDir] = [copy(), scratch()];
    const model = await open(folder, {}, cacheDir);
    touch(folder);
    expect(await read(model)).toEqual(readFileSync(join(folder, WEIGHTS)).subarray(0, 8));
    expect((await open(folder, {}, cacheDir)).manifest.fingerprint).toBe(model.manifest.fingerprint);
  });

  it.each([
    ["an edit", edit],
    [
      "an edit that puts the time back",
      (folder) => {
        edit(folder);
        utimesSync(join(folder, WEIGHTS), MTIME, MTIME);
      },
    ],
  ])("is another model after %s", async (_, change) => {
    const [folder, cacheDir] = [copy(), scratch()];
    const model = await open(folder, {}, cacheDir);
    change(folder);
    await expect(read(model)).rejects.toThrow(/model.safetensors changed after the model was opened/);
    expect((await open(folder, {}, cacheDir)).manifest.fingerprint).not.toBe(model.manifest.fingerprint);
  });
});

function addTensors(path, names) {
  const bytes = readFileSync(path);
  const dataStart = 8 + Number(bytes.readBigUInt64LE());
  const header = JSON.parse(bytes.toString("utf8", 8, dataStart));
  for (const [index, name] of names.entries()) {
    const start = bytes.length - dataStart + 8 * index;
    header[name] = { dtype: "I64", shape: [1], data_offsets: [start, start + 8] };
  }
  const json = Buffer.from(JSON.stringify(header));
  const length = Buffer.alloc(8);
  length.writeUInt32LE(json.length);
  writeFileSync(path, Buffer.concat([length, json, bytes.subarray(dataStart), Buffer.alloc(8 * names.length)]));
}

function withoutIndex(change = (_path) => {}) {
  const folder = copyOfTiny("llama");
  rmSync(join(folder, INDEX));
  change((file) => join(folder, file));
  return folder;
}

const renamed = (nameOf) => (path) => {
  for (const number of [1, 2, 3]) renameSync(path(shard(number)), path(nameOf(number)));
};

it("serves shards with no index, saved buffers and Python's JSON, and recovers after a chmod", async () => {
  const folder = withoutIndex((path) => {
    addTensors(path(shard(2)), ["model.layers.0.self_attn.rotary_emb.cos_cached", "model.rotary_emb.inv_freq"]);
    for (const file of ["config.json", "generation_config.json", "tokenizer_config.json"]) {
      const text = readFileSync(path(file), "utf8");
      writeFileSync(path(file), text.replace("{", '{"limit": [-Infinity, Infinity], "loss": NaN,'));
    }
  });
  const cacheDir = scratch();
  const api = await serve(folder, ["--quant", "none", "--cache-dir", cacheDir]);
  chmodAll(folder);
  // The node that replaces this one must then read the folder again.
  rmSync(join(cacheDir, "v1/layers"), { recursive: true });
  process.kill(api.process.children()[0], "SIGKILL");
  await api.process.printed(/starting it again/);
  const { prompt, greedyText } = referenceOf("llama");
  expect(await api.text({ prompt, temperature: 0, max_tokens: 40, ignore_eos: true })).toBe(greedyText);
});

it.each(["qwen3", "gpt2", "gemma3_text"])("passes over the buffers that are saved with %s", async (family) => {
  const folder = copyOfTiny(family);
  addTensors(join(folder, WEIGHTS), [
    "model.layers.1.self_attn.rotary_emb.sin_cached",
    "model.layers.1.self_attn.rotary_emb._cos_cached",
    "model.rotary_emb.original_inv_freq",
    "model.rotary_emb_local.inv_freq",
    "model.embed_tokens.embed_scale",
    "model.causal_mask",
    "transformer.h.0.attn.masked_bias",
    "model.layers.0.mlp.down_proj._extra_state",
  ]);
  expect((await open(folder)).spec).toEqual((await open(tiny(family))).spec);
  addTensors(join(folder, WEIGHTS), ["model.layers.0.self_attn.rotary_emb.weight"]);
  await expect(open(folder)).rejects.toThrow(/rotary_emb.weight" that this architecture does not use/);
});

describe("shards with no index", () => {
  const tensorsOf = async (model) => Object.keys((await model).manifest.tensors).sort();

  it.each([
    ["counted from 0", renamed((number) => `model-${number - 1}-of-3.safetensors`)],
    ["named freely", renamed((number) => `part${number}.safetensors`)],
    [
      "beside other safetensors",
      (path) => {
        for (const file of ["consolidated", "adapter_model", "._model-00001-of-00003"])
          cpSync(path(shard(1)), path(`${file}.safetensors`));
      },
    ],
  ])("load when %s", async (_, change) => {
    expect(await tensorsOf(open(withoutIndex(change)))).toEqual(await tensorsOf(open(tiny("llama"))));
  });

  it("load from the hub", async () => {
    const hub = await startHub(withoutIndex());
    expect(await tensorsOf(open(REPO, hub.env))).toEqual(await tensorsOf(open(tiny("llama"))));
  });

  it.each([
    [(path) => rmSync(path(shard(1))), /the shard model-00001-of-00003.safetensors is missing/],
    [(path) => cpSync(path(shard(1)), path("model-00001-of-00002.safetensors")), /different sets of shards/],
    [(path) => cpSync(path(shard(1)), path(shard(2))), /both hold ".*"; remove one/],
  ])("are refused when they are incomplete or ambiguous: %#", async (change, message) => {
    await expect(open(withoutIndex(change))).rejects.toThrow(message);
  });
});
