// The chat box, with replies that the test writes piece by piece.
import { expect, it } from "vitest";
import { like, openPage, PHONE, say, texts, useChromium } from "./browser.js";
import { stubGateway } from "./stub-gateway.js";

useChromium();

async function asked(question, options?) {
  const stub = await stubGateway();
  const page = await openPage(stub.url, options);
  await say(page, question);
  return { stub, page, reply: await stub.reply() };
}

it("keeps hostile output as text, and inside a phone's screen", async () => {
  const { page, reply } = await asked("<b>Hi</b>", PHONE);
  const markup = ["<script>alert(1)</script>", '<iframe src="/health"></iframe>', "So <img src=x onerror=alert(1)>"];
  const blocks = [
    ...markup,
    "[a](javascript:alert(1)) [b](JaVa&#x53;cript:alert(1)) [c](data:text/html,x) [d](/v1/models) <vbscript:x>",
    "[e](https://example.com/?a&amp;b) ![f](https://example.com/f.png) <me@example.com> &lt;i&gt; &constructor;",
    `\`\`\`html\n<p>&amp;${"wide ".repeat(80)}\n\`\`\``,
    `${"| head ".repeat(30)}|\n${"|---".repeat(30)}|`,
    "w".repeat(500),
  ];
  reply.say(blocks.join("\n\n"));
  reply.end();
  await texts(page, "#send").toEqual(["Send"]);

  const shown = await page.innerText("#turns");
  for (const text of [...markup, "<b>Hi</b>", "<i> &constructor;", "<p>&amp;wide"]) expect(shown).toContain(text);
  expect(await page.locator("#turns :is(script, iframe, img, b, i)").count()).toBe(0);
  expect(await page.$$eval("#turns a", (links) => links.map(({ href, text, rel }) => [href, text, rel]))).toEqual([
    ["https://example.com/?a&b", "e", "noopener noreferrer"],
    ["https://example.com/f.png", "[image: f]", "noopener noreferrer"],
    ["mailto:me@example.com", "me@example.com", "noopener noreferrer"],
  ]);
  expect(
    await page.$$eval("html, #transcript", (all) => all.map((each) => each.scrollWidth - each.clientWidth)),
  ).toEqual([0, 0]);
});

it("streams without touching finished blocks, stops on Esc, and goes on from what was said", async () => {
  const { stub, page, reply } = await asked("One");
  reply.say("First.\n\nSec");
  await texts(page, ".markdown p").toEqual(["First.", "Sec"]);
  await page.$eval(".markdown p", (first) => getSelection().selectAllChildren(first));
  reply.say("ond");
  await texts(page, ".markdown p").toEqual(["First.", "Second"]);
  expect(await page.evaluate(() => getSelection().toString())).toBe("First.");
  expect(await page.textContent("#chat-status")).toBe("");

  await say(page, "Two");
  await page.keyboard.press("Escape");
  await expect.poll(() => reply.raw.destroyed).toBe(true);
  await texts(page, ".turn-footer").toEqual([like(/^Stopped · ≈/)]);
  expect(await page.textContent("#chat-status")).toMatch(/^First\.\s+Second\s+Stopped$/);

  await page.dispatchEvent("#prompt", "keydown", { key: "Enter", isComposing: true });
  expect(await page.inputValue("#prompt")).toBe("Two");
  await page.check("#think");
  await page.press("#prompt", "Enter");
  const next = await stub.reply();
  expect(next.body.messages.map(({ content }) => content)).toEqual(["One", "First.\n\nSecond", "Two"]);
  expect(next.body.reasoning_effort).toBe("medium");

  await page.click("#new-chat");
  await expect.poll(() => next.raw.destroyed).toBe(true);
  await texts(page, ":is(.turn, #chat-error, #send)").toEqual(["Send"]);
});

it("keeps the message and the partial reply when a stream fails, and tries again", async () => {
  const { stub, page, reply } = await asked("One");
  await page.fill("#prompt", "A draft");
  reply.say("Part");
  reply.send({ error: { message: "The ring <u>broke</u>." } });
  reply.raw.end();
  await texts(page, ":is(.markdown, #chat-error)").toEqual(["Part", "The ring <u>broke</u>."]);

  await page.getByRole("button", { name: "Try again" }).click();
  const again = await stub.reply();
  expect(again.body.messages).toEqual([{ role: "user", content: "One" }]);
  again.raw.end(": a stream that ends with no [DONE]\n\n");
  await texts(page, ":is(.turn, #chat-error)").toEqual(["The connection to the gateway failed."]);
  expect(await page.inputValue("#prompt")).toBe("One\n\nA draft");

  await page.click("#send");
  (await stub.reply()).raw.writeHead(403).end(JSON.stringify({ error: { message: "Use --cors-origin." } }));
  await texts(page, ":is(.turn, #chat-error)").toEqual(["Use --cors-origin."]);
});
