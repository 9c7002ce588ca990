// The part of a width that one member of a tensor-parallel group holds.

/** From `start` up to `end`, of `of` equal parts. */
export interface Portion {
  readonly start: number;
  readonly end: number;
  readonly of: number;
}

export function sizeOf({ start, end }: Portion): number {
  return end - start;
}

export function fractionOf(portion: Portion | undefined): number {
  return portion ? sizeOf(portion) / portion.of : 1;
}

/** The same portion in other units, of which it has `size`. */
export function measuredIn(portion: Portion, size: number): Portion {
  const unit = size / sizeOf(portion);
  return { start: portion.start * unit, end: portion.end * unit, of: portion.of * unit };
}

/** What must be held or done only once, such as adding a bias to the sum, falls to the first member. */
export function leads(portion: Portion | undefined): boolean {
  return !portion || portion.start === 0;
}

/** As layers are written: from 0, with the end included. */
export function formatPortion({ start, end, of }: Portion): string {
  return `${end - start > 1 ? `${start}-${end - 1}` : start} of ${of}`;
}
