// The output item of one call, which differs for each kind of tool.

import { isObject } from "../../../shared/is-object.js";
import { jsonValueOf } from "../../text/tools/json-calls.js";
import { randomId } from "../generation.js";
import { InputDecoder, inputIn } from "./custom-input.js";
import type { Callee } from "./tools.js";

/** An event, without its item's id and index. */
type ItemEvent = { readonly type: string; readonly [field: string]: unknown };

export interface CallItem {
  readonly id: string;
  /** The item before any of its arguments. */
  readonly opening: object;
  delta(json: string): ItemEvent[];
  close(json: string): { readonly events: ItemEvent[]; readonly item: object };
}

function statusOf(json: string): string {
  return isObject(jsonValueOf(json)) ? "completed" : "incomplete";
}

function functionCall({ name, namespace }: Callee, call_id: string): CallItem {
  const item = { id: randomId("fc_"), type: "function_call", call_id, name, namespace };
  return {
    id: item.id,
    opening: { ...item, arguments: "", status: "in_progress" },
    delta: (delta) => [{ type: "response.function_call_arguments.delta", delta }],
    close: (json) => ({
      events: [{ type: "response.function_call_arguments.done", name, arguments: json }],
      item: { ...item, arguments: json, status: statusOf(json) },
    }),
  };
}

function customCall({ name, namespace }: Callee, call_id: string): CallItem {
  const item = { id: randomId("ctc_"), type: "custom_tool_call", call_id, name, namespace };
  const decoder = new InputDecoder();
  return {
    id: item.id,
    opening: { ...item, input: "", status: "in_progress" },
    delta(json) {
      const delta = decoder.push(json);
      return delta ? [{ type: "response.custom_tool_call_input.delta", delta }] : [];
    },
    close(json) {
      const input = inputIn(json);
      const events = [{ type: "response.custom_tool_call_input.done", input }];
      return { events, item: { ...item, input, status: statusOf(json) } };
    },
  };
}

function searchCall(_: Callee, call_id: string): CallItem {
  const item = { id: randomId("tsc_"), type: "tool_search_call", call_id, execution: "client" };
  return {
    id: item.id,
    opening: { ...item, arguments: {}, status: "in_progress" },
    delta: () => [],
    close: (json) => ({ events: [], item: { ...item, arguments: jsonValueOf(json) ?? json, status: statusOf(json) } }),
  };
}

const KINDS = { function: functionCall, custom: customCall, tool_search: searchCall };

export function callItemFor(callee: Callee): CallItem {
  return KINDS[callee.type](callee, randomId("call_"));
}
