import { expect, it } from "vitest";
import { specOf } from "../../shared/model/families/index.js";
import { sourceBytes, tokenReadBytes } from "../../shared/model/footprint.js";
import { sliceModel } from "../../shared/model/slice.js";
import { allWeightsOf, storedShape } from "../../shared/model/weights.js";

const [HIDDEN, INTERMEDIATE, VOCABULARY] = [2048, 4096, 32_000];

/** Phi-3 fuses Q, K and V in one tensor, and gate and up in another. */
function tiedPhi3() {
  const spec = specOf({
    model_type: "phi3",
    num_hidden_layers: 1,
    hidden_size: HIDDEN,
    intermediate_size: INTERMEDIATE,
    num_attention_heads: 16,
    vocab_size: VOCABULARY,
    tie_word_embeddings: true,
  });
  const entries = allWeightsOf(spec).flatMap((weight) =>
    weight.sources.map((source) => [
      source.tensor,
      { file: source.tensor, dtype: "BF16", shape: storedShape(weight, source), offset: 0 },
    ]),
  );
  return { spec, manifest: { tensors: Object.fromEntries(entries) } };
}

it("counts a 4-bit head, and the 64 rows of its 8-bit copy that a token reads", () => {
  const rough = VOCABULARY * (HIDDEN / 2 + (4 * HIDDEN) / 128);
  const rescored = 64 * (HIDDEN + 4);
  expect(tokenReadBytes(tiedPhi3(), "head", { quant: "int4", kernels: "cpu" })).toBe(4 * HIDDEN + rough + rescored);
});

it("counts a tied table once, and a slice's rows of a fused tensor", () => {
  const model = tiedPhi3();
  const half = sliceModel(model, { start: 0, end: 8, of: 16 });
  const ends = 2 * (VOCABULARY + 1) * HIDDEN;
  expect([model, half].map((each) => sourceBytes(each, ["embedding", "head"]))).toEqual([ends, ends]);
  // A slice has some columns of the two output matrices, and so reads all of their rows.
  const [fusedRows, otherRows] = [3 * HIDDEN + 2 * INTERMEDIATE, HIDDEN + INTERMEDIATE + 2];
  expect(sourceBytes(model, [0])).toBe(2 * HIDDEN * (fusedRows + otherRows));
  expect(sourceBytes(half, [0])).toBe(2 * HIDDEN * (fusedRows / 2 + otherRows));
});
