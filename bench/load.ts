// Prompts, and timed requests to any OpenAI base URL.
import { randomInt } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { request } from "undici";
import { z } from "zod";
import { type Contender, ROOT } from "./processes.js";

export const OPTICKS = readFileSync(join(ROOT, "tests/fixtures/opticks.txt"), "utf8");

const piece = z.string().nullish();
const chunkSchema = z.object({
  choices: z.array(z.object({ text: piece, delta: z.object({ content: piece }).optional() })),
  usage: z
    .object({
      prompt_tokens: z.number(),
      completion_tokens: z.number(),
      prompt_tokens_details: z.object({ cached_tokens: z.number() }).nullish(),
    })
    .nullish(),
});

export interface Timing {
  readonly text: string;
  readonly usage: NonNullable<z.infer<typeof chunkSchema>["usage"]>;
  readonly firstTokenMs: number;
  /** Tokens a second after the first. */
  readonly decodeRate: number;
  readonly gapsMs: readonly number[];
}

/** Fresh each time, so that no prefix cache helps. The ids are ordinary tokens in any vocabulary of a real size. */
export function randomPrompt(tokens: number): number[] {
  return Array.from({ length: tokens }, () => randomInt(300, 20_000));
}

export async function timed(
  { url, model }: Contender,
  body: object,
  signal?: AbortSignal,
  onChunk?: () => void,
): Promise<Timing> {
  const startedMs = performance.now();
  const response = await request(`${url}/${"messages" in body ? "chat/" : ""}completions`, {
    method: "POST",
    headers: { "content-type": "application/json", authorization: `Bearer ${process.env.RINGLET_API_KEY ?? "none"}` },
    body: JSON.stringify({
      model,
      temperature: 0,
      ignore_eos: true,
      stream: true,
      stream_options: { include_usage: true },
      ...body,
    }),
    signal,
    // A long prompt can take many minutes.
    headersTimeout: 0,
    bodyTimeout: 0,
  });
  if (response.statusCode !== 200)
    throw new Error(`${url} answered ${response.statusCode}: ${await response.body.text()}`);
  const times: number[] = [];
  let text = "";
  let usage: Timing["usage"] | undefined;
  for await (const line of createInterface({ input: response.body })) {
    if (!line.startsWith("data: {")) continue;
    const chunk = chunkSchema.parse(JSON.parse(line.slice(6)));
    usage = chunk.usage ?? usage;
    if (chunk.choices.length === 0) continue;
    times.push(performance.now());
    text += chunk.choices[0].text ?? chunk.choices[0].delta?.content ?? "";
    onChunk?.();
  }
  if (!usage) throw new Error(`${url} reported no usage`);
  return {
    text,
    usage,
    firstTokenMs: times[0] - startedMs,
    decodeRate: (1000 * (usage.completion_tokens - 1)) / (times[times.length - 1] - times[0]),
    gapsMs: times.slice(1).map((time, index) => time - times[index]),
  };
}

/** Generated tokens a second over the whole run, prompts included. */
export async function concurrently(
  target: Contender,
  streams: number,
  promptTokens: number,
  maxTokens: number,
): Promise<{ rate: number; gapsMs: number[] }> {
  const startedMs = performance.now();
  const all = await Promise.all(
    Array.from({ length: streams }, () => timed(target, { prompt: randomPrompt(promptTokens), max_tokens: maxTokens })),
  );
  return {
    rate: (1000 * streams * maxTokens) / (performance.now() - startedMs),
    gapsMs: all.flatMap(({ gapsMs }) => gapsMs),
  };
}
