import { positiveFloat, readKeys } from "../keys.js";
import type { Config, GgufModel } from "../model.js";
import { sizesOf } from "./decoder.js";

/** RoBERTa's files say this too. The converter has cut the positions that it never uses. */
export function bert(model: GgufModel, name: string): Config {
  const { layer_norm_epsilon } = readKeys(model.metadata, `${name}.attention`, { layer_norm_epsilon: positiveFloat });
  const rowsOf = (tensor: string): number => {
    const shape = model.tensors.get(tensor)?.shape;
    return shape ? (shape.at(-2) ?? 1) : 0;
  };
  const labels = rowsOf("cls.output.weight");
  return {
    ...sizesOf(model, name),
    model_type: "bert",
    layer_norm_eps: layer_norm_epsilon,
    type_vocab_size: rowsOf("token_types.weight"),
    ...(labels > 0 && { architectures: ["BertForSequenceClassification"], num_labels: labels }),
  };
}
