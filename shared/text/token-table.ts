/** Every token's bytes, end to end: token `id` is `bytes` from `offsets[id]` to `offsets[id + 1]`. */
export interface TokenTable {
  readonly bytes: Uint8Array;
  readonly offsets: Uint32Array;
}

/** An id that `tokens` skips has no bytes. */
export function tokenTable(tokens: readonly (Uint8Array | undefined)[]): TokenTable {
  const offsets = new Uint32Array(tokens.length + 1);
  for (const [id, token] of tokens.entries()) offsets[id + 1] = offsets[id] + (token?.length ?? 0);
  const bytes = new Uint8Array(offsets[tokens.length]);
  for (const [id, token] of tokens.entries()) if (token) bytes.set(token, offsets[id]);
  return { bytes, offsets };
}

/** A view, not a copy. It is empty for an id that only pads the model's vocabulary. */
export function tokenBytes({ bytes, offsets }: TokenTable, id: number): Uint8Array {
  return id + 1 < offsets.length ? bytes.subarray(offsets[id], offsets[id + 1]) : bytes.subarray(0, 0);
}
