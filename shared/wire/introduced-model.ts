import { z } from "zod";
import { parseAs, parseJsonAs } from "../errors.js";
import type { Introduction } from "../generated/ring_service.js";
import { QUANTS, type Quant } from "../model/layout.js";
import { type Model, manifestSchema, modelOf } from "../model/manifest.js";

export interface IntroducedModel {
  readonly model: Model;
  readonly quant: Quant;
}

/** What a gateway says that it serves. */
export function servedBy({ manifestJson, quant }: Pick<Introduction, "manifestJson" | "quant">): IntroducedModel {
  return {
    model: modelOf(parseJsonAs(manifestSchema, manifestJson, "the gateway's manifest")),
    quant: parseAs(z.enum(QUANTS), quant, "the gateway's quantisation"),
  };
}
