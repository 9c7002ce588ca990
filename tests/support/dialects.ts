// Each dialect of chat through its official client, behind one interface.
//
// A request is `{model, system, turns, tools, think, maxTokens, stop, schema, stream}`. A turn is `{user, picture}`, an
// earlier reply, or `{result, picture, of}`. A reply is `{text, reasoning, calls, ending, promptTokens, cachedTokens, pieces}`, where
// `pieces` counts the deltas of its calls' arguments, and `own` is what the client sends back.
import Anthropic from "@anthropic-ai/sdk";
import { Ollama } from "ollama";
import OpenAI from "openai";
import { dataUrl } from "./pictures.js";

const joined = (items, field) => items.map((item) => item[field] ?? "").join("");
const ofType = (items, type) => items.filter((item) => item.type === type);
const asFunctions = (tools) => tools?.map((tool) => ({ type: "function", function: tool }));

export const anthropicAt = (url, apiKey = "unused") =>
  new Anthropic({ baseURL: url, apiKey, authToken: null, maxRetries: 0 });
export const ollamaAt = (url, key = "unused") => new Ollama({ host: url, headers: { authorization: `Bearer ${key}` } });
const openAiAt = (url, apiKey = "unused") => new OpenAI({ baseURL: `${url}/v1`, apiKey, maxRetries: 0 });

async function chat(url, { system, turns, tools, think, schema, stream, key, ...rest }) {
  const messageOf = ({ user, picture, own, result, of }) => {
    if (own) return own;
    const parts = picture && [
      { type: "image_url", image_url: { url: dataUrl(picture) } },
      { type: "text", text: user ?? result },
    ];
    if (result) return { role: "tool", tool_call_id: of.id, content: parts ?? result };
    return { role: "user", content: parts ?? user };
  };
  const body = {
    model: rest.model,
    messages: [...(system ? [{ role: "system", content: system }] : []), ...turns.map(messageOf)],
    tools: asFunctions(tools),
    reasoning_effort: think ? "high" : undefined,
    response_format: schema && { type: "json_schema", json_schema: { schema } },
    max_tokens: rest.maxTokens,
    stop: rest.stop,
    temperature: 0,
  };
  const { completions } = openAiAt(url, key).chat;
  const deltas = [];
  const { choices, usage } = stream
    ? await completions
        .stream({ ...body, stream_options: { include_usage: true } })
        .on("chunk", (chunk) => deltas.push(chunk.choices[0]?.delta ?? {}))
        .finalChatCompletion()
    : await completions.create(body);
  const [{ message, finish_reason }] = choices;
  const reasoning = stream ? joined(deltas, "reasoning_content") : (message.reasoning_content ?? "");
  return {
    text: message.content ?? "",
    reasoning,
    calls: (message.tool_calls ?? []).map(({ id, function: { name, arguments: json } }) => ({
      id,
      name,
      input: JSON.parse(json),
    })),
    ending: finish_reason === "length" ? "length" : "end",
    promptTokens: usage.prompt_tokens,
    cachedTokens: usage.prompt_tokens_details.cached_tokens,
    pieces: deltas.filter((delta) => delta.tool_calls?.[0].function.arguments).length,
    own: { ...message, reasoning_content: reasoning },
  };
}

async function responses(url, { system, turns, tools, think, schema, stream, key, ...rest }) {
  const itemsOf = ({ user, picture, own, result, of }) => {
    if (own) return own;
    const parts = picture && [
      { type: "input_image", image_url: dataUrl(picture) },
      { type: "input_text", text: user ?? result },
    ];
    if (result) return { type: "function_call_output", call_id: of.id, output: parts ?? result };
    return { role: "user", content: parts ?? user };
  };
  const body = {
    model: rest.model,
    instructions: system,
    input: turns.flatMap(itemsOf),
    tools: tools?.map((tool) => ({ type: "function", ...tool })),
    reasoning: think ? { effort: "high" } : undefined,
    text: schema && { format: { type: "json_schema", schema } },
    max_output_tokens: rest.maxTokens,
    stop: rest.stop,
    temperature: 0,
  };
  const client = openAiAt(url, key).responses;
  let pieces = 0;
  const { output, status, usage } = stream
    ? await client
        .stream(body)
        .on("response.function_call_arguments.delta", () => pieces++)
        .finalResponse()
    : await client.create(body);
  const textOf = (type) =>
    joined(
      ofType(output, type).flatMap(({ content }) => content),
      "text",
    );
  return {
    text: textOf("message"),
    reasoning: textOf("reasoning"),
    calls: ofType(output, "function_call").map((call) => ({
      id: call.call_id,
      name: call.name,
      input: JSON.parse(call.arguments),
    })),
    ending: status === "incomplete" ? "length" : "end",
    promptTokens: usage.input_tokens,
    cachedTokens: usage.input_tokens_details.cached_tokens,
    pieces,
    own: output,
  };
}

async function messages(url, { system, turns, tools, think, schema, stream, key, ...rest }) {
  const messageOf = ({ user, picture, own, result, of }) => {
    if (own) return { role: "assistant", content: own };
    const source = { type: "base64", media_type: "image/png", data: picture?.toString("base64") };
    const text = user ?? result;
    const content = picture
      ? [
          { type: "image", source },
          { type: "text", text },
        ]
      : text;
    return { role: "user", content: result ? [{ type: "tool_result", tool_use_id: of.id, content }] : content };
  };
  const body = {
    model: rest.model,
    system,
    messages: turns.map(messageOf),
    tools: tools?.map(({ parameters, ...tool }) => ({ ...tool, input_schema: parameters })),
    thinking: think ? { type: "adaptive" } : undefined,
    output_config: schema && { format: { type: "json_schema", schema } },
    max_tokens: rest.maxTokens ?? 1000,
    stop_sequences: rest.stop,
    temperature: 0,
  };
  const client = anthropicAt(url, key).messages;
  let pieces = 0;
  const { content, stop_reason, usage } = stream
    ? await client
        .stream(body)
        .on("inputJson", () => pieces++)
        .finalMessage()
    : await client.create(body);
  return {
    text: joined(content, "text"),
    reasoning: joined(content, "thinking"),
    calls: ofType(content, "tool_use").map(({ id, name, input }) => ({ id, name, input })),
    ending: stop_reason === "max_tokens" ? "length" : "end",
    promptTokens: usage.input_tokens + usage.cache_read_input_tokens,
    cachedTokens: usage.cache_read_input_tokens,
    pieces,
    own: content,
  };
}

async function ollama(url, { system, turns, tools, think, schema, stream, key, ...rest }) {
  const messageOf = ({ user, picture, own, result, of }) => {
    if (result) return { role: "tool", tool_name: of.name, content: result, images: picture && [picture] };
    return own ?? { role: "user", content: user, images: picture && [picture] };
  };
  const answer = await ollamaAt(url, key).chat({
    model: rest.model,
    messages: [...(system ? [{ role: "system", content: system }] : []), ...turns.map(messageOf)],
    tools: asFunctions(tools),
    think,
    format: schema,
    options: { num_predict: rest.maxTokens, stop: rest.stop, temperature: 0 },
    stream,
  });
  const lines = [];
  for await (const line of stream ? answer : [answer]) lines.push(line);
  const said = lines.map(({ message }) => message);
  const [content, thinking] = ["content", "thinking"].map((field) => joined(said, field));
  const tool_calls = said.flatMap((message) => message.tool_calls ?? []);
  const last = lines.at(-1);
  return {
    text: content,
    reasoning: thinking,
    calls: tool_calls.map(({ id, function: called }) => ({ id, name: called.name, input: called.arguments })),
    ending: last.done_reason === "length" ? "length" : "end",
    promptTokens: last.prompt_eval_count,
    cachedTokens: last.prompt_eval_cached_count,
    own: { role: "assistant", content, thinking, tool_calls },
  };
}

export const DIALECTS = { chat, responses, messages, ollama };
