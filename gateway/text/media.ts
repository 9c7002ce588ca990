// Joins a prompt's placeholders to the features that take their place.
import type { MediaSpan } from "../engine/job.js";
import type { Encoding } from "../pictures/picture-encoder.js";
import type { ChatPrompt } from "./prompts.js";

/** `encodings` are for the prompt's pictures, in its order. */
export async function mediaSpansOf(
  { pictures, tiles }: ChatPrompt,
  encodings: readonly Encoding[],
): Promise<MediaSpan[]> {
  const encoded = await Promise.all(encodings.map(({ features }) => features));
  return encoded
    .flatMap((all, picture) => all.map((features, tile) => ({ key: `${pictures[picture].key}/${tile}`, features })))
    .map((tile, index) => ({ ...tiles[index], ...tile }));
}
