// Calls written as a section of <invoke name="NAME"> elements, each with a <parameter name="KEY"> for every argument.
import type { Call, Tool } from "../chat.js";
import type { Reader, Reading } from "../markers.js";
import type { ToolFormat } from "./format.js";
import { readArguments, readName } from "./json-calls.js";
import { type Parameter, typedArguments } from "./typed-values.js";

type Syntax = Pick<ToolFormat, "start" | "innerStart" | "end" | "read" | "forced">;

/** `prefix` begins the name of each inner element. */
export function invocations(start: string, end: string, prefix: string): Syntax {
  const [invoke, invokeEnd] = [`<${prefix}invoke name="`, `</${prefix}invoke>`];
  const [parameter, parameterEnd] = [`<${prefix}parameter name="`, `</${prefix}parameter>`];

  function* readParameter(input: Reader): Reading<Parameter | undefined> {
    const key = yield* input.before(/["\n]/);
    const attributes = yield* input.before(/[>\n]/);
    if (!(yield* input.skip(">"))) return undefined;
    const text = yield* input.enclosed(parameterEnd, [parameter, invokeEnd]);
    if (text === undefined) return undefined;
    const stated = /string="(true|false)"/.exec(attributes);
    return { key, text, isString: stated ? stated[1] === "true" : undefined };
  }

  function* read(input: Reader, tools: readonly Tool[]): Reading<Call[] | undefined> {
    if (!(yield* input.skip(invoke))) return undefined;
    const name = yield* readName(input);
    if (!(yield* input.skip('">'))) return undefined;
    // A forced call has JSON here.
    const json = yield* readArguments(input);
    yield* input.space();
    const parameters: Parameter[] = [];
    while (yield* input.skip(parameter)) {
      const next = yield* readParameter(input);
      if (!next) return undefined;
      parameters.push(next);
    }
    if (!(yield* input.skip(invokeEnd))) return undefined;
    return [{ name, arguments: json || typedArguments(parameters, name, tools) }];
  }

  const before = (name: string): string => `${invoke}${name}">\n`;
  const forced = { opening: `${start}\n`, before, after: `\n${invokeEnd}\n`, separator: "", closing: end };
  return { start, innerStart: invoke, end, read, forced };
}
