/** The textbook definition, by sorting. */
export function distribution(logits, { temperature, topK = 0, topP = 1, minP = 0 }) {
  const top = Math.max(...logits);
  const mass = (entries) => entries.reduce((total, { weight }) => total + weight, 0);
  let kept = logits
    .map((logit, id) => ({ id, weight: Math.exp((logit - top) / temperature) }))
    .sort((a, b) => b.weight - a.weight);
  if (topK > 0) kept = kept.slice(0, topK);
  kept = kept.filter((entry, rank) => mass(kept.slice(0, rank)) < topP * mass(kept) && entry.weight >= minP);
  return logits.map((_, id) => (kept.find((entry) => entry.id === id)?.weight ?? 0) / mass(kept));
}

/** What a GPU should send down for a row. */
export function shortlistOf(logits, count, temperature) {
  const ids = Array.from(logits, (_, id) => id)
    .sort((a, b) => logits[b] - logits[a])
    .slice(0, count);
  const mass = logits.reduce((total, logit) => total + Math.exp((logit - logits[ids[0]]) / temperature), 0);
  return { ids, logits: Float32Array.from(ids, (id) => logits[id]), mass };
}
