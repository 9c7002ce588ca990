// From a model's raw numbers to scores.

export function sigmoid(logit: number): number {
  return 1 / (1 + Math.exp(-logit));
}

export function softmax(logits: Float32Array | readonly number[]): Float64Array {
  const scores = new Float64Array(logits);
  let [most, total] = [-Infinity, 0];
  for (let at = 0; at < scores.length; at++) most = Math.max(most, scores[at]);
  for (let at = 0; at < scores.length; at++) {
    scores[at] = Math.exp(scores[at] - most);
    total += scores[at];
  }
  for (let at = 0; at < scores.length; at++) scores[at] /= total;
  return scores;
}

/** In place. As in PyTorch, a vector of zeros stays as it is. */
export function normalise(vector: Float32Array): Float32Array {
  let squares = 0;
  for (let at = 0; at < vector.length; at++) squares += vector[at] ** 2;
  const length = Math.max(Math.sqrt(squares), 1e-12);
  for (let at = 0; at < vector.length; at++) vector[at] /= length;
  return vector;
}

/** The places of the `count` highest scores, best first. Of equals, the earlier comes first. */
export function highest(scores: ArrayLike<number>, count: number): number[] {
  const byScore = (a: number, b: number): number => scores[b] - scores[a];
  let best: number[] = [];
  let floor: number | undefined;
  for (let at = 0; at < scores.length; at++) {
    if (floor !== undefined && scores[at] <= floor) continue;
    best.push(at);
    // Sorting a whole vocabulary would take far longer than thinning the candidates now and then.
    if (best.length < 2 * count) continue;
    best = best.sort(byScore).slice(0, count);
    floor = scores[best[count - 1]];
  }
  return best.sort(byScore).slice(0, count);
}
