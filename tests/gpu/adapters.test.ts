import { expect, it } from "vitest";
import { adapterOf, adapterParityTest, fitted } from "../support/adapters.js";
import { copyOfTiny, FULL, maxDifference, open, referenceOf } from "../support/fixtures.js";
import { needsGpu } from "../support/gpu.js";
import { EVERY_EXPERT } from "../support/parity-suite.js";
import { loadShards } from "../support/shards.js";

const device = await needsGpu();

adapterParityTest(["llama", "llama_patterns"], { quant: "none", device }, 0.03);
adapterParityTest(["gguf_llama"], { quant: "auto", device }, 0.05);
if (FULL) {
  for (const name of ["qwen3", "phi3", "gpt2", "gemma3", "qwen3_moe", "qwen3_5"])
    adapterParityTest([name], { quant: "none", device }, 0.05);
  adapterParityTest(["llama", "llama_patterns"], { quant: "int8", device }, 0.15);
}

// Under this adapter the router has near ties, which float16 breaks otherwise than PEFT. The CPU is tested against PEFT.
it.runIf(FULL)("gives the CPU's scores for deepseek_v3 with an adapter, when a token takes every expert", async () => {
  const folder = copyOfTiny("deepseek_v3", EVERY_EXPERT.deepseek_v3);
  const adapter = await fitted(adapterOf("deepseek_v3"), await open(folder));
  const { prompt } = referenceOf("deepseek_v3");
  const part = { position: 0, tokens: prompt.slice(0, -1), targets: prompt.slice(1), pages: [1, 2, 3] };
  const scores = [];
  for (const options of [{}, { device }]) {
    const shards = await loadShards(folder, { ...options, adapters: [adapter] });
    const [{ targetLogprobs }] = await shards.step([{ ...part, adapter: adapter.description.fingerprint }]);
    scores.push(targetLogprobs);
    await shards.close();
  }
  expect(maxDifference(...scores)).toBeLessThan(0.05);
});
