import { z } from "zod";
import type { Encoding } from "../checkpoint/encodings/encoding.js";
import { encodingOf } from "../checkpoint/encodings/index.js";
import { fileNameSchema, locationSchema, type TensorLocation, valuesIn } from "../checkpoint/location.js";
import { invalid } from "../errors.js";
import { quote } from "../format.js";
import { specOf } from "./families/index.js";
import type { ModelSpec } from "./spec.js";
import type { Source, Weight } from "./weight-list.js";
import { allWeightsOf, storedShape } from "./weights.js";

export const REPO_PATTERN = /^\w[\w.-]*(\/\w[\w.-]*)?$/;

/** Tables that follow from the config, which some releases of transformers and some trainers save with the weights. */
const SAVED_BUFFERS =
  /(^|\.)(rotary_emb\w*\.\w*(inv_freq|cos_cached|sin_cached)\w*|position_ids|causal_mask|masked_bias|embed_scale|_extra_state)$/;

/** One exact version of a model. The gateway pins it and sends it to every node. */
export const manifestSchema = z.object({
  name: z.string(),
  fingerprint: z.string().regex(/^[0-9a-f]{16}$/),
  /** Absent for a folder. */
  hub: z.object({ repo: z.string().regex(REPO_PATTERN), commit: z.string() }).optional(),
  config: z.looseObject({}),
  /** The other files that decide what the model is, parsed. Absent when an earlier release pinned it. */
  companions: z.record(z.string(), z.unknown()).optional(),
  /** Set when a model that sees is to be served without its tower. */
  textOnly: z.boolean().optional(),
  /** What the checkpoint is quantised as, such as Q4_K_M or AWQ. Absent when all its tensors are floats. */
  quantisation: z.string().optional(),
  /** The size of each file that a node may read. */
  files: z.record(fileNameSchema, z.int().min(0)),
  tensors: z.record(z.string(), locationSchema),
});
export type Manifest = z.infer<typeof manifestSchema>;

export interface Model {
  readonly manifest: Manifest;
  readonly spec: ModelSpec;
}

export function locate(manifest: Manifest, tensor: string): TensorLocation & { readonly encoding: Encoding } {
  const location: TensorLocation | undefined = manifest.tensors[tensor];
  if (!location) throw invalid(`the checkpoint has no tensor ${quote(tensor)}, which its config.json calls for`);
  return { ...location, encoding: encodingOf(tensor, location) };
}

function checkSource(manifest: Manifest, weight: Weight, source: Source): void {
  const { shape, file, dtype, encoding } = locate(manifest, source.tensor);
  const expected = storedShape(weight, source);
  const where = `tensor ${quote(source.tensor)} in ${file}`;
  if (weight.anyShape ? valuesIn(shape) !== valuesIn(expected) : shape.join() !== expected.join()) {
    throw invalid(
      `${where} is [${shape}], but ${file.endsWith(".safetensors") ? "config.json" : "its header"} implies [${expected}]`,
    );
  }
  if (encoding.grid && (weight.kind === "vector" || weight.anyShape)) {
    throw invalid(`${where} is ${dtype}, but only a matrix may be quantised`);
  }
}

/** Some fine-tunes of a model that sees keep its config and its processor, and drop the tower's tensors. */
function lacksTower({ tower, purpose }: ModelSpec, { tensors }: Manifest): boolean {
  return !purpose && tower !== undefined && !Object.hasOwn(tensors, `${tower.input.module}.weight`);
}

/** Checks that the checkpoint has exactly the tensors that its config describes. */
export function modelOf(manifest: Manifest): Model {
  const stated = specOf(manifest.config, manifest.companions);
  const spec = lacksTower(stated, manifest) ? { ...stated, tower: undefined } : stated;
  const unused = new Set(Object.keys(manifest.tensors));
  unused.delete("lm_head.weight");
  for (const weight of allWeightsOf(spec)) {
    for (const source of weight.sources) {
      checkSource(manifest, weight, source);
      unused.delete(source.tensor);
    }
  }
  const stray = [...unused].find((name) => !SAVED_BUFFERS.test(name) && !spec.checkpoint.ignored?.test(name));
  if (stray) throw invalid(`the checkpoint has a tensor ${quote(stray)} that this architecture does not use`);
  return { manifest, spec: manifest.textOnly && !spec.purpose ? { ...spec, tower: undefined } : spec };
}

/** A model that does nothing but classify pictures keeps its tower. */
export function withoutTower<Opened extends Model>(model: Opened): Opened {
  return model.spec.tower ? { ...model, ...modelOf({ ...model.manifest, textOnly: true }) } : model;
}
