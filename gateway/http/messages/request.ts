// A request of Anthropic's Messages API as a chat turn.
import { z } from "zod";
import type { ServedModel } from "../../models/served-model.js";
import type { ToolChoice, TurnRequest } from "../../text/assistant.js";
import { type Chat, type Effort, paragraphs, type Tool } from "../../text/chat.js";
import type { Allowance } from "../../text/memory-budget.js";
import { type Conversation, withPrefill } from "../content.js";
import { generationFields, isEmpty, refused, stopStrings } from "../fields.js";
import { settingsOf } from "../generation.js";
import { jsonObject, list } from "../lists.js";
import { formatOf } from "../response-format.js";
import { effort, longToolName, MAX_MESSAGES, MAX_TOOLS, toolOf } from "../turn-fields.js";
import { contentField, systemField } from "./blocks.js";

/** A budget for thinking is not enforced. It picks the effort, for a template that has levels. */
const BUDGET_TOKENS = { medium: 4096, high: 16_384 };

const tool = z.object({
  type: z.literal("custom", "This server has no tools of its own; send only tools with an 'input_schema'").nullish(),
  name: longToolName,
  description: z.string().nullish(),
  input_schema: jsonObject,
  input_examples: list(jsonObject, { max: MAX_TOOLS }).nullish(),
  strict: z.boolean().nullish(),
  defer_loading: z.boolean().nullish(),
});

const oneCall = { disable_parallel_tool_use: z.boolean().nullish() };
const format = z.object({ type: z.literal("json_schema"), schema: jsonObject }).nullish();

export const countSchema = z.object({
  model: z.string().nullish(),
  system: systemField.nullish(),
  messages: list(z.object({ role: z.enum(["user", "assistant", "system"]), content: contentField }), {
    min: 1,
    max: MAX_MESSAGES,
  }),
  tools: list(tool, { max: MAX_TOOLS }).nullish(),
  tool_choice: z
    .discriminatedUnion("type", [
      z.object({ type: z.enum(["auto", "any", "none"]), ...oneCall }),
      z.object({ type: z.literal("tool"), name: longToolName, ...oneCall }),
    ])
    .nullish(),
  thinking: z
    .object({
      type: z.enum(["enabled", "adaptive", "disabled"]),
      budget_tokens: z.int().min(0).nullish(),
      display: z.string().nullish(),
    })
    .nullish(),
  output_config: z.object({ effort, format }).nullish(),
  output_format: format,
  mcp_servers: refused("this server calls no tools itself", isEmpty),
  container: refused("this server runs no code"),
});
export type CountBody = z.infer<typeof countSchema>;

export const messagesSchema = countSchema.extend({
  ...generationFields.pick({ temperature: true, top_p: true, top_k: true, seed: true, stream: true }).shape,
  max_tokens: z.int().min(1).nullish(),
  stop_sequences: stopStrings.nullish(),
});
export type MessagesBody = z.infer<typeof messagesSchema>;

function effortFor(budgetTokens: number): Effort {
  return budgetTokens >= BUDGET_TOKENS.high ? "high" : budgetTokens >= BUDGET_TOKENS.medium ? "medium" : "low";
}

/** As with Anthropic, a model thinks only when it is asked to. Clients that did not ask expect text in the first block. */
function thinkingOf({ thinking, output_config }: CountBody): Pick<Chat, "thinking" | "effort"> {
  if (!thinking || thinking.type === "disabled") return { thinking: false, effort: "none" };
  const byBudget = thinking.budget_tokens ? effortFor(thinking.budget_tokens) : undefined;
  return { thinking: true, effort: output_config?.effort ?? byBudget };
}

function toolChoiceOf({ tool_choice: choice }: CountBody): ToolChoice {
  if (choice?.type === "tool") return { name: choice.name };
  return choice?.type === "any" ? "required" : (choice?.type ?? "auto");
}

function functionOf({ description, input_schema, input_examples, ...rest }: z.infer<typeof tool>): Tool {
  const examples = input_examples?.length ? `Examples: ${JSON.stringify(input_examples)}` : "";
  return toolOf({ ...rest, description: paragraphs(description, examples) || undefined, parameters: input_schema });
}

export function turnOf(
  served: ServedModel,
  body: MessagesBody,
  { messages, attachments }: Conversation,
  allowance: Allowance,
): TurnRequest {
  const maxTokens = body.max_tokens ?? served.defaults.maxTokens ?? Infinity;
  const format = body.output_config?.format ?? body.output_format;
  return {
    ...settingsOf(served, { ...body, stop: body.stop_sequences }, maxTokens, allowance),
    toolChoice: toolChoiceOf(body),
    parallelCalls: !body.tool_choice?.disable_parallel_tool_use,
    streamsCalls: body.stream ?? false,
    unlistedTools: body.tools?.filter((each) => each.defer_loading).map(functionOf),
    format: formatOf(format?.type, format ?? {}, "output_config.format"),
    pictures: attachments.pictures,
    chat: {
      ...withPrefill(messages),
      pictureMark: attachments.mark,
      tools: body.tools?.filter((each) => !each.defer_loading).map(functionOf),
      ...thinkingOf(body),
    },
  };
}
