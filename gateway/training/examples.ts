// From a text or a conversation to what is learned of it.
import { invalid } from "../../shared/errors.js";
import { type Example, IGNORED, longestExample } from "../../shared/training/examples.js";
import type { ServedModel } from "../models/served-model.js";
import type { Chat } from "../text/chat.js";

const TEXT_WINDOW_TOKENS = 512;

function mostTokensOf({ checkpoint, text }: ServedModel): number {
  return longestExample(checkpoint.spec, text.contextTokens);
}

/** Every token but the first is learned, and an end token after the last. A window's last token begins the next. */
export async function examplesOfText(model: ServedModel, text: string, signal: AbortSignal): Promise<Example[]> {
  if (text.trim() === "") return [];
  const { tokenizer, specialTokens, endTokens } = model.text;
  const end = tokenizer.idOf(specialTokens.eos_token ?? "") ?? endTokens.at(0);
  const ids = await model.prompts.encode(text, true, signal);
  if (end !== undefined && ids.at(-1) !== end) ids.push(end);
  const window = Math.min(TEXT_WINDOW_TOKENS, mostTokensOf(model));
  return Array.from({ length: Math.ceil((ids.length - 1) / window) }, (_, index) => {
    const own = ids.slice(index * window, (index + 1) * window + 1);
    return { tokens: own.slice(0, -1), targets: own.slice(1) };
  });
}

/**
 * Each of the assistant's messages at `turns` is learned after the very prompt that the model would be given for it.
 * They share one example unless the template rewrites earlier turns, as those that drop old reasoning do.
 */
export async function examplesOfChat(
  model: ServedModel,
  chat: Chat,
  turns: readonly number[],
  signal: AbortSignal,
): Promise<Example[]> {
  const rows: { ids: readonly number[]; learned: boolean[] }[] = [];
  for (const turn of turns) {
    const { ids, promptTokens } = await model.prompts.exchange(
      { ...chat, messages: chat.messages.slice(0, turn + 1) },
      signal,
    );
    if (ids.length - 1 > mostTokensOf(model)) {
      throw invalid(
        `it has ${ids.length - 1} tokens by messages[${turn}], and an example may have ${mostTokensOf(model)}`,
      );
    }
    const earlier = rows.at(-1)?.ids.every((id, at) => id === ids[at]) ? rows.pop() : undefined;
    rows.push({ ids, learned: ids.map((_, at) => at >= promptTokens || earlier?.learned[at] === true) });
  }
  return rows.map(({ ids, learned }) => ({
    tokens: ids.slice(0, -1),
    targets: ids.slice(1).map((id, at) => (learned[at + 1] ? id : IGNORED)),
  }));
}
