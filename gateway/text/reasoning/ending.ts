// Ends a prompt so that the model thinks, or does not, as the client asked.
import type { Chat } from "../chat.js";
import type { ReasoningFormat } from "./format.js";

/** Undefined when the client did not say. A template's own variable overrides the effort. */
export function asksForThinking({ variables, thinking }: Chat): boolean | undefined {
  const switched = typeof variables?.thinking === "boolean" ? variables.thinking : undefined;
  const asked = variables?.enable_thinking ?? switched ?? thinking;
  return asked === undefined ? undefined : Boolean(asked);
}

export function endsInThought(prompt: string, { opening }: ReasoningFormat): boolean {
  return prompt.trimEnd().endsWith(opening.trim());
}

/** What to add to a rendered chat. Under a grammar, a reply cannot open a thought by itself. */
export function endingFor(prompt: string, format: ReasoningFormat, chat: Chat, constrained: boolean): string {
  if (chat.continueLast || chat.isComplete || prompt.trimEnd().endsWith(format.end)) return "";
  const { opening, closing, thinksUnasked = false } = format;
  const isOpen = endsInThought(prompt, format);
  // Some templates open a thought whatever they are told. Their models think unless the client turns that off.
  const wanted = asksForThinking(chat) ?? (isOpen || thinksUnasked);
  if (isOpen) return wanted ? "" : closing;
  if (wanted) return constrained ? opening : "";
  return thinksUnasked ? opening + closing : "";
}
