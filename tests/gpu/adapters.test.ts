import { adapterParityTest } from "../support/adapters.js";
import { FULL } from "../support/fixtures.js";
import { needsGpu } from "../support/gpu.js";

const device = await needsGpu();

adapterParityTest(["llama", "llama_patterns"], { quant: "none", device }, 0.03);
adapterParityTest(["gguf_llama"], { quant: "auto", device }, 0.05);
if (FULL) {
  for (const name of ["qwen3", "phi3", "gpt2", "gemma3", "qwen3_moe", "qwen3_5", "deepseek_v3"])
    adapterParityTest([name], { quant: "none", device }, 0.05);
  adapterParityTest(["llama", "llama_patterns"], { quant: "int8", device }, 0.15);
}
