// The ways to put a chat's tools, calls and results before a template, best first.

import { isObject } from "../../../shared/is-object.js";
import type { ChatMessage, Tool } from "../chat.js";
import { withCallsAsText, withResultsAsText, withToolsAsText } from "./as-text.js";
import type { ToolFormat } from "./format.js";
import { mentionsCalls, mentionsTools } from "./formats.js";

export interface Presentation {
  readonly messages: readonly ChatMessage[];
  readonly tools: readonly Tool[];
}

/** Hermes 3's template cannot show a list of types, nor gpt-oss's every default of null. */
function plainerSchema(schema: unknown): unknown {
  if (!isObject(schema)) return schema;
  const types = Array.isArray(schema.type) ? schema.type.map((type) => ({ type })) : undefined;
  const typed = types ? { anyOf: types, ...schema, type: undefined } : schema;
  return schema.default === null && (schema.enum || schema.oneOf) ? { ...typed, default: undefined } : typed;
}

/** The same tool, for a template that needs a description and parameters. */
function plainer(tool: Tool): Tool {
  const { description = "", parameters = { type: "object" } } = tool.function;
  const listed = Object.entries(isObject(parameters.properties) ? parameters.properties : {});
  const properties = Object.fromEntries(listed.map(([name, schema]) => [name, plainerSchema(schema)]));
  return { ...tool, function: { ...tool.function, description, parameters: { ...parameters, properties } } };
}

/** `template` is the source of one that knows the format. Without it, everything is written into the messages. */
export function* presentationsOf(
  { messages, tools }: Presentation,
  format: ToolFormat,
  template: string | undefined,
): Generator<Presentation> {
  if (template !== undefined) {
    // Granite 3's and SmolLM3's templates show no calls, and DeepSeek's no tools.
    const native = mentionsCalls(template) ? messages : withCallsAsText(messages, format);
    if (tools.length > 0 && mentionsTools(template)) {
      yield { messages: native, tools };
      yield { messages: native, tools: tools.map(plainer) };
    }
    yield { messages: withToolsAsText(native, tools, format), tools: [] };
  }
  const plain = withCallsAsText(withResultsAsText(messages, tools.length > 0), format);
  yield { messages: withToolsAsText(plain, tools, format), tools: [] };
}
