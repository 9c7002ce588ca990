import { readFileSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { copyOfTiny, editTensor, open, scratch, tiny } from "../support/fixtures.js";
import { listen } from "../support/hub.js";
import { failure } from "../support/processes.js";

const serveFails = (model, args = [], options?) => failure(["serve", model, "--port", 0, ...args], options);

function damaged(change) {
  const folder = copyOfTiny("qwen3");
  change(join(folder, "model.safetensors"), folder);
  return folder;
}
const rewrite = (from, to) =>
  damaged((file) => writeFileSync(file, readFileSync(file, "latin1").replace(from, to), "latin1"));

it.each([
  [
    "a cut in the data",
    () => damaged((file) => truncateSync(file, 400_000)),
    /model.safetensors is truncated: it has 400000 bytes/,
  ],
  ["a cut in the header", () => damaged((file) => truncateSync(file, 100)), /truncated: it ends inside its header/],
  ["an empty file", () => damaged((file) => truncateSync(file, 0)), /truncated/],
  ["another format", () => damaged((file) => writeFileSync(file, "<html>not found</html>")), /malformed/],
  [
    "an LFS pointer",
    () => damaged((file) => writeFileSync(file, "version https://git-lfs.github.com/spec/v1\n")),
    /git lfs pull/,
  ],
  ["a broken header", () => rewrite('{"dtype"', '["dtype"'), /header of model.safetensors is not valid JSON/],
  [
    "a shape that disagrees with its bytes",
    () => rewrite("[520,64]", "[521,64]"),
    /"lm_head.weight" in model.safetensors is malformed/,
  ],
  ["integer weights", () => rewrite('"BF16"', '"I16" '), /only BF16, F16 and F32/],
  ["no weights", () => damaged((file) => rmSync(file)), /no model.safetensors/],
  ["no tokenizer", () => damaged((_, folder) => rmSync(join(folder, "tokenizer.json"))), /no tokenizer.json/],
  [
    "a missing tensor",
    () => copyOfTiny("qwen3", { num_hidden_layers: 5 }),
    /no tensor "layers.4.input_layernorm.weight"/,
  ],
  ["a tensor that nothing uses", () => copyOfTiny("qwen3", { num_hidden_layers: 3 }), /"layers.3.*does not use/],
  [
    "a config of another size",
    () => copyOfTiny("qwen3", { intermediate_size: 128 }),
    /is \[96,64\], but config.json implies \[128,64\]/,
  ],
  [
    "an unknown rope",
    () => copyOfTiny("llama", { rope_parameters: { rope_type: "spiral" } }),
    /rope type "spiral" is not supported/,
  ],
  [
    "an unknown quantisation",
    () => copyOfTiny("llama", { quantization_config: { quant_method: "hqq" } }),
    /quantised with "hqq"/,
  ],
  ["a folder that is not a model", () => scratch(), /no config.json/],
  ["a path that does not exist", () => "./no/such/folder", /no such folder or file/],
])("names %s", async (_, make, message) => {
  await expect(open(make())).rejects.toThrow(message);
});

it("keeps an index from naming files outside the model's folder", async () => {
  const folder = copyOfTiny("llama");
  writeFileSync(
    join(folder, "model.safetensors.index.json"),
    JSON.stringify({ weight_map: { a: "../other.safetensors" } }),
  );
  await expect(open(folder)).rejects.toThrow(/not a plain file name/);
});

it("reads a config with a byte-order mark and the older rope fields", async () => {
  const { spec, manifest } = await open(tiny("llama"));
  const { rope_theta, rope_type, ...rest } = manifest.config.rope_parameters;
  const folder = copyOfTiny("llama", {
    rope_parameters: undefined,
    rope_theta,
    rope_scaling: { type: rope_type, ...rest },
  });
  writeFileSync(join(folder, "config.json"), `\uFEFF${readFileSync(join(folder, "config.json"))}\r\n`);
  expect((await open(folder)).spec).toEqual(spec);
});

it("says which families work", async () => {
  expect(await serveFails(copyOfTiny("llama", { model_type: "mamba" }))).toMatch(
    /"mamba" is not supported.*llama.*qwen2.*qwen3.*gpt2.*bert/,
  );
});

it.each([
  [["--nodes", 5], /5 nodes are more than the model's 4 layers/],
  [["--nodes", 0], /--nodes.*whole number from 1/],
  [["--quant", "int3"], /none, int8, int4/],
  [["--context", 513], /more than this model's 512/],
  [["--context", 256, "--kv-tokens", 64], /cannot hold one --context/],
  [["--memory", "100M"], /does not fit on 1 node: \d+ MiB of memory is missing/],
  [["--nodse", 2], /unknown option.*Did you mean --nodes/],
  [["--cache-dir", join(tiny("llama"), "config.json")], /cannot write to the cache.*--cache-dir/],
])("refuses %j in one line", async (args, message) => {
  expect(await serveFails(tiny("llama"), args)).toMatch(message);
});

it("names a port that is in use", async () => {
  const { port } = new URL((await listen(() => {})).url);
  expect(await serveFails(tiny("llama"), ["--port", port])).toMatch(`port ${port} is already in use`);
  expect(await serveFails(tiny("llama"), ["--ring-port", port])).toMatch(/already in use.*--ring-port/);
});

it("names a weight that is not finite", async () => {
  const folder = copyOfTiny("qwen3");
  editTensor(folder, "model.layers.2.mlp.up_proj.weight", (bytes) => bytes.writeUInt16LE(0x7f80));
  expect(await serveFails(folder)).toMatch(/layers.2.mlp.up_proj.weight.*not finite/);
});

// A limit on file size fails writes as a full disk does, and needs no mount.
it.skipIf(process.platform === "win32")("says that the disk is full", async () => {
  const wrapper = ["sh", "-c", 'trap "" XFSZ; ulimit -f 40; exec "$@"', "sh"];
  expect(await serveFails(tiny("llama"), [], { wrapper })).toMatch(/the disk that holds .* is full/);
});
