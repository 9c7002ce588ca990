import { afterAll, expect, it } from "vitest";
import { textModelOf } from "../../gateway/text/text-model.js";
import { open, ROOT, tiny } from "../support/fixtures.js";

// Built, since a worker cannot start from TypeScript.
const { Prompts } = await import(`${ROOT}/dist/gateway/text/prompts.js`);
const TEMPLATE = `{% if endless %}{% for a in range(9999) %}{% for b in range(9999) %}{% set c = range(9999) %}{% endfor %}{% endfor %}{% endif %}
{%- if refuse %}{{ raise_exception("no") }}{% endif %}{% for m in messages %}{{ m.content }}{% endfor %}`;
const prompts = new Prompts(textModelOf(await open(tiny("qwen3")), 100_000, TEMPLATE));
const messages = [{ role: "user", content: "~".repeat(20_000) }];
const render = (variables, signal?) => prompts.chat({ messages, continueLast: false, variables }, 1, false, signal);
afterAll(() => prompts.close());

it("renders a long chat while another never ends, and stops that one when its client leaves", async () => {
  const left = new AbortController();
  const endless = render({ endless: true }, left.signal);
  expect((await render({})).ids).toHaveLength(20_000);
  left.abort(new Error("left"));
  await expect(endless).rejects.toThrow("left");
  expect((await render({})).ids).toHaveLength(20_000);
});

it("counts calls towards a chat's length, however few its messages", async () => {
  const calls = Array.from({ length: 40 }, (_, id) => ({ id: `${id}`, name: "f", arguments: "{}" }));
  const chat = { messages: [{ role: "assistant", content: "", calls }], variables: { endless: true } };
  const left = new AbortController();
  const endless = prompts.chat(chat, 1, false, left.signal);
  left.abort(new Error("left"));
  await expect(endless).rejects.toThrow("left");
});

it("passes on a template's refusal of a long chat", async () => {
  await expect(render({ refuse: true })).rejects.toMatchObject({ kind: "invalid", param: "messages" });
});
