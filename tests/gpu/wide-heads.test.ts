// The tiny models' heads are narrow, and a GPU's shaders change with a head's size. These have the published sizes.
import { join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { writeSyntheticModel } from "../../bench/synthetic-model.js";
import { deviceObstacle } from "../../shared/model/device-support.js";
import { errorOf } from "../support/encoder-suite.js";
import { FULL, open, scratch } from "../support/fixtures.js";
import { needsGpu } from "../support/gpu.js";
import { loadShards } from "../support/shards.js";

const device = await needsGpu();
const SMALL = {
  num_hidden_layers: 2,
  hidden_size: 256,
  intermediate_size: 64,
  num_attention_heads: 2,
  vocab_size: 512,
};
const CONFIGS = {
  "Gemma 4's 256 and 512": { model_type: "gemma4_text", num_key_value_heads: 1, hidden_size_per_layer_input: 0 },
  "DeepSeek's 576": { model_type: "deepseek_v3", q_lora_rank: 64 },
  "Qwen3.5's 128 and 256": {
    model_type: "qwen3_5_text",
    num_key_value_heads: 1,
    full_attention_interval: 2,
    linear_num_key_heads: 1,
    linear_num_value_heads: 2,
  },
};

it.runIf(FULL).for(Object.entries(CONFIGS))(
  "attends as the CPU does with heads of %s",
  async ([, config], { skip }) => {
    const folder = join(scratch(), "wide");
    await writeSyntheticModel(folder, { ...SMALL, ...config });
    skip(deviceObstacle(await open(folder), device) !== undefined);
    const [onCpu, onGpu] = [await loadShards(folder), await loadShards(folder, { device })];
    onTestFinished(() => Promise.all([onCpu.close(), onGpu.close()]));
    let position = 0;
    for (const count of [70, 5, 1]) {
      const tokens = Array.from({ length: count }, (_, index) => (position + index * index) % 500);
      const logits = (shards) => shards.logits(tokens, position, [1, 2, 3, 4, 5]);
      expect(errorOf(await logits(onGpu), await logits(onCpu)), `${count} tokens`).toBeLessThan(0.02);
      position += count;
    }
  },
);
