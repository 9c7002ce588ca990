// What a model would write for the last message of a chat. Templates write past turns, and many leave their thoughts out.
import { invalid } from "../../shared/errors.js";
import type { Chat, ChatMessage } from "./chat.js";
import type { Rendered } from "./chat-template.js";
import type { ReasoningFormat } from "./reasoning/format.js";

const INLINE_THOUGHT = /^\s*<think>(.*?)<\/think>\s*/s;

/** Many data sets have the thought at the start of the content. */
function withThoughtApart(message: ChatMessage, format: ReasoningFormat | undefined): ChatMessage {
  const inline = format && message.role === "assistant" && !message.reasoning && INLINE_THOUGHT.exec(message.content);
  if (!inline) return message;
  return { ...message, reasoning: inline[1].trim(), content: message.content.slice(inline[0].length) };
}

export async function exchangeOf(
  whole: Chat,
  format: ReasoningFormat | undefined,
  render: (chat: Chat) => Promise<Rendered>,
  shield: (text: string) => string,
): Promise<{ prompt: string; reply: string }> {
  const messages = whole.messages.map((message) => withThoughtApart(message, format));
  const [earlier, last] = [messages.slice(0, -1), messages[messages.length - 1]];
  const reasoning = shield(last.reasoning?.trim() ?? "");
  if (reasoning && !format) throw invalid("it has reasoning, and the model's chat template has no place for that");
  const chat = { ...whole, thinking: reasoning ? true : whole.thinking };
  const textWith = async (message: ChatMessage, how: Partial<Chat>): Promise<string> =>
    (await render({ ...chat, ...how, messages: [...earlier, message] })).text;

  const { text: prompt, thinking } = await render({ ...chat, messages: earlier });
  const complete = await textWith(last, { isComplete: true });
  if (complete.startsWith(prompt)) {
    const reply = complete.slice(prompt.length);
    if (!format || !(reasoning || thinking)) return { prompt, reply };
    const thoughtEnd = reply.indexOf(format.end);
    if (thoughtEnd >= 0 && (!reasoning || reply.slice(0, thoughtEnd).trim().endsWith(reasoning)))
      return { prompt, reply };
  }

  const opening = await textWith({ role: "assistant", content: "" }, { continueLast: true });
  const bare = await textWith({ ...last, reasoning: undefined }, { isComplete: true });
  if (!bare.startsWith(opening)) throw invalid("the chat template does not write this turn after the ones before it");
  const answer = bare.slice(opening.length);
  if (!format || !(reasoning || thinking)) return { prompt, reply: answer };
  const thought = (thinking ? "" : format.opening) + reasoning + format.closing;
  return { prompt, reply: thought + (format.answerOpening ?? "") + answer };
}
