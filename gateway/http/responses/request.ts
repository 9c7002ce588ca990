// A Responses request as a chat turn. Nothing is stored, so whatever refers to stored state is refused.
import { z } from "zod";
import type { ServedModel } from "../../models/served-model.js";
import type { TurnRequest } from "../../text/assistant.js";
import type { Allowance } from "../../text/memory-budget.js";
import { generationFields, refused } from "../fields.js";
import { settingsOf } from "../generation.js";
import { jsonObject } from "../lists.js";
import { formatOf, grammarField, grammarOf, schemaFields } from "../response-format.js";
import { effort, longToolName, thinkingOf, toolMode } from "../turn-fields.js";
import { type Input, inputField, STATELESS } from "./input.js";
import { toolsField } from "./tools.js";

export const responsesSchema = generationFields.omit({ n: true, stream_options: true }).extend({
  input: inputField,
  instructions: z.string().nullish(),
  max_output_tokens: z.int().min(1).nullish(),
  tools: toolsField.nullish(),
  tool_choice: z
    .union(
      [toolMode, z.object({ type: z.enum(["function", "custom"]), name: longToolName })],
      "expected none, auto, required, a function or a custom tool",
    )
    .nullish(),
  parallel_tool_calls: z.boolean().nullish(),
  grammar: grammarField,
  text: z
    .object({
      format: schemaFields.extend({ type: z.enum(["text", "json_object", "json_schema"]) }).nullish(),
    })
    .nullish(),
  reasoning: z.object({ effort }).nullish(),
  chat_template_kwargs: jsonObject.nullish(),
  metadata: jsonObject.nullish(),
  previous_response_id: refused(STATELESS),
  conversation: refused(STATELESS),
  prompt: refused(STATELESS),
  background: refused(STATELESS, (wanted) => wanted === false),
  top_logprobs: refused("log-probabilities need /v1/chat/completions", (count) => count === 0),
  truncation: refused("input is never truncated", (mode) => mode === "disabled"),
});
export type ResponsesBody = z.infer<typeof responsesSchema>;

export function turnOf(
  served: ServedModel,
  body: ResponsesBody,
  { messages, attachments, toolbox, effort: updatedEffort }: Input,
  allowance: Allowance,
): TurnRequest {
  const format = body.text?.format ?? undefined;
  const choice = body.tool_choice ?? "auto";
  return {
    ...settingsOf(served, body, body.max_output_tokens ?? served.defaults.maxTokens ?? Infinity, allowance),
    toolChoice: typeof choice === "string" ? choice : { name: toolbox.shownNameOf(choice.name) },
    streamsCalls: body.stream ?? false,
    unlistedTools: toolbox.found,
    parallelCalls: body.parallel_tool_calls ?? true,
    format: formatOf(format?.type, format ?? {}, "text.format"),
    grammar: grammarOf(body),
    pictures: attachments.pictures,
    chat: {
      messages,
      pictureMark: attachments.mark,
      tools: toolbox.listed,
      continueLast: false,
      ...thinkingOf(updatedEffort ?? body.reasoning?.effort),
      variables: body.chat_template_kwargs ?? undefined,
    },
  };
}
