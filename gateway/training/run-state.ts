// A run's whole state as the gateway holds it: each layer's parameters and AdamW's moments, one layer after another.
import { createHash } from "node:crypto";
import { CONFIG_FILE, TENSOR_PREFIX, WEIGHTS_FILE } from "../../shared/adapters/peft-files.js";
import { headerFor } from "../../shared/checkpoint/safetensors.js";
import { invalid } from "../../shared/errors.js";
import { bytesOf } from "../../shared/floats.js";
import { formatBytes, GIB, MIB } from "../../shared/format.js";
import type { Model } from "../../shared/model/manifest.js";
import { sum } from "../../shared/sum.js";
import { type LayerParameters, parametersIn, STATE_PARTS } from "../../shared/training/parameters.js";
import { ownTurn } from "../event-loop.js";

/** Node.js reads no larger file whole. */
const MAX_STATE_BYTES = 2 * GIB - MIB;

export interface AdapterShape {
  readonly rank: number;
  readonly alpha: number;
}

/** What comes before a layer's modules in transformers. */
function modulePrefixOf({ spec, manifest }: Model): string {
  if (spec.checkpoint.transposed) return "transformer.";
  return manifest.config.text_config && spec.checkpoint.blocksModule === "layers" ? "model.language_model." : "model.";
}

export class RunState {
  readonly values: Float32Array;
  /** Views of `values`. */
  readonly layers: readonly Float32Array[];
  private readonly parameters: readonly LayerParameters[];

  /** All zeros. */
  constructor(
    private readonly model: Model,
    private readonly shape: AdapterShape,
  ) {
    this.parameters = model.spec.blocks.map((_, layer) => parametersIn(model.spec, layer, shape.rank));
    const sizes = this.parameters.map(({ count }) => STATE_PARTS * count);
    if (4 * sum(sizes) > MAX_STATE_BYTES) {
      const message = `at rank ${shape.rank} the adapter and its optimiser take ${formatBytes(4 * sum(sizes))}, and may take ${formatBytes(MAX_STATE_BYTES)}`;
      throw invalid(message, { param: "rank" });
    }
    this.values = new Float32Array(sum(sizes));
    this.layers = sizes.map((_, layer) =>
      this.values.subarray(sum(sizes.slice(0, layer)), sum(sizes.slice(0, layer + 1))),
    );
  }

  /** As PEFT starts: A is uniform within ±1/√columns, and B is zero. It is the same every time. */
  async randomise(): Promise<void> {
    for (const [layer, { modules }] of this.parameters.entries()) {
      await ownTurn();
      for (const { name, a } of modules) {
        const noise = createHash("shake256", { outputLength: 2 * (a.end - a.start) })
          .update(name)
          .digest();
        const step = a.dims[1] ** -0.5 / 2 ** 15;
        for (let i = 0; i < a.end - a.start; i++)
          this.layers[layer][a.start + i] = step * (noise.readInt16LE(2 * i) + 0.5);
      }
    }
  }

  peftFiles(): Record<string, Buffer> {
    const { model, shape } = this;
    const modules = this.parameters.flatMap((layer) => layer.modules);
    const tensors = modules.flatMap(({ name, layer, a, b }) =>
      Object.entries({ A: a, B: b }).map(([half, { start, end, dims }]) => ({
        name: `${TENSOR_PREFIX}${modulePrefixOf(model)}${name}.lora_${half}.weight`,
        dtype: "F32" as const,
        shape: dims,
        data: bytesOf(this.layers[layer].subarray(start, end)),
      })),
    );
    const config = {
      peft_type: "LORA",
      task_type: "CAUSAL_LM",
      base_model_name_or_path: model.manifest.name,
      r: shape.rank,
      lora_alpha: shape.alpha,
      lora_dropout: 0,
      bias: "none",
      fan_in_fan_out: model.spec.checkpoint.transposed,
      target_modules: [...new Set(modules.map(({ name }) => name.split(".").at(-1)))],
      // A vision or audio tower has modules of the same names, which PEFT must not adapt.
      exclude_modules: model.manifest.config.text_config ? ".*(vision|visual|audio).*" : undefined,
    };
    return {
      [WEIGHTS_FILE]: Buffer.concat([headerFor(tensors), ...tensors.map(({ data }) => data)]),
      [CONFIG_FILE]: Buffer.from(`${JSON.stringify(config, undefined, 2)}\n`),
    };
  }
}
