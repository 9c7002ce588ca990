// Whether two names are of the same model. Shapes cannot tell a base from its instruction-tuned sibling.

/** The words that a repository's name gains when its model is only converted or quantised. */
const PACKAGING =
  /^(meta|hf|gguf|unsloth|bnb|mlx|awq|gptq|qat|imatrix|i1|ud|dynamic|quantized|dwq|autoround|(int|fp|bf|nf|f|mxfp)\d+|\d+bits?|w\d+a\d+|i?q\d.*)$/;

function wordsOf(name: string): string {
  const last =
    name
      .replace(/[/\\]+$/, "")
      .split(/[/\\]/)
      .at(-1) ?? "";
  // A repository of GGUF files often has the original's owner first, as in Qwen_Qwen3-8B-GGUF.
  const own = last
    .toLowerCase()
    .replace(/[:@].*|\.gguf$/g, "")
    .replace(/^[a-z-]+_(?=.*-gguf)/, "");
  return own
    .split("-")
    .filter((word) => !PACKAGING.test(word))
    .join("-");
}

export function isSameModel(a: string, b: string): boolean {
  return wordsOf(a) === wordsOf(b);
}
