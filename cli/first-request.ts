// A curl line that a model answers, for the person who has just started it.
import type { ServedModel } from "../gateway/models/served-model.js";
import { maskingOf } from "../gateway/tasks/masking.js";
import { type Capability, routeFor } from "../shared/model/capabilities.js";

const QUESTION = "Why is the sky blue?";
const ANSWER = "The sky is blue because air scatters blue light.";
/** One red pixel. */
const PICTURE = "data:image/gif;base64,R0lGODlhAQABAIAAAP8AAAAAACwAAAAAAQABAAACAkQBADs=";

function bodyFor(capability: Capability, { text, checkpoint }: ServedModel): object {
  switch (capability) {
    case "completion":
    case "vision": {
      const input =
        text.chatTemplate === undefined
          ? { prompt: "Once upon a time" }
          : { messages: [{ role: "user", content: QUESTION }] };
      // A small model rambles at the API's default temperature of 1.
      return { ...input, temperature: 0, max_tokens: 100 };
    }
    case "embedding":
      return { input: QUESTION };
    case "rerank":
      return { query: QUESTION, documents: ["Grass is green.", ANSWER] };
    case "text-classification":
      return { inputs: "What a lovely day!" };
    case "token-classification":
      return { inputs: "Isaac Newton lived in London." };
    case "question-answering":
      return { inputs: { question: QUESTION, context: ANSWER } };
    case "fill-mask": {
      const { maskId } = maskingOf(checkpoint.texts, text.tokenizer);
      return { inputs: `The sky is ${maskId === undefined ? "[MASK]" : text.tokenizer.pieceOf(maskId)}.` };
    }
    case "zero-shot-image-classification":
      return { inputs: PICTURE, parameters: { candidate_labels: ["red", "blue"] } };
  }
}

/** A mask token is the model's own text, so what a shell would read in it is written as JSON's escapes. */
function shellWord(body: object, windows: boolean): string {
  const escaped = (text: string, marks: RegExp): string =>
    text.replace(marks, (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`);
  const json = JSON.stringify(body);
  // cmd.exe has no single quotes.
  return windows ? escaped(JSON.stringify(json), /[<>&|^%]/g) : `'${escaped(json, /'/g)}'`;
}

/** It names no model, so `served` must be the first that can do what it does. */
export function curlLine(served: ServedModel, url: string, hasKey: boolean): string {
  const windows = process.platform === "win32";
  const key = hasKey ? ` -H "Authorization: Bearer ${windows ? "%RINGLET_API_KEY%" : "$RINGLET_API_KEY"}"` : "";
  const [capability] = served.capabilities;
  const continues = capability === "completion" && served.text.chatTemplate === undefined;
  const route = continues ? "/v1/completions" : routeFor(capability);
  return `curl ${url}${route}${key} -d ${shellWord(bodyFor(capability, served), windows)}`;
}
