// How often the same greedy request gives the same text when the ring computes it in another shape.
import type { Quant } from "../shared/model/layout.js";
import { OPTICKS, timed } from "./load.js";
import { type Contender, serve } from "./processes.js";
import { printTable } from "./stats.js";

export const PROMPTS = OPTICKS.split("\n\n")
  .filter((paragraph) => paragraph.length > 200)
  .slice(0, 12)
  .map((paragraph) => paragraph.slice(0, 200));

async function replies(target: Contender, together: boolean): Promise<string[]> {
  const reply = async (prompt: string): Promise<string> => (await timed(target, { prompt, max_tokens: 32 })).text;
  if (together) return Promise.all(PROMPTS.map(reply));
  const texts: string[] = [];
  for (const prompt of PROMPTS) texts.push(await reply(prompt));
  return texts;
}

export async function measureAgreement(model: string, quant: Quant): Promise<void> {
  const start = (nodes: number): Promise<Contender> =>
    serve("Ringlet", model, "--quant", quant, "--nodes", nodes, "--no-drafts");
  const first = await start(1);
  const alone = await replies(first, false);
  const others = [
    await replies(await start(2), false),
    await replies(await start(1), true),
    await replies(first, false),
  ];
  const same = (texts: string[]): string =>
    `${texts.filter((text, index) => text === alone[index]).length} of ${alone.length}`;
  printTable(["Same 32 tokens", "On two nodes", "In a batch", "From the prefix cache"], [[quant, ...others.map(same)]]);
}
