import { rmSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { isSameModel } from "../../gateway/adapters/base-name.js";
import { adapterOf, adapterParityTest, editedAdapter, fitted } from "../support/adapters.js";
import { open, tiny } from "../support/fixtures.js";
import { ggufOf } from "../support/gguf.js";

const EXACT = { quant: "none" };
adapterParityTest(["llama", "llama_patterns"], EXACT, 0.01);
for (const name of ["qwen3", "phi3", "gpt2", "gemma3", "qwen3_moe", "qwen3_5", "deepseek_v3", "gguf_llama"])
  adapterParityTest([name], EXACT, 0.01);
adapterParityTest(["llama", "llama_patterns"], { quant: "int8" }, 0.25);
adapterParityTest(["gguf_llama"], { quant: "auto" }, 0.25);

describe("an adapter is refused", async () => {
  const llama = await open(tiny("llama"));
  const Q = "base_model.model.model.layers.0.self_attn.q_proj";
  const refusal = (config, change?) => expect(fitted(editedAdapter("llama", config, change), llama)).rejects;

  it.each([
    [{ use_dora: true }],
    [{ bias: "all" }],
    [{ lora_bias: true }],
    [{ modules_to_save: ["lm_head"] }],
    [{ target_parameters: ["mlp.experts.down_proj"] }],
    [{ trainable_token_indices: [5] }],
    [{ layer_replication: [[0, 2]] }],
    [{ alora_invocation_tokens: [7] }],
    [{ init_lora_weights: "pissa_niter_4" }],
    [{ arrow_config: { top_k: 2 } }],
    [{ use_a_later_variant: true }],
  ])("with the option %j", (config) => refusal(config).toThrow(Object.keys(config)[0]));

  it("of another kind, or another tool's", async () => {
    await refusal({ peft_type: "IA3" }).toThrow('its peft_type is "IA3"');
    await refusal({ peft_type: undefined }).toThrow("only adapters that PEFT saved");
    const folder = editedAdapter("llama");
    rmSync(join(folder, "adapter_model.safetensors"));
    await expect(fitted(folder, llama)).rejects.toThrow("it has no adapter_model.safetensors");
  });

  it("with tensors that it cannot use", async () => {
    await refusal({}, (all) => delete all[`${Q}.lora_B.weight`]).toThrow("has no lora_B");
    await refusal({}, (all) => all[`${Q}.lora_B.weight`].values.fill(Number.NaN, 3, 4)).toThrow("not finite");
    await refusal({ r: 4 }).toThrow("its config implies rank 4");
    const copyTo = (name) => (all) => {
      for (const half of "AB") all[name(half)] = all[`${Q}.lora_${half}.weight`];
    };
    await refusal(
      {},
      copyTo((half) => `base_model.model.model.embed_tokens.lora_embedding_${half}`),
    ).toThrow("only lora_A and lora_B");
    await refusal(
      {},
      copyTo((half) => `base_model.model.lm_head.lora_${half}.weight`),
    ).toThrow('it adapts "lm_head", which is not supported');
  });

  it("with a pattern that would never finish", () =>
    refusal({ alpha_pattern: { "(.*)*(.*)*(.*)*!": 1 } }).toThrow("a pattern that cannot be matched"));

  it("for another base", async () => {
    await expect(fitted(adapterOf("qwen3"), llama)).rejects.toThrow(
      /another base: .* is \d+ × \d+ in that one, and \d+ × \d+ in this/,
    );
    await expect(fitted(adapterOf("gpt2"), llama)).rejects.toThrow("another base: this one has no module");
    const dropLast = (all) => {
      for (const name of Object.keys(all)) if (name.includes("layers.3.")) delete all[name];
    };
    await refusal({}, dropLast).toThrow("another base: that one has 3 layers, and this has 4");
  });

  it("on the recurrent layers of a GGUF file, whose heads are in another order", async () => {
    await expect(fitted(adapterOf("qwen3_5"), await open(ggufOf("gguf_qwen3_5")))).rejects.toThrow(
      /linear_attn.*not supported/,
    );
  });
});

it.each([
  ["Qwen/Qwen3-8B", "unsloth/qwen3-8b-unsloth-bnb-4bit", true],
  ["Qwen/Qwen3-8B", "bartowski/Qwen_Qwen3-8B-GGUF:Q4_K_M", true],
  ["Qwen/Qwen3-8B", "Qwen3-8B-UD-Q4_K_XL.gguf", true],
  ["Qwen/Qwen3-8B", "/data/models/Qwen3-8B/", true],
  ["meta-llama/Llama-3.1-8B-Instruct", "hugging-quants/Meta-Llama-3.1-8B-Instruct-AWQ-INT4", true],
  ["Qwen/Qwen3-8B", "Qwen/Qwen3-8B-Base", false],
  ["HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct", false],
])("says whether %s and %s are one model", (a, b, same) => expect(isSameModel(a, b)).toBe(same));
