// Real client libraries against a real model on two nodes.
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { ChatOpenAI, OpenAI as LangChainCompletions } from "@langchain/openai";
import { generateText, Output, streamText, tool } from "ai";
import { zodResponseFormat, zodTextFormat } from "openai/helpers/zod";
import { beforeAll, describe, expect, it } from "vitest";
import { z } from "zod";
import { REAL_CACHE, SMOLLM2 } from "../support/fixtures.js";
import { serve } from "../support/processes.js";

const QUESTION = "What is the capital of France?";
const messages = [{ role: "user", content: QUESTION }];
const Answer = z.object({ capital: z.enum(["Paris", "Lyon"]), certain: z.boolean() });
const City = z.object({ city: z.enum(["Paris", "Lyon"]) });
const isAnswer = (value) => expect(Answer.parse(value)).toEqual(value);
let api, baseURL;

beforeAll(async () => {
  api = await serve(SMOLLM2, ["--nodes", 2, "--cache-dir", REAL_CACHE, "--default-max-tokens", 48]);
  baseURL = `${api.url}/v1`;
});

describe("openai", () => {
  const base = { model: SMOLLM2, temperature: 0 };

  it("parses structured output in both dialects", async () => {
    isAnswer(
      (await api.openai.chat.completions.parse({ ...base, messages, response_format: zodResponseFormat(Answer, "a") }))
        .choices[0].message.parsed,
    );
    isAnswer(
      (await api.openai.responses.parse({ ...base, input: QUESTION, text: { format: zodTextFormat(Answer, "a") } }))
        .output_parsed,
    );
  });

  it.each([false, true])("runs tools (stream: %s)", async (stream) => {
    const seen = [];
    const weather = {
      name: "weather",
      parameters: z.toJSONSchema(City),
      parse: JSON.parse,
      function: (args) => `${seen.push(args)} degree`,
    };
    const runner = api.openai.chat.completions.runTools(
      {
        ...base,
        stream,
        messages,
        tools: [{ type: "function", function: weather }],
        tool_choice: "required",
        parallel_tool_calls: false,
      },
      { maxChatCompletions: 2 },
    );
    await runner.done();
    expect(seen.map((args) => City.parse(args))).toHaveLength(2);
    expect(runner.messages.map(({ role }) => role)).toEqual(["user", "assistant", "tool", "assistant", "tool"]);
  });

  it("streams a response", async () => {
    expect(
      (await api.openai.responses.stream({ ...base, input: QUESTION }).finalResponse()).output[0].content[0].text,
    ).toContain("Paris");
  });
});

describe.each([
  ["chat", () => createOpenAI({ baseURL, apiKey: "x" }).chat(SMOLLM2)],
  ["responses", () => createOpenAI({ baseURL, apiKey: "x" })(SMOLLM2)],
  [
    "openai-compatible",
    () =>
      createOpenAICompatible({ name: "ringlet", baseURL, includeUsage: true, supportsStructuredOutputs: true })(
        SMOLLM2,
      ),
  ],
])("the Vercel AI SDK over %s", (_, model) => {
  const base = () => ({ model: model(), prompt: QUESTION, temperature: 0, maxRetries: 0 });

  it("streams text with usage", async () => {
    const result = streamText(base());
    expect([await result.text, (await result.usage).inputTokens]).toEqual([expect.stringContaining("Paris"), 37]);
  });

  it("generates an object", async () =>
    isAnswer((await generateText({ ...base(), output: Output.object({ schema: Answer }) })).output));

  it("streams a tool call and feeds its result back", async () => {
    const result = streamText({
      ...base(),
      tools: { weather: tool({ inputSchema: City, execute: async () => "sunny" }) },
      prepareStep: ({ stepNumber }) => ({
        toolChoice: stepNumber === 0 ? { type: "tool", toolName: "weather" } : "none",
      }),
      stopWhen: ({ steps }) => steps.length === 2,
      providerOptions: { openai: { store: false } },
    });
    const [first, second] = await result.steps;
    expect([first.finishReason, first.toolResults[0].output, second.text.length > 0]).toEqual([
      "tool-calls",
      "sunny",
      true,
    ]);
  });
});

describe("LangChain", () => {
  const settings = () => ({ model: SMOLLM2, apiKey: "x", temperature: 0, maxRetries: 0, configuration: { baseURL } });

  it.each([false, true])("streams, parses and calls tools (Responses: %s)", async (useResponsesApi) => {
    const chat = new ChatOpenAI({ ...settings(), useResponsesApi });
    let whole;
    for await (const chunk of await chat.stream(QUESTION)) whole = whole?.concat(chunk) ?? chunk;
    expect([whole.text, whole.usage_metadata.input_tokens]).toEqual([expect.stringContaining("Paris"), 37]);
    isAnswer(await chat.withStructuredOutput(Answer).invoke(QUESTION));
    const { tool_calls } = await chat
      .bindTools([{ name: "weather", description: "The weather", schema: City }], { tool_choice: "weather" })
      .invoke(QUESTION);
    expect(tool_calls).toMatchObject([{ name: "weather", args: { city: expect.any(String) } }]);
  });

  it("completes a batch of prompts in order", async () => {
    const { generations } = await new LangChainCompletions({ ...settings(), maxTokens: 2 }).generate([
      "1, 2, 3, 4,",
      "A, B, C, D,",
    ]);
    expect(generations.map(([{ text }]) => text.trim()[0])).toEqual(["5", "E"]);
  });
});
