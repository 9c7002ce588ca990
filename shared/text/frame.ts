// The special tokens that a model expects round one text or a pair. With them apart from the texts' own tokens, a query
// is encoded once for all of its documents, and cutting a text cannot lose its closing token.

/** In order: a special token, or the place of the first or second text. */
export type Frame = readonly (({ readonly id: number } | { readonly text: number }) & { readonly typeId: number })[];

export interface Framed {
  readonly ids: number[];
  readonly typeIds: number[];
  /** Where each text's tokens begin. */
  readonly starts: number[];
}

/** The tokens that the frame adds. */
export function frameTokens(frame: Frame): number {
  return frame.filter((slot) => "id" in slot).length;
}

export function framed(frame: Frame, ...texts: readonly (readonly number[])[]): Framed {
  const result: Framed = { ids: [], typeIds: [], starts: [] };
  for (const slot of frame) {
    if ("text" in slot) result.starts[slot.text] = result.ids.length;
    for (const id of "id" in slot ? [slot.id] : texts[slot.text]) {
      result.ids.push(id);
      result.typeIds.push(slot.typeId);
    }
  }
  return result;
}

/** The special tokens before and after a lone text. */
export interface Edges {
  readonly opening: readonly number[];
  readonly closing: readonly number[];
}

export function edgesOf(frame: Frame): Edges {
  const { ids, starts } = framed(frame, []);
  return { opening: ids.slice(0, starts[0]), closing: ids.slice(starts[0]) };
}
