/** How much of the end of `text` could be the beginning of `marker`. */
export function partialMarker(text: string, marker: string): number {
  let length = Math.min(text.length, marker.length - 1);
  while (length > 0 && !text.endsWith(marker.slice(0, length))) length--;
  return length;
}

/** Splits off what can be shown now: all but a possible beginning of `marker`, and the whitespace before that. */
export function safeBefore(text: string, marker: string): [safe: string, held: string] {
  const safe = text.slice(0, text.length - partialMarker(text, marker)).trimEnd();
  return [safe, text.slice(safe.length)];
}
