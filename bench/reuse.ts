// What the prefix cache and drafts save, with a real chat model.
import { randomUUID } from "node:crypto";
import type { Quant } from "../shared/model/layout.js";
import { compare, type Scenario } from "./compare.js";
import { OPTICKS, timed } from "./load.js";
import { type Contender, serve, topologyAt } from "./processes.js";
import { formatRatio, median, printTable } from "./stats.js";

const CODE = `def summarise(orders):
    totals = {}
    for order in orders:
        if order["status"] == "cancelled":
            continue
        customer = order["customer"]
        amount = order["quantity"] * order["price"]
        if customer not in totals:
            totals[customer] = 0
        totals[customer] += amount
    ranked = sorted(totals.items(), key=lambda pair: pair[1], reverse=True)
    for customer, amount in ranked[:10]:
        print(f"{customer}: {amount:.2f}")
    return ranked
`;

const user = (content: string): { role: string; content: string } => ({ role: "user", content });

const WORK = {
  "Edit and repeat": {
    messages: [
      user(`Rename the function to report and show all of it again.\n\n\`\`\`python\n${CODE}\`\`\``),
      { role: "assistant", content: "```python\ndef report(orders):", prefix: true },
    ],
    max_tokens: 112,
    ignore_eos: false,
  },
  Prose: { messages: [user("Write a story about a lighthouse keeper.")], max_tokens: 128, temperature: 0.8, seed: 1 },
};

async function draftTotals({ url }: Contender): Promise<number[]> {
  const { totals } = await topologyAt(url);
  return [totals.accepted_draft_tokens, totals.drafted_tokens];
}

export async function measureDrafts(model: string, quant: Quant, rounds: number): Promise<void> {
  const flags = ["--quant", quant, "--nodes", 2, "--threads", 1];
  const contenders = [await serve("Drafts", model, ...flags), await serve("None", model, ...flags, "--no-drafts")];
  const scenario =
    ([name, body]: [string, object]): Scenario =>
    async (target) => ({ [`${name}, tokens/s`]: (await timed(target, body)).decodeRate });
  await compare(contenders, Object.entries(WORK).map(scenario), rounds);
  for (const [name, body] of Object.entries(WORK)) {
    const before = await draftTotals(contenders[0]);
    const { usage } = await timed(contenders[0], body);
    const [accepted, drafted] = (await draftTotals(contenders[0])).map((total, index) => total - before[index]);
    console.log(`${name}: ${accepted} of ${drafted} drafts accepted, in a reply of ${usage.completion_tokens} tokens.`);
  }
}

export async function measurePrefix(model: string, quant: Quant, rounds: number): Promise<void> {
  const target = await serve("Ringlet", model, "--quant", quant, "--threads", 2, "--no-drafts");
  const [warm, cold]: number[][] = [[], []];
  let usage = "";
  for (let round = 0; round < rounds; round++) {
    const opening = user(`${randomUUID()}\n${OPTICKS.slice(0, 7800)}\nSummarise this.`);
    const first = await timed(target, { messages: [opening], max_tokens: 32 });
    const messages = [opening, { role: "assistant", content: first.text }, user("And what is a Ray of Light?")];
    const next = await timed(target, { messages, max_tokens: 2 });
    cold.push(first.firstTokenMs);
    warm.push(next.firstTokenMs);
    usage = `${next.usage.prompt_tokens_details?.cached_tokens} of ${next.usage.prompt_tokens}`;
  }
  const row = [median(cold).toFixed(0), median(warm).toFixed(0), usage, formatRatio(warm, cold)];
  printTable(["Cold first token, ms", "Next turn, ms", "Tokens cached", "Next ÷ cold (95% interval)"], [row]);
}
