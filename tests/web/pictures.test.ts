// Pictures in the chat, and models that cannot see or cannot generate.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import sharp from "sharp";
import { expect, it } from "vitest";
import { MAX_PICTURES } from "../../shared/pictures/limits.js";
import { ROOT } from "../support/fixtures.js";
import { focused, like, openPage, PHONE, say, texts, useChromium } from "./browser.js";
import { collisions, faintText, HOSTILE } from "./layout.js";
import { exchange, otherModel, stubGateway } from "./stub-gateway.js";

useChromium();

const SEES = { capabilities: ["completion", "vision"] };
const PNG = readFileSync(join(ROOT, "tests/fixtures/vision/pictures/landscape.png"));
const PNG_PART = { type: "image_url", image_url: { url: `data:image/png;base64,${PNG.toString("base64")}` } };

const file = (name, buffer = PNG) => ({ name, mimeType: "image/png", buffer });
const bytesOf = ({ image_url }) => Buffer.from(image_url.url.split(",")[1], "base64");
const NOTICES = ":is(#picture-error, #chat-error, #chat-note, #model-note)";

/** The names of the pictures that the browser has been able to show. */
const shown = (page, selector) =>
  expect.poll(() =>
    page.locator(`${selector} img`).evaluateAll((all) => all.filter((img) => img.naturalWidth).map(({ alt }) => alt)),
  );

async function seeingPage(options?, prepare?) {
  const stub = await stubGateway();
  stub.card = SEES;
  const page = await openPage(stub.url, options, prepare);
  await page.waitForSelector("#attach");
  return { stub, page };
}

/** Pastes or drops the PNG, beside `strings` by their types. Resolves with whether the browser was left to act. */
const transfer = (page, kind, name, strings = {}) =>
  page.evaluate(
    ([kind, name, bytes, strings]) => {
      const data = new DataTransfer();
      data.items.add(new File([new Uint8Array(bytes)], name));
      for (const [type, text] of Object.entries(strings)) data.setData(type, text);
      const init = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
      return kind === "paste"
        ? document.getElementById("prompt").dispatchEvent(new ClipboardEvent(kind, init))
        : document.body.dispatchEvent(new DragEvent(kind, init));
    },
    [kind, name, [...PNG], strings],
  );

it("takes pictures that are chosen, pasted and dropped, and keeps them through a refusal and a reload", async () => {
  const { stub, page } = await seeingPage(PHONE);
  const [chooser] = await Promise.all([page.waitForEvent("filechooser"), page.press("#attach", "Enter")]);
  await chooser.setFiles([file(HOSTILE), file("notes.png", Buffer.from("Not a picture")), file("extra")]);
  await texts(page, NOTICES).toEqual([like(/^notes.png is not a picture .* Use PNG, JPEG, WebP or GIF\.$/)]);
  expect([
    await transfer(page, "paste", "pasted"),
    await transfer(page, "paste", "cells", { "text/plain": "1", "text/html": "<td>1" }),
    await transfer(page, "drop", "dropped"),
  ]).toEqual([false, true, false]);
  await shown(page, "#attached").toEqual([HOSTILE, "extra", "pasted", "dropped"]);
  await page.getByRole("button", { name: "Remove extra" }).press("Enter");
  await texts(page, "#picture-status").toEqual(["Removed extra. The message has 3 pictures."]);
  expect(await page.evaluate(() => document.activeElement.ariaLabel)).toBe("Remove pasted");
  await page.keyboard.press("Enter");

  await say(page, "What?");
  (await stub.reply()).refuse(400, { message: "No." });
  await texts(page, NOTICES).toEqual(["No."]);
  await page.reload();
  await shown(page, "#attached").toEqual([HOSTILE, "dropped"]);
  const first = { role: "user", content: [PNG_PART, PNG_PART, { type: "text", text: "What?" }] };
  expect((await exchange(stub, page, "What?", "Two")).messages).toEqual([first]);

  await page.reload();
  await shown(page, ":is(.question, #attached)").toEqual([HOSTILE, "dropped"]);
  await page.waitForSelector("#attach");
  await transfer(page, "paste", "alone");
  const { messages } = await exchange(stub, page, "", "One");
  expect(messages).toEqual([first, { role: "assistant", content: "Two" }, { role: "user", content: [PNG_PART] }]);
  expect([await page.evaluate(collisions), await page.evaluate(faintText)]).toEqual([[], []]);
});

it("scales a photo down and turns it upright, keeps transparency, and states its limits", async () => {
  const { stub, page } = await seeingPage();
  const blank = (width, height, alpha) =>
    sharp({ create: { width, height, channels: 4, background: { r: 255, g: 0, b: 0, alpha } } });
  const photo = await blank(4000, 3000, 1).withMetadata({ orientation: 6 }).jpeg().toBuffer();
  const noise = { type: "gaussian", mean: 128, sigma: 60 };
  const grain = await sharp({ create: { width: 1200, height: 1200, channels: 3, noise } })
    .png()
    .toBuffer();
  const logo = await blank(3000, 30, 0.5).png().toBuffer();
  await page.setInputFiles("#picture-files", [file("photo", photo), file("grain", grain), file("logo", logo)]);
  // Enter comes while they are being read, and the message waits for them.
  const parts = (await exchange(stub, page, "Look", "Yes")).messages[0].content.slice(0, -1).map(bytesOf);
  expect(await Promise.all(parts.map((bytes) => sharp(bytes).metadata()))).toMatchObject([
    { format: "jpeg", width: 1536, height: 2048 },
    { format: "jpeg" },
    { format: "webp", width: 2048, hasAlpha: true },
  ]);
  expect(parts[1].length).toBeLessThanOrEqual(512 * 1024);

  await page.evaluate(() => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(65 * 2 ** 20)], "huge"));
    document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
  });
  await texts(page, NOTICES).toEqual(["huge has 65 MiB, and a picture may have 64 MiB."]);
  await page.setInputFiles("#picture-files", Array(MAX_PICTURES).fill(file("more")));
  await texts(page, NOTICES).toEqual([`A conversation can have ${MAX_PICTURES} pictures. For more, start a new chat.`]);
  await shown(page, ":is(.question, #attached)").toHaveLength(MAX_PICTURES);
});

it("keeps the text and the newest pictures when storage has no room for all", async () => {
  const limitStorage = (characters) => {
    const { setItem } = Storage.prototype;
    Storage.prototype.setItem = function (name, value) {
      if (value.length > characters) throw new DOMException("Full", "QuotaExceededError");
      setItem.call(this, name, value);
    };
  };
  const room = 1.5 * PNG_PART.image_url.url.length;
  const { stub, page } = await seeingPage({}, (page) => page.addInitScript(limitStorage, room));
  for (const name of ["old", "new"]) {
    await transfer(page, "paste", name);
    await exchange(stub, page, `The ${name}`, "Yes");
  }
  await page.reload();
  await texts(page, `:is(.lost, ${NOTICES})`).toEqual(["old was not kept", like(/no room to keep every picture/)]);
  const { messages } = await exchange(stub, page, "Well?", "Yes");
  expect(messages.map(({ content }) => content)).toEqual([
    "The old",
    "Yes",
    [PNG_PART, { type: "text", text: "The new" }],
    "Yes",
    "Well?",
  ]);

  await page.setInputFiles("#picture-files", [file("first"), file("second")]);
  await shown(page, "#attached").toEqual(["first", "second"]);
  await page.reload();
  await shown(page, "#attached").toEqual(["second"]);
  await texts(page, "#picture-error").toEqual([like(/Attach the others again/)]);
});

it("says when a model cannot see, and sends it no picture", async () => {
  const stub = await stubGateway();
  stub.card = { capabilities: ["completion"] };
  const page = await openPage(stub.url);
  await texts(page, ":is(#model-facts, #attach)").toEqual(["chat · int8 · 512-token context"]);
  await transfer(page, "paste", "early");
  await texts(page, NOTICES).toEqual(["acme/tiny cannot see pictures. Load a model that can."]);

  stub.others = [otherModel("seer", ["a"], SEES)];
  await texts(page, ".model-facts").toEqual([like(/^chat · /), like(/^chat and pictures · /)]);
  await transfer(page, "paste", "later");
  await say(page, "One");
  await texts(page, NOTICES).toEqual(["acme/tiny cannot see pictures. Choose seer, which can.", like(/^Not sent/)]);
  await page.selectOption("#picker", "seer");
  await texts(page, NOTICES).toEqual([]);
  expect(await exchange(stub, page, "One", "Yes")).toMatchObject({
    model: "seer",
    messages: [{ content: [PNG_PART, { text: "One" }] }],
  });

  await page.selectOption("#picker", "acme/tiny");
  await texts(page, NOTICES).toEqual(["acme/tiny cannot see pictures, so it is sent only the text."]);
  const { messages } = await exchange(stub, page, "Two", "No");
  expect(messages.map(({ content }) => content)).toEqual(["One", "Yes", "Two"]);
});

it("draws any model's ring, and chats only with those that generate", async () => {
  const stub = await stubGateway();
  stub.card = { capabilities: ["embedding"], chat: false };
  const page = await openPage(stub.url);
  await texts(page, ":is(#chat-hint, #composer, #picker)").toEqual([
    like(/^No model here generates text. acme\/tiny is for embeddings, at POST \/v1\/embeddings\./),
  ]);

  stub.others = ["one", "two"].map((id) => otherModel(id, ["a"], { capabilities: ["completion"] }));
  await texts(page, "#picker").toEqual(["one\ntwo"]);
  await page.selectOption("#picker", "two");
  await page.getByRole("radio", { name: "acme/tiny" }).check();
  await texts(page, `:is(#model, ${NOTICES})`).toEqual(["acme/tiny"]);
  expect([(await exchange(stub, page, "Hi", "Yes")).model, await focused(page)]).toEqual(["two", "prompt"]);

  stub.others.pop();
  await texts(page, `:is(#model, ${NOTICES})`).toEqual([
    "acme/tiny",
    like(/^two is no longer served, .* go to one\.$/),
  ]);
  stub.others.pop();
  await texts(page, `:is(.markdown, #composer, ${NOTICES})`).toEqual(["Yes", like(/^No model here generates text/)]);
});
