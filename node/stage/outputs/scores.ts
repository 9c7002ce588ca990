import type { Score } from "../../../shared/generated/node_service.js";
import { NEGLIGIBLE_LOG_WEIGHT } from "./candidates.js";
import { argmax } from "./sampler.js";

export function logSumExp(logits: Float32Array): number {
  const top = logits[argmax(logits)];
  let mass = 0;
  for (let id = 0; id < logits.length; id++) {
    if (logits[id] - top > NEGLIGIBLE_LOG_WEIGHT) mass += Math.exp(logits[id] - top);
  }
  return top + Math.log(mass);
}

/** `token`'s log-probability, and the `count` likeliest of the first `vocabulary` ids. */
export function scoreOf(logits: Float32Array, token: number, count: number, vocabulary: number): Score {
  const topTokens: number[] = [];
  for (let id = 0, floor = -Infinity; count > 0 && id < vocabulary; id++) {
    if (logits[id] <= floor) continue;
    topTokens.splice(topTokens.findLastIndex((other) => logits[other] >= logits[id]) + 1, 0, id);
    if (topTokens.length > count) topTokens.pop();
    if (topTokens.length === count) floor = logits[topTokens[count - 1]];
  }
  const norm = logSumExp(logits);
  return { logprob: logits[token] - norm, topTokens, topLogprobs: topTokens.map((id) => logits[id] - norm) };
}
