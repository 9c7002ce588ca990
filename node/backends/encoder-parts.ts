// The encoders that a node's layers come with.
import { tileRowsOf } from "../../shared/model/parts/tower.js";
import { headShapeOf } from "../../shared/model/spec.js";
import { towerUnitsOf } from "../../shared/model/weights.js";
import { buildTextEncoder, buildTower } from "../model/encoder.js";
import type { RunnerSettings } from "./backend.js";
import type { EncoderPart } from "./encoder-session.js";

/** Undefined unless the model is an encoder. */
export function textPartOf({ cache, layers, contextTokens }: RunnerSettings): EncoderPart | undefined {
  const { spec } = cache.model;
  const { encoder, output } = spec;
  if (!encoder) return undefined;
  return {
    heads: headShapeOf(spec),
    causal: encoder.causal,
    mostRows: contextTokens,
    gathering: layers.end === spec.layers && output.kind === "readout" ? output.gathering : undefined,
    build: (g, kernels) => buildTextEncoder(g, cache, layers, kernels),
  };
}

/** Undefined when the model has no tower, or no part of it falls to these layers. */
export function towerPartOf({ cache, layers, towerLayers = layers }: RunnerSettings): EncoderPart | undefined {
  const { tower } = cache.model.spec;
  const units = towerUnitsOf(cache.model.spec, towerLayers);
  if (!tower || units.length === 0) return undefined;
  return {
    heads: headShapeOf(tower),
    causal: false,
    fedRope: tower.blocks[0].mixer.rope,
    mostRows: tileRowsOf(tower),
    gathering: units.includes("tower-output") ? tower.output.gathering : undefined,
    build: (g, kernels) => buildTower(g, cache, tower, units, kernels),
  };
}
