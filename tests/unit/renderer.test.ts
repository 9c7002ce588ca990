import { afterAll, expect, it, vi } from "vitest";
import { textModelOf } from "../../gateway/text/text-model.js";
import { childrenOf } from "../support/children.js";
import { open, ROOT, tiny } from "../support/fixtures.js";

// Built, since a worker cannot start from TypeScript.
const { Prompts } = await import(`${ROOT}/dist/gateway/text/prompts.js`);
const { RenderPool } = await import(`${ROOT}/dist/gateway/text/render-pool.js`);
const TEMPLATE = `{% if endless %}{% for a in range(9999) %}{% for b in range(9999) %}{% set c = range(9999) %}{% endfor %}{% endfor %}{% endif %}
{%- if refuse %}{{ raise_exception("no") }}{% endif %}{% for m in messages %}{{ m.content }}{% endfor %}`;
const pool = new RenderPool();
const model = await open(tiny("qwen3"));
const prompts = new Prompts(textModelOf(model, 100_000, TEMPLATE), pool);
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

it("shares one idle process among models, each with its own template, and ends it after a minute", async () => {
  const twice = "{% for m in messages %}{{ m.content }}{{ m.content }}{% endfor %}";
  const other = new Prompts(textModelOf(model, 100_000, twice), pool);
  await render({});
  await vi.waitFor(() => expect(childrenOf(process.pid, "render-worker")).toHaveLength(1), 10_000);
  const kept = childrenOf(process.pid, "render-worker");
  expect((await other.chat({ messages, continueLast: false }, 1)).ids).toHaveLength(40_000);

  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  try {
    expect((await render({})).ids).toHaveLength(20_000);
    other.close();
    expect(childrenOf(process.pid, "render-worker")).toEqual(kept);
    vi.advanceTimersByTime(60_000);
  } finally {
    vi.useRealTimers();
  }
  await vi.waitFor(() => expect(childrenOf(process.pid, "render-worker")).toEqual([]), 10_000);
});
