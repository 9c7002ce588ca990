// Several models on the page, in states that the test sets.
import { expect, it } from "vitest";
import { focused, like, openPage, PHONE, say, texts, useChromium } from "./browser.js";
import { collisions, faintText, HOSTILE } from "./layout.js";
import { exchange, otherModel, stubGateway } from "./stub-gateway.js";

useChromium();

const DOWNLOAD = { done_bytes: 30 * 2 ** 20, total_bytes: 120 * 2 ** 20 };
const NOTICES = ":is(#chat-error, #chat-note, #model-note)";

it("shows one model plainly, and then every model, machine and replica", async () => {
  const stub = await stubGateway();
  const page = await openPage(stub.url);
  await exchange(stub, page, "Hi", "Hello");
  await texts(page, ":is(#cluster, #picker, #replicas, .author)").toEqual([]);

  const twin = {
    root: "acme/big",
    aliases: ["gpt-4"],
    pinned: true,
    replicas: { wanted: 3, ready: 2 },
    advice: "Add one.",
  };
  stub.others = [
    otherModel("twin", ["b", "c"], twin),
    otherModel("new", [], { state: "loading", reason: "fetching layers", download: DOWNLOAD }),
  ];
  await texts(page, ".model-row").toEqual([
    like(/^acme\/tiny\s+Ready\s+int8 · 512-token context · default\s+Unload$/),
    like(/^twin\s+Ready\s+acme\/big · int8 · 512-token context · 2 of 3 replicas · pinned · also called gpt-4/s),
    like(/^new\s+Loading.*fetching layers\s+Download\s+30 of 120 MiB$/s),
  ]);
  await texts(page, ".machine:nth-child(2)").toEqual([
    like(/^b\s+1.0 of 2.0 GiB\s+acme\/tiny\s+Layers 2–3\s+512 MiB\s+twin \(replica 1\)\s+Layers 0–1\s+512 MiB$/),
  ]);
  const colourOfC = () => page.getAttribute(".ring-panel .node:has(bdi[title=c])", "data-colour");
  const colour = await colourOfC();

  await page.getByRole("radio", { name: "acme/tiny" }).press("ArrowDown");
  const DRAWN = ".ring-panel :is(.node-name, .node-role)";
  await texts(page, DRAWN).toEqual(["b", "Layers 0–1", "c", "Replica 2"]);
  await page.getByRole("button", { name: "Replica 2 (ready)" }).press("Enter");
  await texts(page, DRAWN).toEqual(["c", "Layers 0–1", "b", "Replica 1"]);
  expect([await colourOfC(), await page.inputValue("#picker")]).toEqual([colour, "twin"]);

  await page.reload();
  await texts(page, ":is(#model, .model-advice, .author)").toEqual(["twin", "Add one.", "acme/tiny"]);
});

it("chats with the chosen model, waits for a swapped one, and leaves one that is unloaded", async () => {
  const stub = await stubGateway();
  const sleeper = otherModel("sleeper", [], { state: "swapped", recommended_sampling: { top_k: 7 } });
  stub.others = [sleeper, otherModel("base", ["a"], { chat: false, max_model_len: 128 })];
  const page = await openPage(stub.url);
  await page.waitForSelector("#think");
  expect((await exchange(stub, page, "One", "First")).model).toBe("acme/tiny");

  await page.selectOption("#picker", "base");
  await texts(page, ":is(#model-facts, #chat-title)").toEqual(["int8 · 128-token context", "Continue a text"]);
  expect(await exchange(stub, page, "Once", " upon")).toMatchObject({ model: "base", prompt: "Once", max_tokens: 200 });

  await page.selectOption("#picker", { label: "sleeper (swapped out)" });
  await texts(page, NOTICES).toEqual([like(/^sleeper is swapped out\. A message brings it back/)]);
  await say(page, "Two");
  const reply = await stub.reply();
  const { messages, stream, stream_options, ...settings } = reply.body;
  expect(settings).toEqual({ model: "sleeper", top_k: 7 });
  expect(messages.map(({ content }) => content)).toEqual(["One", "First", "Two"]);
  sleeper.card.state = "loading";
  await texts(page, `:is(#state, [aria-busy] .turn-footer span, ${NOTICES})`).toEqual([
    "Loading",
    "Waiting for the model to come back",
    "sleeper is coming back into memory.",
  ]);

  sleeper.card.state = "unloading";
  await texts(page, NOTICES).toEqual(["sleeper is no longer served, so messages now go to acme/tiny."]);
  reply.say("Second");
  reply.end();
  stub.others = [];
  await texts(page, ":is(#picker, .author, #send)").toEqual(["acme/tiny", "base", "sleeper", "Send"]);
  expect((await exchange(stub, page, "Three", "Third")).model).toBe("acme/tiny");
  await texts(page, NOTICES).toEqual([]);
  expect(new URL(page.url()).search).toBe("");
});

it("loads with progress, shows a refusal as it was given, and unloads only when that is confirmed", async () => {
  const stub = await stubGateway();
  const page = await openPage(stub.url);
  await page.press("#show-models", "Enter");
  await texts(page, ".model-row button").toEqual([]);
  await page.press("#show-load", "Enter");
  await page.keyboard.type(" acme/big \n");
  const refused = await stub.reply();
  expect([refused.url, refused.body]).toEqual(["/models/load", { model: "acme/big", stream: true }]);
  refused.refuse(403, { message: HOSTILE });
  await texts(page, "#models-error").toEqual([`Not loaded: ${HOSTILE}`]);

  await page.click("#load-settings summary");
  for (const [name, value] of Object.entries({ name: "big", context: "4096", replicas: "2" }))
    await page.fill(`#load-form [name=${name}]`, value);
  await page.selectOption("[name=quant]", "int4");
  await page.check("[name=pinned]");
  await page.dblclick("#load");
  const failed = await stub.reply();
  const settings = { name: "big", quant: "int4", context: 4096, replicas: 2, pinned: true };
  expect(failed.body).toEqual({ model: "acme/big", ...settings, stream: true });
  failed.send({ id: "big", state: "loading", download: DOWNLOAD });
  await texts(page, ":is(#models-error, #load-status, #load-status + .gauge)").toEqual([
    "Loading big…",
    like(/30 of 120 MiB/),
  ]);
  failed.fail({ message: "It does not fit." });
  await texts(page, ":is(#models-error, #load-status, #load-status + .gauge)").toEqual([
    "Not loaded: It does not fit.",
  ]);

  await page.click("#load");
  const loaded = await stub.reply();
  stub.others = [otherModel("big", ["a"])];
  loaded.send(stub.others[0].card);
  loaded.end();
  await texts(page, ":is(#load-form, #models-note, .model-name)").toEqual(["big is ready.", "acme/tiny", "big"]);
  expect(await focused(page)).toBe("show-load");

  await say(page, "Hi");
  await stub.reply();
  const unloadDefault = page.getByRole("button", { name: "Unload acme/tiny" });
  for (const key of ["Enter", "Escape"]) {
    await unloadDefault.press("Enter");
    await texts(page, "#unload-dialog").toEqual([like(/^Unload acme\/tiny\?.*big becomes the default/s)]);
    await page.keyboard.press(key);
    await texts(page, ":is(#unload-dialog, #send)").toEqual(["Stop"]);
  }
  await page.getByRole("button", { name: "Unload big" }).click();
  await page.click("#unload");
  const unloaded = await stub.reply();
  expect([unloaded.url, unloaded.body]).toEqual(["/models/unload", { model: "big" }]);
  unloaded.refuse(403, { message: "Set --api-key." });
  await texts(page, "#models-error").toEqual(["Not unloaded: Set --api-key."]);
});

it.each([
  ["a phone, in the dark", { ...PHONE, colorScheme: "dark" }],
  ["a small laptop", { viewport: { width: 1024, height: 700 } }],
])("fits long names on %s, legibly and as text", async (_, options) => {
  const stub = await stubGateway();
  stub.others = [
    otherModel(HOSTILE, ["ab", "c"], { aliases: [HOSTILE], advice: HOSTILE }),
    otherModel("w".repeat(200), ["a"], { state: "swapped" }),
    ...["waiting", "failed"].map((state) => otherModel(state, [], { state, reason: HOSTILE.repeat(4) })),
  ];
  const page = await openPage(stub.url, options);
  await page.click("#show-load");
  await page.click("#load-settings summary");
  for (const { card } of stub.others) {
    await page.selectOption("#picker", card.id);
    await texts(page, "#model").toEqual([card.id]);
    expect([await page.evaluate(collisions), await page.evaluate(faintText)], card.id).toEqual([[], []]);
  }
  expect(await page.locator("main img").count()).toBe(0);
});
