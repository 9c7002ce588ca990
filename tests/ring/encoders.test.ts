// Encoders split over real nodes, one of which dies during a large batch.
import { existsSync } from "node:fs";
import { expect, it } from "vitest";
import { errorOf, referenceIn } from "../support/encoder-suite.js";
import { fixture } from "../support/fixtures.js";
import { gateway, node, sabotage } from "../support/processes.js";

it("embeds a full batch on three nodes as on one, though a step fails and a node is killed", async () => {
  const folder = fixture("encoders", "bert_embed");
  const api = await gateway(folder);
  const held = sabotage(`wait for ${fixture("no such file")}`, 6);
  node(api.ring, "a", ["--layers", "0-0"], sabotage("the driver failed", 3));
  const doomed = node(api.ring, "b", ["--layers", "1-1"], held);
  node(api.ring, "c", ["--layers", "2-2"]);
  await api.ready(3);

  const { cases } = referenceIn(folder);
  const input = Array.from({ length: 2048 }, (_, index) => cases[index % cases.length].text);
  const reply = api.openai.embeddings.create({ model: "bert_embed", input });
  await expect.poll(() => existsSync(held.env.SABOTAGE_DONE)).toBe(true);
  await doomed.stop();
  node(api.ring, "d", ["--layers", "1-1"]);
  const { data } = await reply;
  expect(data).toHaveLength(2048);
  const errors = data.map(({ embedding }, index) => errorOf(embedding, cases[index % cases.length].embedding));
  expect(Math.max(...errors)).toBeLessThan(1e-4);
  expect(api.process.output).toMatch(/the driver failed/);
});
