// A message's content as the list of texts and pictures that the template of a model which sees expects.
import type { Jinja } from "./jinja.js";

export type Part = { readonly type: "text"; readonly text: string } | { readonly type: "image" };

/** `pieces` are as `piecesOf` gives them. */
export function partsOf(pieces: readonly (string | number)[]): Part[] {
  return pieces.flatMap((piece): Part[] => {
    if (typeof piece === "number") return [{ type: "image" }];
    return piece === "" && pieces.length > 1 ? [] : [{ type: "text", text: piece }];
  });
}

/** A GGUF file may have the template of its text model, or one that writes a token which the file lacks. */
export function writesPictures(template: Jinja, variables: object, marker: string): boolean {
  return template.writes(marker, { ...variables, messages: [{ role: "user", content: partsOf([0, "a"]) }] });
}

/** SmolVLM's and LLaVA's templates show nothing of a content that is a string. */
export function takesOnlyParts(template: Jinja, variables: object): boolean {
  const text = "zq0qz";
  const shows = (content: string | Part[]): boolean =>
    template.writes(text, { ...variables, messages: [{ role: "user", content }] });
  return !shows(text) && shows(partsOf([text]));
}
