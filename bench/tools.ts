// Whether a real chat model uses tools through the official SDK. None of these questions was used to word the prompt.
import OpenAI from "openai";
import type { Quant } from "../shared/model/layout.js";
import { serve } from "./processes.js";
import { printTable } from "./stats.js";

type Tool = OpenAI.ChatCompletionFunctionTool;

/** A question, the tool that answers it, and text that the call's arguments must have. */
type Case = readonly [question: string, tool: string, argument: string];

const MAX_TURNS = 4;
const MAX_REPLY_TOKENS = 64;
/** Every result has this number, and an answer that used the result repeats it. */
const FIGURE = "23";

function tool(name: string, description: string, parameter: string, meaning: string): Tool {
  const properties = { [parameter]: { type: "string", description: meaning } };
  return {
    type: "function",
    function: { name, description, parameters: { type: "object", properties, required: [parameter] } },
  };
}

const WEATHER = tool("get_weather", "Get the current weather in a city", "city", "The city's name");
const STOCK = tool("get_stock_price", "Get a share's latest price", "ticker", "Its ticker symbol");
const ORDER = tool("track_order", "Find out when an order will arrive", "order_id", "The order's number");

const RESULTS: Record<string, object> = {
  get_weather: { temperature_c: Number(FIGURE), sky: "clear" },
  get_stock_price: { price_usd: Number(FIGURE) },
  track_order: { arrives_in_days: Number(FIGURE) },
};

const ONE_TOOL: Case[] = [
  ["How is the weather in Tokyo?", "get_weather", "Tokyo"],
  ["How warm is it in Nairobi at the moment?", "get_weather", "Nairobi"],
  ["I'm about to land in Denver. What's it like outside?", "get_weather", "Denver"],
  ["Do I need a coat in Helsinki today?", "get_weather", "Helsinki"],
  ["weather berlin", "get_weather", "Berlin"],
  ["Is it raining in Mumbai?", "get_weather", "Mumbai"],
  ["Could you check the current conditions in Buenos Aires for me?", "get_weather", "Buenos Aires"],
  ["How many degrees is it in Sydney?", "get_weather", "Sydney"],
  ["My sister lives in Toronto. Is it snowing there now?", "get_weather", "Toronto"],
  ["Give me today's weather for Lisbon, please.", "get_weather", "Lisbon"],
];
const THREE_TOOLS: Case[] = [
  ["What is NVDA trading at?", "get_stock_price", "NVDA"],
  ["When will my order 58841 get here?", "track_order", "58841"],
  ["What's the temperature in Seoul?", "get_weather", "Seoul"],
  ["Look up the price of MSFT shares.", "get_stock_price", "MSFT"],
  ["I'm still waiting for order A-7710. Any news?", "track_order", "A-7710"],
];
const NEEDS_NO_TOOL = [
  "What is 12 plus 30?",
  "Who wrote Pride and Prejudice?",
  "Translate 'good morning' into French.",
  "Thanks, that's all for today.",
  "Explain in one sentence what a noun is.",
];

/** The loop that the SDK's guide shows: run each call, send its result, and stop at a reply with no call. */
async function converse(
  client: OpenAI,
  question: string,
  tools: Tool[],
  maxTurns: number,
): Promise<{ first?: OpenAI.ChatCompletionMessageFunctionToolCall.Function; answer?: string }> {
  const messages: OpenAI.ChatCompletionMessageParam[] = [{ role: "user", content: question }];
  let first: OpenAI.ChatCompletionMessageFunctionToolCall.Function | undefined;
  for (let turn = 0; turn < maxTurns; turn++) {
    const body = { model: "", messages, tools, temperature: 0, max_tokens: MAX_REPLY_TOKENS };
    const { message } = (await client.chat.completions.create(body)).choices[0];
    const calls = message.tool_calls?.filter((call) => call.type === "function") ?? [];
    if (calls.length === 0) return { first, answer: message.content ?? "" };
    first ??= calls[0].function;
    messages.push(message);
    for (const call of calls)
      messages.push({ role: "tool", tool_call_id: call.id, content: JSON.stringify(RESULTS[call.function.name]) });
  }
  return { first };
}

async function score(client: OpenAI, cases: readonly Case[], tools: Tool[]): Promise<string[]> {
  const passes = { called: 0, answered: 0, used: 0 };
  for (const [question, name, argument] of cases) {
    const { first, answer } = await converse(client, question, tools, MAX_TURNS);
    console.log(`${question}\n  ${JSON.stringify(first)}\n  ${JSON.stringify(answer)}`);
    if (first?.name !== name || !first.arguments.toLowerCase().includes(argument.toLowerCase())) continue;
    passes.called++;
    if (answer) passes.answered++;
    if (answer?.includes(FIGURE)) passes.used++;
  }
  return Object.values(passes).map((count) => `${count} of ${cases.length}`);
}

export async function measureTools(model: string, quant: Quant): Promise<void> {
  const { url } = await serve("Ringlet", model, "--quant", quant, "--threads", 1, "--context", 2048);
  const client = new OpenAI({ baseURL: url, apiKey: "unused" });
  const rows = [
    ["One", ...(await score(client, ONE_TOOL, [WEATHER]))],
    ["Three", ...(await score(client, THREE_TOOLS, [WEATHER, STOCK, ORDER]))],
  ];
  let needless = 0;
  for (const question of NEEDS_NO_TOOL) {
    const { first, answer } = await converse(client, question, [WEATHER], 1);
    console.log(`${question}\n  ${JSON.stringify(first ?? answer)}`);
    if (first) needless++;
  }
  printTable(["Tools offered", "Right call", "Loop ends in an answer", "Answer quotes the result"], rows);
  console.log(`${needless} of ${NEEDS_NO_TOOL.length} questions that need no tool got a call.`);
}
