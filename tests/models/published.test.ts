// Real models' configs and tensors' names, without their weights.

import { describe, expect, it } from "vitest";
import { forecast } from "../../cli/forecast.js";
import { GIB } from "../../shared/format.js";
import { cacheCostsOf } from "../../shared/model/cache-cost.js";
import { specOf } from "../../shared/model/families/index.js";
import { parametersOf } from "../../shared/model/footprint.js";
import { kvBytesOf, kvTypeOf } from "../../shared/model/kv-type.js";
import { sum } from "../../shared/sum.js";
import { MAX_MESSAGE_BYTES } from "../../shared/wire/channel.js";
import { FULL } from "../support/fixtures.js";
import { openPublished, PUBLISHED } from "../support/published.js";

const CONTEXT_TOKENS = 32_768;
/** From this size up, a model has tens of thousands of matrices, which take seconds to read. */
const HUGE_BILLIONS = 100;

/** The same checkpoint with only the first 16 experts in each layer. */
function withFewExperts(published) {
  const fewer = (config) => {
    const count = ["num_experts", "num_local_experts", "n_routed_experts"].find((field) => field in config);
    return { ...config, [count]: 16, num_experts_per_tok: 2 };
  };
  const { config, tensors } = published;
  const shorten = (line) =>
    line
      .replace(/(?<=experts\.)\{0-\d+\}/, "{0-15}")
      .replace(/(?<=(\.gate\.weight|correction_bias|router\.\w+|experts\.\w+) \w+ )\d+/, "16");
  return {
    ...published,
    config: config.text_config ? { ...config, text_config: fewer(config.text_config) } : fewer(config),
    tensors: tensors.map(shorten),
  };
}

function planOn(model, machines, bytes, quant) {
  const options = { quant, contextTokens: CONTEXT_TOKENS, objective: "throughput" };
  return forecast(model, Array(machines).fill({ bytes, device: "cpu" }), options);
}

describe.each(PUBLISHED)("$name", (published) => {
  const { config, parameters, billions } = published;

  it("has as many parameters as transformers builds, and about as many as its makers say", () => {
    expect(parametersOf(specOf(config))).toBe(parameters);
    expect(Math.abs(parameters / 1e9 / billions - 1)).toBeLessThan(0.03);
  });

  it("has every tensor that is needed, and no other that is not known to be unused", async () => {
    const { manifest, spec } = await openPublished(
      FULL || billions < HUGE_BILLIONS ? published : withFewExperts(published),
    );
    expect(manifest.quantisation !== undefined).toBe(JSON.stringify(config).includes("quantization_config"));
    expect(spec.tower !== undefined).toBe("preprocessor" in published);
  });

  it.runIf(FULL && billions >= HUGE_BILLIONS)("has a manifest that fits one message, and is planned", async () => {
    const model = await openPublished(published);
    expect(JSON.stringify(model.manifest).length).toBeLessThan(MAX_MESSAGE_BYTES / 2);
    expect(planOn(model, 10, 128 * GIB, "auto").fits).toBe(true);
  });
});

it("fits gpt-oss-120b into 80 GiB at int4", async () => {
  const model = await openPublished(PUBLISHED.find(({ name }) => name === "openai/gpt-oss-120b"));
  expect(planOn(model, 1, 80 * GIB, "int4").fits).toBe(true);
});

it.each([
  ["4B", { hidden_size: 2560, num_hidden_layers: 34 }],
  ["12B", { hidden_size: 3840, num_hidden_layers: 48, num_attention_heads: 16, num_key_value_heads: 8 }],
  [
    "27B",
    { hidden_size: 5376, num_hidden_layers: 62, num_attention_heads: 32, num_key_value_heads: 16, head_dim: 128 },
  ],
])("keeps under a third of the KV that Gemma 3 %s would have without windows", (_, sizes) => {
  const spec = specOf({ model_type: "gemma3_text", sliding_window: 1024, ...sizes });
  const storage = { quant: "int8", kernels: "cpu" };
  const whole = sum(spec.blocks.map(({ mixer }) => CONTEXT_TOKENS * kvBytesOf(mixer, kvTypeOf(spec, storage), "cpu")));
  const costs = cacheCostsOf(spec, storage, CONTEXT_TOKENS);
  const kept = sum(costs.map(({ fixedBytes, tokenBytes }) => fixedBytes + CONTEXT_TOKENS * tokenBytes));
  expect(kept / whole).toBeLessThan(1 / 3);
});
