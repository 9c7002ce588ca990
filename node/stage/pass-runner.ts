// Runs a range's share of the steps whose inputs are read whole: an encoder's texts, and pictures' tiles.
import { allFinite, bytesOf } from "../../shared/floats.js";
import { StepSequence } from "../../shared/generated/node_service.js";
import { patchGridOf } from "../../shared/model/parts/tower.js";
import type { ModelSpec } from "../../shared/model/spec.js";
import { isTile, passSizeOf } from "../../shared/wire/pass.js";
import type { RunnerSettings } from "../backends/backend.js";
import { textPartOf, towerPartOf } from "../backends/encoder-parts.js";
import { EncoderSession } from "../backends/encoder-session.js";
import { joinFloats, splitFloats } from "../backends/tensors.js";
import { towerFeeds } from "../backends/tower-feeds.js";
import { Embedding } from "../model/embedding.js";
import { outputRowsOf, patchesOf } from "../model/patches.js";
import { Tables } from "../model/tables.js";
import type { LayerCache } from "../weights/layer-cache.js";
import { notFinite, type StepOutput } from "./step-output.js";

/** Lengths on either side of where a GPU's kernels change shader. */
const WARM_UP_TOKENS = [8, 64];

function readScalars(cache: LayerCache): Float32Array {
  const { output } = cache.model.spec;
  if (output.kind !== "readout" || !output.scalars) return new Float32Array();
  const tables = new Tables(cache, "head");
  const scalars = joinFloats(output.scalars.map((name) => tables.rows(name, [0])));
  tables.close();
  return scalars;
}

export class PassRunner {
  private readonly spec: ModelSpec;
  private readonly embedding: Embedding | undefined;
  private readonly scalars: Float32Array;
  private text: EncoderSession | undefined;
  private tower: EncoderSession | undefined;

  static async load(settings: RunnerSettings): Promise<PassRunner> {
    const runner = new PassRunner(settings);
    const [text, tower] = [textPartOf(settings), towerPartOf(settings)];
    try {
      runner.text = text && (await EncoderSession.load(settings, text));
      runner.tower = tower && (await EncoderSession.load(settings, tower));
      if (text && settings.cache.kernels === "gpu") await runner.warmUp();
    } catch (error) {
      await runner.close();
      throw error;
    }
    return runner;
  }

  private constructor(private readonly settings: RunnerSettings) {
    const { cache, layers } = settings;
    this.spec = cache.model.spec;
    this.embedding = this.spec.encoder && layers.start === 0 ? new Embedding(cache) : undefined;
    this.scalars = layers.end === this.spec.layers ? readScalars(cache) : new Float32Array();
  }

  /** `hidden` is absent on the first stage. No input reads another's rows, so one that fails leaves the rest sound. */
  async run(sequences: readonly StepSequence[], hidden: Float32Array | undefined): Promise<StepOutput> {
    const { spec, settings } = this;
    const tiles = isTile(sequences[0].pass);
    const sizes = sequences.map((sequence) => passSizeOf(sequence, spec));
    const inputs = sequences.map((sequence, index) => ({ tokens: sizes[index].rows, rows: this.rowsOf(sequence) }));
    const states = hidden ?? joinFloats(sequences.map((sequence) => this.embed(sequence)));
    const { tower } = spec;
    const places =
      tiles && tower
        ? towerFeeds(
            tower,
            sequences.map(({ pass }) => patchGridOf(tower, pass?.size)),
          )
        : {};
    const output = (await (tiles ? this.tower : this.text)?.run(inputs, states, places)) ?? states;

    const isLast = ((tiles && settings.towerLayers) || settings.layers).end === spec.layers;
    const lengths = sizes.map(({ rows, width, values }) => (isLast ? values : rows * width));
    const parts = splitFloats(output, lengths);
    const failures = sequences.map(
      ({ failure }, index) => failure || (allFinite(parts[index]) ? "" : notFinite(settings.layers)),
    );
    if (!isLast) return { hidden: output, failures };
    const results = sequences.map(({ id, generation }, index) => {
      const values = Buffer.concat([parts[index], ...(tiles ? [] : [this.scalars])].map(bytesOf));
      return { id, generation, tokens: [], scores: [], failure: failures[index], values };
    });
    return { results };
  }

  async close(): Promise<void> {
    this.embedding?.close();
    await Promise.all([this.text?.close(), this.tower?.close()]);
  }

  /** Compiles the shaders now, so that the first request does not wait for them. */
  private async warmUp(): Promise<void> {
    for (const length of WARM_UP_TOKENS.filter((tokens) => tokens <= this.settings.contextTokens)) {
      const sequence = StepSequence.create({ tokens: Array(length).fill(0), pass: { rows: [0] } });
      await this.run([sequence], new Float32Array(length * this.spec.hidden).fill(0.01));
    }
  }

  private rowsOf({ tokens, pass }: StepSequence): readonly number[] {
    const { tower } = this.spec;
    if (tower && isTile(pass)) return outputRowsOf(tower, pass?.size);
    return pass?.rows.length ? pass.rows : [...tokens.keys()];
  }

  private embed({ tokens, pass }: StepSequence): Float32Array {
    const { tower } = this.spec;
    if (tower && pass?.pixels) return patchesOf(tower, pass.pixels, pass.size);
    if (!this.embedding) throw new Error("only the first stage takes tokens");
    return this.embedding.embed(tokens, 0, pass);
  }
}
