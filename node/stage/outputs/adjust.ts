// What a request does to logits before a token is drawn from them.
import type { Sampling } from "../../../shared/generated/node_service.js";

/** `indexOf` says where a token's logit is. */
export function adjust(
  logits: Float32Array,
  sampling: Sampling,
  position: number,
  indexOf = (id: number): number => id,
): void {
  const history = sampling.history.slice(0, position).map(indexOf);
  const { promptTokens, repetitionPenalty, frequencyPenalty, presencePenalty } = sampling;
  // As in transformers, repetition counts the prompt; as at OpenAI, the other two count only the reply.
  for (const at of new Set(history)) logits[at] *= logits[at] > 0 ? 1 / repetitionPenalty : repetitionPenalty;
  const generated = history.slice(promptTokens);
  for (const at of generated) logits[at] -= frequencyPenalty;
  for (const at of new Set(generated)) logits[at] -= presencePenalty;
  for (const { token, bias } of sampling.biases) logits[indexOf(token)] += bias;
  for (const id of sampling.suppressed) logits[indexOf(id)] = -Infinity;
}

export function applyMask(logits: Float32Array, allowed: Uint8Array): void {
  if (allowed.length === 0) return;
  for (let id = 0; id < logits.length; id++) if (((allowed[id >> 3] >> (id & 7)) & 1) === 0) logits[id] = -Infinity;
}

export function adjustsAny({ biases, history, suppressed }: Sampling): boolean {
  return biases.length + history.length + suppressed.length > 0;
}

export function mayRaiseAny({ biases, repetitionPenalty, frequencyPenalty, presencePenalty }: Sampling): boolean {
  return repetitionPenalty < 1 || frequencyPenalty < 0 || presencePenalty < 0 || biases.some(({ bias }) => bias > 0);
}
