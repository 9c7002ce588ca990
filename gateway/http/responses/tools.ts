// The tools of a Responses request. The model knows only functions, so every other kind is shown to it as one.
import { z } from "zod";
import { invalid } from "../../../shared/errors.js";
import { paragraphs, type Tool } from "../../text/chat.js";
import { jsonObject, list } from "../lists.js";
import { functionFields, longToolName, MAX_TOOLS, toolOf } from "../turn-fields.js";

export const SEARCH = "tool_search";
/** The one parameter of a custom tool's function. */
export const INPUT = "input";
/** Where OpenAI's models have the tools that belong to no namespace. */
const DEFAULT_NAMESPACE = "functions";

const functionTool = functionFields.extend({ type: z.literal("function"), name: longToolName });
const customTool = z.object({
  type: z.literal("custom"),
  name: longToolName,
  description: z.string().nullish(),
  format: z
    .discriminatedUnion("type", [
      z.object({ type: z.literal("text") }),
      z.object({ type: z.literal("grammar"), syntax: z.enum(["lark", "regex"]), definition: z.string() }),
    ])
    .nullish(),
});
const namespace = z.object({
  type: z.literal("namespace"),
  name: longToolName,
  description: z.string().nullish(),
  tools: list(z.discriminatedUnion("type", [functionTool, customTool]), { max: MAX_TOOLS }),
});
const searchTool = z.object({
  type: z.literal(SEARCH),
  execution: z.string().nullish(),
  description: z.string().nullish(),
  parameters: jsonObject.nullish(),
});
const known = z.discriminatedUnion("type", [functionTool, customTool, namespace, searchTool]);
const KNOWN_TYPES: readonly string[] = known.options.map(({ shape }) => shape.type.value);

/** Codex offers tools that only OpenAI can run, whatever the server is, so they cannot be refused. */
const hosted = z
  .object({ type: z.string().refine((type) => !KNOWN_TYPES.includes(type), { abort: true }) })
  .transform(({ type }) => ({ type: "hosted" as const, hosted: type }));

export const toolsField = list(z.union([known, hosted]), { max: MAX_TOOLS });
type Given = z.infer<typeof toolsField>[number];

/** What the client calls a tool. */
export interface Callee {
  readonly type: "function" | "custom" | typeof SEARCH;
  readonly name: string;
  readonly namespace?: string;
}

/** The name that the model is shown. */
export function flatName(name: string, namespace?: string | null): string {
  return namespace && namespace !== DEFAULT_NAMESPACE ? `${namespace.replace(/__$/, "")}__${name}` : name;
}

/** A regular expression is enforced. A Lark grammar is only shown. */
function functionFor({ name, description, format }: z.infer<typeof customTool>): z.infer<typeof functionFields> {
  const { syntax, definition } = format?.type === "grammar" ? format : { syntax: undefined, definition: "" };
  const grammar = syntax === "lark" ? `It follows this Lark grammar:\n${definition}` : "";
  const input = {
    type: "string",
    description: paragraphs("The tool's whole input, as free text.", grammar),
    ...(syntax === "regex" && { pattern: `^(?:${definition})$` }),
  };
  const parameters = { type: "object", properties: { [INPUT]: input }, required: [INPUT] };
  return { name, description, parameters, strict: syntax === "regex" || undefined };
}

export class Toolbox {
  /** For the prompt's list of tools. */
  readonly listed: Tool[] = [];
  /** Those that a search has found. Its result describes them, so the prompt before it stays cached. */
  readonly found: Tool[] = [];
  /** The types of the tools that the model is not told of. */
  readonly ignored = new Set<string>();
  private readonly callees = new Map<string, Callee>();

  list(tools: readonly Given[]): void {
    for (const tool of this.functionsFor(tools)) this.listed.push(tool);
  }

  /** Returns the search's result. */
  find(tools: readonly Given[]): string {
    const functions = this.functionsFor(tools);
    for (const tool of functions) this.found.push(tool);
    return JSON.stringify(functions.map((tool) => tool.function));
  }

  calleeOf(shownName: string): Callee {
    return this.callees.get(shownName) ?? { type: "function", name: shownName };
  }

  /** A choice of tool need not name its namespace. */
  shownNameOf(name: string): string {
    return this.callees.has(name) ? name : ([...this.callees].find(([, callee]) => callee.name === name)?.[0] ?? name);
  }

  private functionsFor(tools: readonly Given[], namespace?: string): Tool[] {
    return tools.flatMap((tool) => {
      if (tool.type === "namespace") {
        const described = tool.tools.map((each, index) =>
          index === 0 ? { ...each, description: paragraphs(tool.description, each.description) } : each,
        );
        return this.functionsFor(described, tool.name);
      }
      if (tool.type === "hosted" || (tool.type === SEARCH && tool.execution !== "client")) {
        this.ignored.add(tool.type === "hosted" ? tool.hosted : tool.type);
        return [];
      }
      const fields = tool.type === "custom" ? functionFor(tool) : { name: SEARCH, ...tool };
      const name = flatName(fields.name, namespace);
      this.callees.set(name, { type: tool.type, name: fields.name, namespace });
      if (this.callees.size > MAX_TOOLS) {
        const message = `A request may have ${MAX_TOOLS} tools, with those in its namespaces and input items.`;
        throw invalid(message, { param: "tools", code: "invalid_value" });
      }
      return toolOf({ ...fields, name });
    });
  }
}
