// The heads that transformers puts on BERT and its kin. The checkpoint's class says which one it has.
import { z } from "zod";
import { invalid } from "../../errors.js";
import { quote } from "../../format.js";
import type { Companions } from "../companions.js";
import type { Gathering, Projection } from "../parts/readout.js";
import type { Purpose } from "../purpose.js";
import { asEmbedder, poolsSentences } from "../sentence-modules.js";
import type { ModelSpec } from "../spec.js";
import { readConfig } from "./fields.js";

/** What a family calls the parts of its heads. */
export interface HeadModules {
  /** The first token passes through this before it is classified. */
  readonly pooler: Pick<Projection, "module" | "activation">;
  readonly classifier: string;
  /** A masked token passes through this, and then through `decoder` unless that is tied to the embeddings. */
  readonly transform: Pick<Projection, "module" | "activation" | "norm">;
  readonly decoder: string;
  readonly decoderBias: string;
}

const MAX_LABELS = 65_536;

function labelsOf(config: object): string[] {
  const { id2label, num_labels } = readConfig(config, {
    id2label: z.record(z.string(), z.coerce.string()).nullish(),
    num_labels: z.int().min(1).max(MAX_LABELS).default(2),
  });
  const length = id2label ? Object.keys(id2label).length : num_labels;
  return Array.from({ length }, (_, id) => id2label?.[id] ?? `LABEL_${id}`);
}

export function withHead(
  body: Omit<ModelSpec, "output">,
  modules: HeadModules,
  config: object,
  companions: Companions,
): ModelSpec {
  const c = readConfig(config, {
    architectures: z.array(z.string()).nullish(),
    problem_type: z.string().nullish(),
    tie_word_embeddings: z.boolean().default(true),
  });
  const architecture = c.architectures?.[0] ?? "";
  const head = /For(\w+)$/.exec(architecture)?.[1];
  if (!head || poolsSentences(companions)) return asEmbedder(body, undefined, companions);

  function headed(purpose: Purpose, gathering: Gathering, ...projections: Projection[]): ModelSpec {
    return { ...body, purpose, output: { kind: "readout", gathering, projections } };
  }
  const linear = (module: string, rows: number): Projection => ({ module, rows, bias: true });
  const square = { rows: body.hidden, bias: true };
  const labels = labelsOf(config);
  switch (head) {
    case "SequenceClassification": {
      const independent = labels.length === 1 || c.problem_type === "multi_label_classification";
      const scoring = c.problem_type === "regression" ? "none" : independent ? "sigmoid" : "softmax";
      return headed(
        { task: "text-classification", labels, scoring },
        { kind: "pool", modes: ["cls"] },
        { ...modules.pooler, ...square },
        linear(modules.classifier, labels.length),
      );
    }
    case "TokenClassification":
      return headed({ task: "token-classification", labels }, { kind: "each" }, linear("classifier", labels.length));
    case "QuestionAnswering":
      return headed({ task: "question-answering" }, { kind: "each" }, linear("qa_outputs", 2));
    case "MaskedLM":
    case "PreTraining": {
      const decoder = linear(c.tie_word_embeddings ? body.input.tokensModule : modules.decoder, body.vocabulary);
      return headed(
        { task: "fill-mask" },
        { kind: "each" },
        { ...modules.transform, ...square },
        { ...decoder, tensors: { bias: modules.decoderBias } },
      );
    }
    default:
      throw invalid(
        `${quote(architecture)} is not supported; an encoder may be bare, or for sequence classification, token ` +
          "classification, question answering or masked language modelling",
      );
  }
}
