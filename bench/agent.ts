// What the prefix cache saves a coding agent, by replaying its recorded turns.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import type { Quant } from "../shared/model/layout.js";
import { sum } from "../shared/sum.js";
import { timed } from "./load.js";
import { ROOT, serve } from "./processes.js";
import { printTable } from "./stats.js";

const recordingSchema = z.object({
  tools: z.array(z.unknown()),
  messages: z.array(z.looseObject({ role: z.string() })),
});

export async function measureAgent(model: string, quant: Quant): Promise<void> {
  const recording = readFileSync(join(ROOT, "tests/fixtures/agent-loop.json"), "utf8");
  const { tools, messages } = recordingSchema.parse(JSON.parse(recording));
  const ends = [...messages.flatMap(({ role }, index) => (role === "assistant" ? index : [])), messages.length];
  const target = await serve("Ringlet", model, "--quant", quant, "--nodes", 2, "--threads", 1);
  const turns = [];
  for (const end of ends) {
    const { usage, firstTokenMs } = await timed(target, { tools, messages: messages.slice(0, end), max_tokens: 8 });
    turns.push({ prompt: usage.prompt_tokens, cached: usage.prompt_tokens_details?.cached_tokens ?? 0, firstTokenMs });
  }
  const percent = (part: number, whole: number): string => `${((100 * part) / whole).toFixed(1)}%`;
  printTable(
    ["Turn", "Prompt", "Cached", "Share", "First token, s"],
    turns.map(({ prompt, cached, firstTokenMs }, index) => [
      ...[index + 1, prompt, cached].map(String),
      percent(cached, prompt),
      (firstTokenMs / 1000).toFixed(1),
    ]),
  );
  const later = turns.slice(1);
  const [cached, prompt] = [sum(later.map((turn) => turn.cached)), sum(later.map((turn) => turn.prompt))];
  console.log(`From the second turn on, ${percent(cached, prompt)} of the prompts' tokens were cached.`);
}
