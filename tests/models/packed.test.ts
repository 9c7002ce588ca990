// Quantised safetensors, against each format's own library and transformers.
import { createHash } from "node:crypto";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, onTestFinished } from "vitest";
import { joinReads } from "../../node/weights/joined-reads.js";
import { buildUnit } from "../../node/weights/layer-cache.js";
import { checkpointOf } from "../../shared/checkpoint/checkpoint.js";
import { collect } from "../../shared/checkpoint/store.js";
import { bytesOf } from "../../shared/floats.js";
import { MIB } from "../../shared/format.js";
import { sourceBytes } from "../../shared/model/footprint.js";
import { layoutOf } from "../../shared/model/layout.js";
import { manifestSchema } from "../../shared/model/manifest.js";
import { requantisedIn } from "../../shared/model/requantised.js";
import { unitsOf } from "../../shared/model/weights.js";
import { encodePicture, errorOf } from "../support/encoder-suite.js";
import { copyOfTiny, editTensor, open, readJson, scratch, tiny } from "../support/fixtures.js";
import { REPO, startHub } from "../support/hub.js";
import { editHeader, logitsError, PACKED, packedModel, packedReference } from "../support/packed.js";
import { seeing } from "../support/pictures.js";
import { loadShards } from "../support/shards.js";

/** Each fixture's label, and the grids that the CPU holds of its layers: bits, block, and what else they have. */
const EXPECTED = {
  "auto-round": ["GPTQ 4-bit", "4/64 zeros", "8/64 zeros"],
  awq: ["AWQ 4-bit", "4/32 zeros"],
  "awq-glm": ["AWQ 4-bit", "4/32 zeros", "4/32 zeros experts"],
  "awq-moe": ["AWQ 4-bit", "4/64 zeros", "4/64 zeros experts"],
  "compressed-fp8": ["FP8", "rounded"],
  "compressed-int8": ["compressed-tensors 8-bit", "8/128", "8/128 zeros", "8/64"],
  "compressed-kimi": ["compressed-tensors 4-bit", "4/32 experts", "rounded"],
  "compressed-moe": ["compressed-tensors 4-bit", "4/32", "4/32 experts", "8/64 zeros experts"],
  "compressed-packed": [
    "compressed-tensors 4-bit",
    ...["4/128", "4/32 zeros", "4/64 zeros order", "8/128 zeros", "rounded"],
  ],
  "fp8-deepseek": ["FP8", "rounded", "rounded experts"],
  "fp8-fused": ["FP8", "rounded", "rounded experts"],
  "fp8-minimax": ["FP8", "rounded", "rounded experts"],
  "fp8-qwen3_5": ["FP8", "rounded", "rounded experts"],
  "gptq-act-order": ["GPTQ 4-bit", "4/16 zeros order", "4/32 zeros order", "4/64 zeros order", "8/32 zeros order"],
  "gptq-gpt2": ["GPTQ 4-bit", "4/128", "4/64"],
  "gptq-llava": ["GPTQ 4-bit", "4/32"],
  "gptq-moe": ["GPTQ 4-bit", "4/32", "4/32 experts"],
  mlx: ["MLX 4-bit", "4/32 offsets", "8/128 offsets", "8/64 offsets", "rounded"],
  "mlx-gemma4": ["MLX 4-bit", "4/32 offsets", "4/32 offsets experts"],
  "mlx-glm-flash": ["MLX 4-bit", "4/32 offsets", "rounded", "rounded experts"],
  "mlx-gpt-oss": ["MXFP4", "8/32 experts", "8/64 offsets", "rounded experts"],
  "mlx-gpt2": ["MLX 4-bit", "4/32 offsets", "rounded"],
  "mlx-moe": ["MLX 4-bit", "4/32 offsets", "rounded experts"],
  "mlx-qwen3_5": ["MLX 4-bit", "4/32 offsets", "rounded experts"],
  "mlx-qwen3_5-vision": ["MLX 4-bit", "4/32 offsets"],
  "mlx-smolvlm": ["MLX 4-bit", "4/32 offsets"],
};

/** The CPU's kernels round each product's input to 8 bits, whatever the weights are. */
const ROUNDED_INPUTS = 0.1;

const allUnits = ({ spec }) => unitsOf(spec, { start: 0, end: spec.layers });

async function valuesOf(model, tensor, from = 0, to = model.manifest.tensors[tensor].shape[0]) {
  const columns = model.manifest.tensors[tensor].shape.slice(1).reduce((values, size) => values * size);
  const parts = [];
  for await (const values of checkpointOf(model.manifest, model.read).floats(tensor, { from, to, columns })) {
    // Adding zero makes −0 into 0.
    parts.push(bytesOf(values.map((value) => value + 0)));
  }
  return Buffer.concat(parts);
}

async function convert(folder) {
  const model = await open(folder);
  const cache = { model, quant: "auto", kernels: "cpu", cacheDir: scratch() };
  for (const unit of allUnits(model)) await buildUnit(cache, unit, model, () => {});
}

describe.each(PACKED)("%s", (name) => {
  const [label, ...grids] = EXPECTED[name];

  it("has the values that its library reads, whichever rows are asked for", async () => {
    const opened = await open(packedModel(name));
    const model = { ...opened, manifest: manifestSchema.parse(JSON.parse(JSON.stringify(opened.manifest))) };
    expect(model.manifest.quantisation).toBe(label);
    for (const [stored, digest] of Object.entries(packedReference(name).digests)) {
      const tensor = stored.replace(/^((language_model|model|transformer)\.)+/, "");
      const all = await valuesOf(model, tensor);
      expect(createHash("sha256").update(all).digest("hex").slice(0, 12), tensor).toBe(digest);
      const [rows] = model.manifest.tensors[tensor].shape;
      const [from, to] = rows > 2 ? [Math.ceil(rows / 3), rows - 1] : [0, 1];
      const some = all.subarray((from * all.length) / rows, (to * all.length) / rows);
      expect((await valuesOf(model, tensor, from, to)).equals(some), tensor).toBe(true);
    }
  });

  it("gives transformers' logits under none", async () => {
    expect(await logitsError(name, { quant: "none" })).toBeLessThan(1e-4);
  });

  it("keeps the file's numbers under auto, and gives nearly those logits", async () => {
    const model = await open(packedModel(name));
    const slabs = model.spec.blocks.flatMap((_, at) => layoutOf(model, at, { quant: "auto", kernels: "cpu" }).slabs);
    const found = slabs
      .filter(({ format }) => format !== "vector" && format !== "float")
      .map(({ held, weight }) => [
        ...(held ? [`${held.bits}/${held.block}`, held.shift, held.orderOf && "order"] : ["rounded"]),
        weight.stack && "experts",
      ]);
    expect([...new Set(found.map((words) => words.filter(Boolean).join(" ")))].sort()).toEqual(grids);
    const error = await logitsError(name, { quant: "auto", cuts: model.spec.layers > 1 ? [1] : [] });
    expect(error).toBeLessThan(ROUNDED_INPUTS);
  });
});

it("converts a quantised checkpoint when --quant is given", async () => {
  expect(await logitsError("gptq-act-order", { quant: "int8" })).toBeLessThan(ROUNDED_INPUTS);
});

it("runs a quantised tower as it runs that tower's floats", async () => {
  const folder = packedModel("mlx-smolvlm");
  const features = [];
  for (const quant of ["auto", "none"]) {
    const shards = await loadShards(folder, { quant });
    onTestFinished(() => shards.close());
    features.push((await encodePicture(shards, folder, "landscape.png"))[0]);
  }
  expect(errorOf(...features)).toBeLessThan(0.05);
});

it("sees with the tower of MLX's Qwen3.5, whose convolution has its channels last", async () => {
  const [converted, original] = await Promise.all([open(packedModel("mlx-qwen3_5-vision")), open(seeing("qwen3_5"))]);
  expect(converted.spec.tower).toEqual(original.spec.tower);
  const kernel = "visual.patch_embed.proj.weight";
  expect((await valuesOf(converted, kernel)).equals(await valuesOf(original, kernel))).toBe(true);
});

it("finds the heads' expansions of an MLX model whose config is nested, as Kimi K2.5's is", async () => {
  const folder = packedModel("mlx-glm-flash");
  const { quantization, quantization_config, ...text_config } = readJson(join(folder, "config.json"));
  writeFileSync(join(folder, "config.json"), JSON.stringify({ model_type: "kimi_k25", text_config, quantization }));
  expect((await open(folder)).manifest.tensors).toEqual((await open(packedModel("mlx-glm-flash"))).manifest.tensors);
});

it("says which experts are requantised", async () => {
  const said = async (name, kernels) => requantisedIn(await open(packedModel(name)), { quant: "auto", kernels });
  expect(await said("awq-moe", "gpu")).toMatch(/AWQ.*in experts/);
  expect(await said("mlx-moe", "cpu")).toMatch(/MLX, in experts/);
});

it("is not quantised when its config says so and all its tensors are floats", async () => {
  const quantization_config = { quant_method: "compressed-tensors", format: "dense" };
  const { manifest } = await open(copyOfTiny("qwen3", { quantization_config }));
  expect(manifest).not.toHaveProperty("quantisation");
  expect(manifest.tensors).toEqual((await open(tiny("qwen3"))).manifest.tensors);
});

it("reads a symmetric GPTQ file that states the wrong version", async () => {
  const tensor = "layers.0.self_attn.q_proj.weight";
  const mislabelled = await open(packedModel("gptq-moe", { checkpoint_format: "gptq_v2" }));
  expect(await valuesOf(mislabelled, tensor)).toEqual(await valuesOf(await open(packedModel("gptq-moe")), tensor));
});

it("reads a stored zero point of 15 as 0 in GPTQ's first version, and as it is in the second", async () => {
  const [first, second] = [{}, { checkpoint_format: "gptq_v2" }].map((each) => packedModel("gptq-act-order", each));
  editTensor(first, "model.layers.0.mlp.up_proj.qzeros", (bytes) => bytes.fill(0xff));
  editTensor(second, "model.layers.0.mlp.up_proj.qzeros", (bytes) => bytes.fill(0));
  const tensor = "layers.0.mlp.up_proj.weight";
  expect((await valuesOf(await open(first), tensor)).equals(await valuesOf(await open(second), tensor))).toBe(true);
});

it("reads tensors that are not aligned", async () => {
  const folder = packedModel("awq-moe");
  const tensor = "layers.0.self_attn.q_proj.weight";
  const model = await open(folder);
  async function* read(file, start, end) {
    yield Buffer.concat([Buffer.alloc(1), await collect(model.read(file, start, end))]).subarray(1);
  }
  expect((await valuesOf({ ...model, read }, tensor)).equals(await valuesOf(model, tensor))).toBe(true);
});

describe("fetching", () => {
  it.each(["awq-moe", "gptq-moe", "compressed-moe", "fp8-fused"])("takes few requests for %s's layer", async (name) => {
    const model = await open(packedModel(name));
    const sizes = [];
    const read = (file, start, end) => {
      sizes.push(end - start);
      return model.read(file, start, end);
    };
    let told = 0;
    await buildUnit({ model, quant: "auto", kernels: "cpu", cacheDir: scratch() }, 0, { read }, (bytes) => {
      told += bytes;
    });
    // Each norm and the router take one, and so may each matrix of attention. The experts' many pieces add few.
    expect(sizes.length).toBeLessThanOrEqual(12);
    expect(told).toBe(sourceBytes(model, [0]));
  });

  it("opens a hub model again from its pin, and converts it", async () => {
    const hub = await startHub(packedModel("gptq-gpt2"));
    const cacheDir = scratch();
    const first = await open(REPO, hub.env, cacheDir);
    const asked = hub.requests.length;
    const again = await open(REPO, hub.env, cacheDir);
    onTestFinished(() => Promise.all([first.close(), again.close()]));
    expect([again.manifest, hub.requests.length]).toEqual([first.manifest, asked]);
    await buildUnit({ model: again, quant: "auto", kernels: "cpu", cacheDir }, 1, again, () => {});
  });

  it("fetches once what several slabs need, and nothing far from it", async () => {
    const fetched = [];
    async function* read(_, start, end) {
      fetched.push([start, end]);
      yield new Uint8Array(end - start);
    }
    const spans = [
      [0, 40 * MIB],
      [0, 40 * MIB],
      [41 * MIB, 41 * MIB + 8],
      [41 * MIB + 12, 41 * MIB + 20],
    ];
    const joined = joinReads(
      read,
      spans.map(([start, end]) => ({ file: "a", start, end })),
    );
    for (const [start, end] of spans)
      for await (const chunk of joined("a", start, end)) expect(chunk.length).toBe(end - start);
    expect(fetched).toEqual([spans[0], [41 * MIB, 41 * MIB + 20]]);
    // It is let go after its last read.
    await collect(joined("a", ...spans[2]));
    expect(fetched.at(-1)).toEqual(spans[2]);
  });
});

describe("refusing", () => {
  const compressed = (settings) => ({ quant_method: "compressed-tensors", format: "pack-quantized", ...settings });

  it.each([
    [{ quant_method: "bitsandbytes" }, '"bitsandbytes"'],
    [{ load_in_4bit: true }, '"bitsandbytes"'],
    [{ quant_method: "awq", version: "GEMV" }, `AWQ's "gemv" layout`],
    [{ quant_method: "gptq", checkpoint_format: "marlin" }, `GPTQ's "marlin" layout`],
    [{ quant_method: "gptq", is_marlin_format: true }, `GPTQ's "marlin" layout`],
    [{ quant_method: "auto-round", data_type: "mx_fp" }, `AutoRound's "mx_fp" type`],
    [{ quant_method: "modelopt", quant_algo: "NVFP4" }, `ModelOpt's "NVFP4"`],
    [compressed({ format: "nvfp4-pack-quantized" }), `compressed-tensors' "nvfp4-pack-quantized" format`],
    [compressed({ config_groups: { a: { weights: { type: "float", num_bits: 4 } } } }), `4-bit "float" type`],
    [compressed({ sparsity_config: { format: "sparse-24-bitmask" } }), `"sparse-24-bitmask" sparsity`],
    [compressed({ transform_config: { config_groups: {} } }), "compressed-tensors' transforms"],
    [{ bits: 4, group_size: 32, mode: "mxfp8" }, `MLX's "mxfp8" mode`],
    [{ bits: 4, group_size: 32, "model.layers.0.mlp.up_proj": { mode: "nvfp4" } }, `MLX's "nvfp4" mode`],
  ])("names %j, and what would work", async (quantization_config, what) => {
    await expect(open(copyOfTiny("qwen3", { quantization_config }))).rejects.toThrow(
      `${what}, which is not supported; use the original, or a GGUF, AWQ`,
    );
  });

  const Q = "model.layers.0.self_attn.q_proj";
  const changed = (piece, change) => (header) => Object.assign(header[`${Q}.${piece}`], change);
  const without = (piece) => (header) => delete header[`${Q}.${piece}`];

  it.each([
    ["awq-moe", changed("qweight", { shape: [128, 9] }), /qweight.* is malformed: 4096 bytes cannot hold I32/],
    [
      "awq-moe",
      changed("qweight", { shape: [8, 128] }),
      /qweight".* \[8,128\], which does not fit I32 or U32 \[128,8\]/,
    ],
    ["awq-moe", changed("scales", { dtype: "I16" }), /scales".* is "I16" \[2,64\], which does not fit F16 or/],
    ["awq-moe", without("qzeros"), /no tensor "layers.0.self_attn.q_proj.qzeros"/],
    ["gptq-moe", changed("qweight", { shape: [64, 16] }), /qweight".* does not fit levels of 2, 3, 4, 8 bits/],
    ["gptq-moe", changed("g_idx", { shape: [2, 64] }), /g_idx".* does not fit I32 or U32 \[128\]/],
    ["mlx", changed("biases", { shape: [2, 128] }), /biases".* does not fit .* \[128,2\]/],
    ["mlx", without("scales"), /q_proj.weight" in model.safetensors is \[128,20\]|"U32"/],
    ["compressed-fp8", without("weight_scale"), /no tensor "layers.0.self_attn.q_proj.weight_scale"/],
    ["fp8-fused", changed("weight_scale_inv", { shape: [4, 1] }), /weight_scale_inv".* does not fit its groups/],
  ])("says from the headers what is wrong with %s: %#", async (name, change, message) => {
    const folder = packedModel(name);
    editHeader(folder, change);
    await expect(open(folder)).rejects.toThrow(message);
  });

  it("needs to be told which format qweight is in", async () => {
    const folder = packedModel("gptq-gpt2");
    rmSync(join(folder, "quantize_config.json"));
    await expect(open(folder)).rejects.toThrow(/no quantization_config in config.json, and no quantize_config.json/);
  });

  it("does not take gpt-oss's fused experts in FP8 for a plain matrix", async () => {
    const folder = copyOfTiny("gpt_oss_bf16", { quantization_config: { quant_method: "fp8" } });
    editHeader(folder, (header) => {
      const experts = header["model.layers.0.mlp.experts.down_proj"];
      const [start, end] = experts.data_offsets;
      Object.assign(experts, { dtype: "F8_E4M3", data_offsets: [start, (start + end) / 2] });
    });
    await expect(open(folder)).rejects.toThrow("is F8_E4M3, but this model's fused experts must be floats or MXFP4");
  });

  it("does not split a tile between gate and up", async () => {
    const folder = packedModel("fp8-fused", { weight_block_size: [56, 80] });
    await expect(open(folder)).rejects.toThrow(/has tiles that span gate and up/);
  });

  it.each([
    ["gptq-act-order", "g_idx", (bytes) => bytes.writeInt32LE(4), /g_idx does not put 32 columns in each/],
    ["gptq-act-order", "g_idx", (bytes) => bytes.writeInt32LE(-1), /g_idx does not put 32 columns in each/],
    ["gptq-act-order", "g_idx", (bytes) => bytes.fill(0), /g_idx does not put 32 columns in each/],
    ["gptq-moe", "g_idx", (bytes) => new Int32Array(bytes.buffer, bytes.byteOffset, 128).reverse(), /"desc_act"/],
    ["gptq-moe", "qzeros", (bytes) => bytes.writeUInt8(0x72), /has zero points, but its config says/],
    ["awq-moe", "scales", (bytes) => bytes.writeUInt16LE(0x7e00), /values that are not finite/],
    ["compressed-fp8", "weight", (bytes) => bytes.writeUInt8(0x7f), /values that are not finite/],
  ])("says what is wrong with %s's %s as it converts: %#", async (name, piece, change, message) => {
    const folder = packedModel(name);
    editTensor(folder, `${Q}.${piece}`, change);
    await expect(convert(folder)).rejects.toThrow(message);
  });
});
