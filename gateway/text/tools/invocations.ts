// Calls written as a section of <invoke name="NAME"> elements, each with a <parameter name="KEY"> for every argument.
import type { Call, Tool } from "../chat.js";
import type { Reader, Reading } from "../markers.js";
import type { CallProgress, ToolFormat } from "./format.js";
import { readArguments, readName } from "./json-calls.js";
import { TypedArguments } from "./typed-values.js";

type Syntax = Pick<
  ToolFormat,
  "start" | "innerStart" | "startInThought" | "end" | "read" | "argumentSyntax" | "forced"
>;

/** `prefix` begins the name of each inner element. With `statesTypes`, each parameter says whether it is a string. */
export function invocations(start: string, end: string, prefix: string, statesTypes = false): Syntax {
  const [invoke, invokeEnd] = [`<${prefix}invoke name="`, `</${prefix}invoke>`];
  const [parameter, parameterEnd] = [`<${prefix}parameter name="`, `</${prefix}parameter>`];

  function* readParameter(input: Reader, typed: TypedArguments): Reading<boolean> {
    const key = yield* input.before(/["\n]/);
    const attributes = yield* input.before(/[>\n]/);
    if (!(yield* input.skip(">"))) return false;
    const stated = /string="(true|false)"/.exec(attributes);
    const isString = stated ? stated[1] === "true" : undefined;
    return yield* typed.read(key, (sink) => input.enclosed(parameterEnd, [parameter, invokeEnd], sink), isString);
  }

  function* read(input: Reader, progress: CallProgress, tools: readonly Tool[]): Reading<Call[] | undefined> {
    if (!(yield* input.skip(invoke))) return undefined;
    const name = yield* readName(input);
    if (!(yield* input.skip('">'))) return undefined;
    // A forced call has JSON here.
    const json = yield* readArguments(input, name, progress);
    yield* input.space();
    const typed = new TypedArguments(name, tools, progress);
    while (!json && (yield* input.skip(parameter))) if (!(yield* readParameter(input, typed))) return undefined;
    if (!(yield* input.skip(invokeEnd))) return undefined;
    return [{ name, arguments: json || typed.close() }];
  }

  const argumentSyntax = {
    kind: "elements",
    beforeKey: parameter,
    beforeText: [statesTypes ? '" string="true">' : '">'],
    beforeJson: statesTypes ? ['" string="false">'] : undefined,
    afterValue: parameterEnd,
    closing: invokeEnd,
    reserved: [parameterEnd],
  } as const;
  const before = (name: string): string => `${invoke}${name}">\n`;
  const forced = { opening: `${start}\n`, before, after: `\n${invokeEnd}\n`, separator: "", closing: end };
  return { start, innerStart: invoke, startInThought: start, end, read, argumentSyntax, forced };
}
