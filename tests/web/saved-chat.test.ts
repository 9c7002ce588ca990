// What becomes of a conversation at a reload and at New chat.
import { expect, it } from "vitest";
import { like, openPage, say, texts, useChromium } from "./browser.js";
import { exchange, stubGateway } from "./stub-gateway.js";

useChromium();

const SAID = ":is(.question bdi, .markdown)";
const stored = (page) => page.evaluate(() => sessionStorage.getItem("ringlet-chat"));

it("keeps the conversation, a running reply and the draft across a reload, and can undo New chat", async () => {
  const stub = await stubGateway();
  const page = await openPage(stub.url);
  await exchange(stub, page, "<b>One</b>", "**First**");
  const figures = await page.innerText(".turn-footer");
  await say(page, "Two");
  await stub.reply();
  await page.reload();
  await texts(page, `:is(${SAID}, .turn-footer)`).toEqual(["<b>One</b>", "First", figures]);
  expect(await page.inputValue("#prompt")).toBe("Two");

  await say(page, "Two");
  (await stub.reply()).say("Sec");
  const conversation = ["<b>One</b>", "First", "Two", "Sec"];
  await texts(page, SAID).toEqual(conversation);
  await page.reload();
  await texts(page, SAID).toEqual(conversation);
  await texts(page, ".turn-footer").toEqual([figures, like(/^Interrupted.*Try again$/s)]);

  await page.dblclick("#new-chat");
  await texts(page, SAID).toEqual([]);
  expect(await stored(page)).toBeNull();
  await page.click("#undo-new-chat");
  await texts(page, `:is(${SAID}, #undo-new-chat)`).toEqual(conversation);
  const { messages } = await exchange(stub, page, "Three", "Third");
  expect(messages.map(({ content }) => content)).toEqual(["<b>One</b>", "**First**", "Two", "Sec", "Three"]);

  await page.click("#new-chat");
  await exchange(stub, page, "Anew", "Yes");
  await texts(page, `:is(${SAID}, #undo-new-chat)`).toEqual(["Anew", "Yes"]);
});

it("opens versions 1 and 2, keeps the newest turns within its limit, and starts empty from anything else", async () => {
  const stub = await stubGateway();
  const page = await openPage(stub.url);
  async function openWith(record) {
    const text = typeof record === "string" ? record : JSON.stringify(record);
    // From another document, since the page saves over it on leaving.
    await page.goto(`${stub.url}/page/icon.svg`);
    await page.evaluate((text) => sessionStorage.setItem("ringlet-chat", text), text);
    await page.goto(stub.url);
    await texts(page, "#state").toEqual(["Ready"]);
  }
  const turn = (prompt, reasoning = "") => ({
    prompt,
    isChat: true,
    content: "Yes",
    reasoning,
    ending: "",
    figures: "",
  });
  const record = { version: 1, turns: [turn("One")], draft: "", trimmed: false };
  const foreign = { ...record, version: 3, turns: [], attached: [{ name: "a", url: "http://ring.test/a" }] };
  for (const unsound of [
    "{",
    { ...record, version: 4 },
    { ...record, turns: {} },
    { ...record, turns: [null] },
    foreign,
  ]) {
    await openWith(unsound);
    await texts(page, `:is(${SAID}, #attached)`).toEqual([]);
  }

  const whole = {
    prompt: "One",
    isChat: true,
    content: "Yes",
    reasoning: "Hm",
    ending: "Stopped",
    figures: "2 tokens",
  };
  await openWith({ ...record, turns: [whole], draft: "Two" });
  await texts(page, `:is(${SAID}, .turn-footer)`).toEqual(["One", "Yes", "Stopped · 2 tokens"]);
  await page.reload();
  const upgraded = {
    version: 3,
    turns: [{ ...whole, model: "", pictures: [] }],
    draft: "Two",
    attached: [],
    trimmed: false,
  };
  expect(JSON.parse(await stored(page))).toEqual(upgraded);
  await openWith({ ...record, version: 2, turns: [{ ...whole, model: "older" }] });
  await texts(page, `:is(${SAID}, .author)`).toEqual(["One", "older", "Yes"]);

  await openWith({ ...record, turns: ["One", "Two", "Three"].map((prompt) => turn(prompt, "x".repeat(400_000))) });
  await texts(page, ".question bdi").toEqual(["One", "Two", "Three"]);
  await page.reload();
  await texts(page, ":is(.question bdi, #chat-note)").toEqual(["Two", "Three", like(/too long to keep whole/)]);
});

it("chats in a browser that blocks storage", async () => {
  const stub = await stubGateway();
  const block = () => {
    for (const area of ["sessionStorage", "localStorage"])
      Object.defineProperty(window, area, {
        get() {
          throw new DOMException("Access is denied", "SecurityError");
        },
      });
  };
  const page = await openPage(stub.url, {}, (page) => page.addInitScript(block));
  await exchange(stub, page, "One", "First");
  await texts(page, SAID).toEqual(["One", "First"]);
});
