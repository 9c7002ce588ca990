import { expect, it } from "vitest";
import { FULL } from "../support/fixtures.js";
import { needsGpu } from "../support/gpu.js";
import { logitsError, PACKED_FOR_GPUS } from "../support/packed.js";

const GPU = await needsGpu();

/** A software driver takes seconds over each new shader. These have zero points, an order of columns, offsets and experts. */
const FEW = ["gptq-act-order", "gptq-moe", "mlx-gpt2"];

it.each(FULL ? PACKED_FOR_GPUS : FEW)("gives transformers' logits for %s from the file's numbers", async (name) => {
  expect(await logitsError(name, { quant: "auto", device: GPU })).toBeLessThan(0.03);
});
