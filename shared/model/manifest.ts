import { z } from "zod";
import { invalid } from "../errors.js";
import { type FloatType, isFloatType } from "../floats.js";
import { quote } from "../format.js";
import { specOf } from "./families/index.js";
import type { ModelSpec } from "./spec.js";
import { storedShape, unitsOf, weightsOf } from "./weights.js";

const count = z.int().min(0);

/** One path segment or several, none of which can leave the model's folder. */
export const fileNameSchema = z.string().regex(/^\w[\w.+-]*(\/\w[\w.+-]*)*$/, "not a plain file name");
export const REPO_PATTERN = /^\w[\w.-]*(\/\w[\w.-]*)?$/;

/** Tables that follow from the config, which some releases of transformers and some trainers save with the weights. */
const SAVED_BUFFERS =
  /(^|\.)(rotary_emb\w*\.\w*(inv_freq|cos_cached|sin_cached)\w*|position_ids|causal_mask|masked_bias|embed_scale|_extra_state)$/;

const locationSchema = z.object({ file: fileNameSchema, dtype: z.string(), shape: z.array(count), offset: count });
export type TensorLocation = z.infer<typeof locationSchema>;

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
  /** The size of each file that a node may read. */
  files: z.record(fileNameSchema, count),
  tensors: z.record(z.string(), locationSchema),
});
export type Manifest = z.infer<typeof manifestSchema>;

export interface Model {
  readonly manifest: Manifest;
  readonly spec: ModelSpec;
}

export function locate(manifest: Manifest, tensor: string): TensorLocation & { dtype: FloatType } {
  const location: TensorLocation | undefined = manifest.tensors[tensor];
  if (!location) throw invalid(`the checkpoint has no tensor ${quote(tensor)}, which its config.json calls for`);
  const { dtype } = location;
  if (!isFloatType(dtype)) {
    throw invalid(
      `tensor ${quote(tensor)} in ${location.file} is ${quote(dtype)}; only BF16, F16 and F32 are supported`,
    );
  }
  return { ...location, dtype };
}

function valuesIn(shape: readonly number[]): number {
  return shape.reduce((count, size) => count * size, 1);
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
  for (const weight of unitsOf(spec, { start: 0, end: spec.layers }).flatMap((unit) => weightsOf(spec, unit))) {
    for (const source of weight.sources) {
      const { shape, file } = locate(manifest, source.tensor);
      const expected = storedShape(weight, source);
      if (weight.anyShape ? valuesIn(shape) !== valuesIn(expected) : shape.join() !== expected.join()) {
        throw invalid(`tensor ${quote(source.tensor)} in ${file} is [${shape}], but config.json implies [${expected}]`);
      }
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
