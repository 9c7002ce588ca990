// The page in Chromium, served by real gateways with real nodes.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, it } from "vitest";
import { scratch, tiny } from "../support/fixtures.js";
import { gateway, node, sabotage, serve, stopAll } from "../support/processes.js";
import { serveScript } from "../support/scripted.js";
import { FOREIGN_HOST, focused, like, openPage, say, texts, useChromium } from "./browser.js";

useChromium();
afterEach(stopAll);

it("chats by keyboard alone, and keeps a message that is refused", async () => {
  const api = await serveScript([
    "<think>\nLet me ",
    "see.\n</think>\n\nIt is **bo",
    "ld** <img src=x>",
    "\n\n- `one`",
  ]);
  const page = await openPage(api.url);
  await texts(page, "#state").toEqual(["Ready"]);

  for (const key of ["Tab", "Enter", "a", "Shift+Enter", "b", "Enter"]) await page.keyboard.press(key);
  const { usage } = await api.chat({ messages: [{ role: "user", content: "a\nb" }], temperature: 0 });
  await texts(page, ".turn-footer").toEqual([
    like(`^[\\d.]+ tokens/s · ${usage.completion_tokens} tokens · first in [\\d.]+ m?s$`),
  ]);
  await texts(page, ".question bdi").toEqual(["a\nb"]);
  await texts(page, ".markdown :is(p, strong, li code)").toEqual(["It is bold <img src=x>", "bold", "one"]);
  await texts(page, "#generated").toEqual([String(2 * usage.completion_tokens)]);

  await texts(page, ".reasoning").toEqual(["Reasoning"]);
  for (const key of ["Shift+Tab", "Shift+Tab", "Enter"]) await page.keyboard.press(key);
  await texts(page, ".reasoning p").toEqual(["Let me see."]);

  const long = "Too many words. ".repeat(300);
  await say(page, long);
  await texts(page, "#chat-error").toEqual([
    like(/^This model's maximum context length is 2,048 tokens, and the conversation takes [\d,]+ tokens\. Shorten/),
  ]);
  expect([await page.inputValue("#prompt"), await page.locator(".turn").count()]).toEqual([long, 1]);

  await page.press("#new-chat", "Enter");
  await texts(page, ":is(.turn, #chat-error)").toEqual([]);
  expect(await focused(page)).toBe("prompt");

  const foreign = await openPage(api.url.replace("127.0.0.1", FOREIGN_HOST));
  await texts(foreign, ":is(#state, #reason)").toEqual(["Refused", like(/--cors-origin/)]);
});

it("follows a ring as it forms, loses a node, recovers and goes away", async () => {
  const api = await gateway(tiny("llama"), ["--quant", "none", "--min-nodes", 2]);
  const page = await openPage(api.url);
  await texts(page, "#state").toEqual(["Waiting for nodes"]);
  await texts(page, "#reason").toEqual([like(/^The ring is not ready yet: /)]);
  expect(await page.textContent("#reason")).not.toMatch(/memory/);
  await say(page, "Hello");
  await texts(page, "#chat-error").toEqual([like(/\w/)]);
  expect(await page.inputValue("#prompt")).toBe("Hello");

  const gate = join(scratch(), "open");
  node(api.ring, "a", [], sabotage(`wait for ${gate}`, 1));
  const b = node(api.ring, "node-2");
  await texts(page, "#state").toEqual(["Ready"]);
  await texts(page, "#chat-error").toEqual([]);
  const { nodes } = await api.topology();
  const range = ({ start, end }) => (end - start > 1 ? `Layers ${start}–${end - 1}` : `Layer ${start}`);
  await texts(page, "#ring :is(.node-name, .node-role)").toEqual(
    nodes.flatMap(({ id, layers }) => [id, range(layers)]),
  );
  await texts(page, "#ring .node").toEqual(nodes.map(() => like(/CPU.*Busy\s+<?\d+%\s+Memory\s+\d+.* of [\d.]+ .iB/s)));
  await texts(page, ".delay").toEqual([0, 1, 2].map(() => like(/\d m?s$/)));

  // The first step is held back, so that there is something to stop.
  await page.click("#send");
  await texts(page, ":is(#send, #running)").toEqual(["Stop", "1"]);
  await page.keyboard.press("Escape");
  await texts(page, ":is(#send, #running, #generated)").toEqual(["Send", "0", "0"]);
  writeFileSync(gate, "");
  expect(await page.inputValue("#prompt")).toBe("Hello");

  await b.stop();
  await texts(page, "#ring :is(.node-name, .node-role)").toEqual(["a", "Layers 0–3"]);
  await texts(page, "#aside :is(.node-name, .node-role)").toEqual(["node-2", "Lost"]);
  await texts(page, "#reason").toEqual(["The ring has re-formed on 1 node after losing 1."]);
  const events = await page.textContent("#events");
  expect([events.includes("node-2 joined"), events.includes("node node-2")]).toEqual([true, false]);
  await texts(page, "#events [data-kind=fault]").not.toEqual([]);

  await api.process.stop();
  await texts(page, "#state").toEqual(["Unreachable"]);
});

it("asks for the key, keeps it in the tab only, and continues text for a model that cannot chat", async () => {
  const api = await serve(tiny("gpt2"), ["--quant", "none", "--api-key", "open-sesame"]);
  const { status, headers } = await fetch(api.url);
  expect(status).toBe(200);
  expect(headers.get("content-security-policy")).toMatch(/default-src 'none'.*frame-ancestors 'none'/);
  expect(headers.get("content-security-policy")).not.toMatch(/unsafe|http|\*/);

  const page = await openPage(api.url.replace("127.0.0.1", FOREIGN_HOST));
  const stored = () => page.evaluate(() => [Object.values(sessionStorage), localStorage.length, document.cookie]);
  async function enter(key) {
    await page.keyboard.press("ControlOrMeta+a");
    await page.keyboard.insertText(key);
    await page.keyboard.press("Enter");
  }
  await expect.poll(() => focused(page)).toBe("key");
  await enter("ключ");
  await texts(page, "#key-error").toEqual([like(/characters/)]);
  await enter("wrong");
  await texts(page, "#key-error").toEqual(["The gateway did not accept that key."]);
  expect(await stored()).toEqual([[], 0, ""]);
  await enter("open-sesame");
  await texts(page, "#state").toEqual(["Ready"]);
  expect([await stored(), await focused(page)]).toEqual([[["open-sesame"], 0, ""], "prompt"]);

  await page.reload();
  await texts(page, "#chat-title").toEqual(["Continue a text"]);
  await say(page, "Once upon");
  await texts(page, ":is(.reply, .turn-footer)").toEqual([like(/^Once upon/), like(/tokens\/s · \d+ token/)]);

  await page.fill("#prompt", "A draft");
  await Promise.all([page.waitForEvent("load"), page.click("#forget-key")]);
  await expect.poll(() => focused(page)).toBe("key");
  expect(await stored()).toEqual([[], 0, ""]);
});

it("chats with each of a gateway's models, loads another with replicas, and unloads it", async () => {
  const api = await serve(tiny("llama"), [
    tiny("gpt2"),
    "--served-name",
    "first",
    "--nodes",
    2,
    "--default-max-tokens",
    8,
  ]);
  const { data } = await api.openai.models.list();
  const second = data[1].id;
  const page = await openPage(api.url);
  await texts(page, ".model-row :is(.model-name, .state)").toEqual(["first", "Ready", second, "Ready"]);
  async function ask(model, turns) {
    await page.selectOption("#picker", model);
    await say(page, "Hello");
    await texts(page, ".turn:not([aria-busy])").toHaveLength(turns);
  }
  await ask(second, 1);
  await texts(page, ":is(#chat-title, .author, #chat-error)").toEqual(["Continue a text", second]);

  await page.click("#show-load");
  await page.click("#load-settings summary");
  await page.fill("#load-model", tiny("qwen3"));
  await page.fill("[name=name]", "first");
  await page.fill("[name=replicas]", "2");
  await page.click("#load");
  const { error } = await api.json("/models/load", { model: tiny("qwen3"), name: "first", replicas: 2 });
  await texts(page, "#models-error").toEqual([`Not loaded: ${error.message}`]);
  await page.fill("[name=name]", "third");
  await page.click("#load");
  await texts(page, ":is(#models-error, #models-note)").toEqual(["third is ready."]);
  await texts(page, ".model-row:last-child .model-facts").toEqual([like(/ · 2 replicas$/)]);

  await ask("third", 2);
  await texts(page, ":is(.replica, .author)").toEqual([like(/^Replica 1/), like(/^Replica 2/), second, "third"]);
  const { rings } = await api.topology();
  const held = rings.flatMap(({ model, nodes }) => nodes.map(({ id }) => ({ model, id })));
  held.sort((a, b) => a.id.localeCompare(b.id));
  await texts(page, ".holding bdi").toEqual(held.map(({ model }) => model));

  await page.getByRole("button", { name: "Unload third" }).click();
  await page.click("#unload");
  await texts(page, ":is(.model-name, #model-note)").toEqual(["first", second, like(/^third is no longer served/)]);
  await ask("first", 3);
  const tokens = (await page.locator(".turn-footer").allInnerTexts()).map((text) =>
    Number(/(\d+) tokens? · first in/.exec(text)[1]),
  );
  await texts(page, "#generated").toEqual([String(tokens[0] + tokens[1] + tokens[2])]);
});
