// Kimi's tiktoken.model, against the ids that tests/reference/record_tiktoken.py recorded from tiktoken.
import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it, onTestFinished, vi } from "vitest";
import { textsOf } from "../../shared/checkpoint/gguf/tokenizer.js";
import { hubSettings } from "../../shared/checkpoint/hub-settings.js";
import { openModel } from "../../shared/checkpoint/open-model.js";
import { collect } from "../../shared/checkpoint/store.js";
import { Tokenizer } from "../../shared/text/tokenizer.js";
import { copyOfTiny, fixture, open, readJson, scratch } from "../support/fixtures.js";
import { REPO, startHub } from "../support/hub.js";

const CASES = readJson(fixture("tiktoken", "reference.json"));

/** `edits` has a function from a file's text to its new one, by its name. */
function kimi(edits = {}) {
  const folder = copyOfTiny("deepseek_v3", { model_type: "kimi_k2" });
  rmSync(join(folder, "tokenizer.json"));
  cpSync(fixture("tiktoken"), folder, { recursive: true });
  for (const [file, edit] of Object.entries(edits)) {
    writeFileSync(join(folder, file), edit(readFileSync(join(folder, file), "utf8")));
  }
  return folder;
}

const tokenizerJsonIn = async (folder) => (await open(folder)).texts["tokenizer.json"];

it("gives tiktoken's ids, and spells them back", async () => {
  const tokenizer = new Tokenizer(await tokenizerJsonIn(kimi()));
  for (const [text, ids] of CASES) {
    expect(await tokenizer.encode(text, true), text).toEqual(ids);
    if (ids.some((id) => tokenizer.isSpecial(id))) continue;
    expect(Buffer.concat(ids.map((id) => tokenizer.bytesOf(id))).toString()).toBe(text);
  }
});

it("takes as special only the added tokens that are marked so", async () => {
  const tokenizer = new Tokenizer(await tokenizerJsonIn(kimi()));
  const markers = ["[EOS]", "<|im_user|>", "<|tool_calls_section_begin|>", "<think>"];
  expect(markers.map((marker) => tokenizer.isSpecial(tokenizer.idOf(marker)))).toEqual([true, true, false, false]);
});

it("reads a file that was checked out with Windows' line ends", async () => {
  const folder = kimi({ "tiktoken.model": (text) => text.replaceAll("\n", "\r\n") });
  expect(await tokenizerJsonIn(folder)).toBe(await tokenizerJsonIn(kimi()));
});

it("makes the tokenizer once for a hub model, where the gateway says to, and serves it to nodes", async () => {
  const folder = kimi();
  const hub = await startHub(folder);
  const ggufTexts = vi.fn(async (keys) => textsOf(keys));
  const settings = { cacheDir: scratch(), hub: hubSettings({ HF_HOME: scratch(), ...hub.env }), ggufTexts };
  const first = await openModel(REPO, settings);
  const again = await openModel(REPO, settings);
  onTestFinished(() => Promise.all([first.close(), again.close()]));
  expect(ggufTexts).toHaveBeenCalledOnce();
  const served = await collect(again.read("tokenizer.json", 0, again.manifest.files["tokenizer.json"]));
  expect(served.toString()).toBe(await tokenizerJsonIn(folder));
});

it.each([
  ["tokenizer_config.json", "tokenization_kimi", "tokenization_other", /is read only if tokenizer_config.json names/],
  ["tokenizer_config.json", '"503"', '"499"', /gives "<\|im_user\|>" the id 499; only 500 to 519 are free/],
  ["tokenizer_config.json", '"519"', '"99999999999"', /gives "\[PAD\]" the id 99999999999/],
  ["tiktoken.model", "AQ== 1\n", "", /line 2 is "Ag== 2", not a token and rank 1/],
  ["tiktoken.model", "AQ== 1\n", "AQEB 1\n", /has tokens for 255 of the 256 bytes/],
  ["tiktoken.model", /.*/s, "version https://git-lfs.github.com/spec/v1\n", /is a Git LFS pointer/],
])("refuses a %s in which %s is %j", async (file, from, to, message) => {
  await expect(open(kimi({ [file]: (text) => text.replace(from, to) }))).rejects.toThrow(message);
});
