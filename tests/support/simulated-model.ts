// A model of integer arithmetic, whose every token depends on every page that it should have read.

import { specOf } from "../../shared/model/families/index.js";
import { storedShape, unitsOf, weightsOf } from "../../shared/model/weights.js";
import { GREEDY } from "./fixtures.js";

export const LAYERS = 6;
export const CONTEXT = 160;
export const VOCABULARY = 12;
/** The most members of a group. A slice's share of a state is then exact in float32. */
export const PARTS = 4;
const END = 0;
/** A node that is sent this token in a step dies. */
export const POISON = VOCABULARY - 1;

/** Of a model whose blocks are all alike. */
export const footprintOf = (layers, block, rest = {}) => ({
  layers,
  blocks: Array(layers).fill(block),
  embeddingBytes: 0,
  headBytes: 0,
  headWork: 1,
  scratchBytes: 0,
  ...rest,
});

export const BLOCK = { bytes: 1e6, kvBytes: 1, work: 1 };
export const DEFAULT_MODEL = "simulated";

/** What placement needs in order to form groups. */
export const slicingFor = (block) => ({
  parts: PARTS,
  layerBytes: 1,
  headBytes: 0,
  hiddenBytes: 8,
  logitsBytes: 48,
  footprintOf: ({ start, end }) =>
    footprintOf(LAYERS, {
      ...block,
      bytes: (block.bytes * (end - start)) / PARTS,
      kvBytes: (block.kvBytes * (end - start)) / PARTS,
    }),
});

/** Makes each model give its own tokens. */
export const saltOf = (name) =>
  name === DEFAULT_MODEL ? 0 : [...name].reduce((salt, c) => mix(salt, c.charCodeAt(0)) >>> 8, 1);

const mix = (a, b) => (Math.imul(a ^ (a >>> 15) ^ b, 0x2c1b3c6d) + 0x9e37) >>> 0;

/** One layer for one token: it stores its input at `position`, then reads every position so far. */
export function attend(layer, input, position, cell) {
  cell(position).value = input;
  let state = layer;
  for (let earlier = 0; earlier <= position; earlier++) state = mix(state, cell(earlier).value);
  return state;
}

/** With an odd seed it mostly counts round, so that drafts are often right; the pages decide when it does not. */
export function draw(state, seed, position) {
  const random = mix(state, seed) >>> 8;
  return seed % 2 === 1 && random % 16 > 0 ? 1 + (position % 3) : random % POISON;
}
export const score = (state, target) => -(mix(state, target) % 1000);

/** What a job must yield, computed with no pages, steps or faults. */
export function expectedFor({ prompt, task }, model = DEFAULT_MODEL) {
  const salt = saltOf(model);
  const cells = Array.from({ length: LAYERS }, () => []);
  const forward = (token, position) =>
    cells.reduce((state, own, layer) => attend(layer + salt, state, position, (at) => (own[at] ??= {})), token);
  const states = prompt.map(forward);
  if (task.type === "score") return task.targets.map((target, row) => score(states[row], target));
  const tokens = [draw(states.at(-1), task.sampling.seed, prompt.length)];
  while (tokens.length < task.maxTokens && (task.ignoreEnd || tokens.at(-1) !== END)) {
    const position = prompt.length + tokens.length;
    tokens.push(draw(forward(tokens.at(-1), position - 1), task.sampling.seed, position));
  }
  return tokens;
}

export function jobOf(prompt, maxTokens, seed = 0, ignoreEnd = true) {
  return {
    prompt,
    task: { type: "generate", maxTokens, minTokens: 0, endTokens: [END], ignoreEnd, sampling: { ...GREEDY, seed } },
  };
}

function manifestOf(name, config) {
  const spec = specOf(config);
  const weights = unitsOf(spec, { start: 0, end: LAYERS }).flatMap((unit) => weightsOf(spec, unit));
  const locate = (weight, source) => ({ file: "model", dtype: "F32", shape: storedShape(weight, source), offset: 0 });
  const tensors = weights.flatMap((weight) => weight.sources.map((source) => [source.tensor, locate(weight, source)]));
  return { name, fingerprint: "0".repeat(16), config, files: {}, tensors: Object.fromEntries(tensors) };
}

const CONFIG = {
  model_type: "llama",
  num_hidden_layers: LAYERS,
  vocab_size: VOCABULARY,
  hidden_size: 2,
  intermediate_size: PARTS,
  num_attention_heads: PARTS,
  head_dim: 2,
  max_position_embeddings: CONTEXT,
};

/** What the gateway tells a node of a model. */
export const introductionOf = (name) => ({
  servedName: name,
  manifestJson: JSON.stringify(manifestOf(name, CONFIG)),
  quant: "none",
  contextTokens: CONTEXT,
  sampledVocabulary: VOCABULARY,
});
