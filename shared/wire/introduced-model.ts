import { z } from "zod";
import { parseAs, parseJsonAs } from "../errors.js";
import type { Introduction } from "../generated/ring_service.js";
import { KV_CHOICES, type KvChoice, QUANTS, type Quant } from "../model/layout.js";
import { type Model, manifestSchema, modelOf } from "../model/manifest.js";

export interface IntroducedModel {
  readonly model: Model;
  readonly quant: Quant;
  readonly kvType?: KvChoice;
}

/** What a gateway says that it serves. */
export function servedBy({
  manifestJson,
  quant,
  kvType = "auto",
}: Pick<Introduction, "manifestJson" | "quant" | "kvType">): IntroducedModel {
  return {
    model: modelOf(parseJsonAs(manifestSchema, manifestJson, "the gateway's manifest")),
    quant: parseAs(z.enum(QUANTS), quant, "the gateway's quantisation"),
    kvType: parseAs(z.enum(KV_CHOICES), kvType, "the gateway's KV type"),
  };
}
