import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { StateFile } from "../../gateway/models/state-file.js";
import { scratch } from "../support/fixtures.js";

const [a, b, c] = ["a", "b", "c"].map((name) => ({ settings: { model: `acme/${name}` } }));
const loaded = { settings: { model: "/models/d", name: "d", quant: "int4", aliases: ["e"] } };

it("keeps the order, and forgets unloads when the listed models change", async () => {
  const folder = join(scratch(), "new");
  await new StateFile(folder, [a, b, c]).write([loaded, c, b]);
  expect(readdirSync(folder)).toEqual(["models.json"]);
  expect((await new StateFile(folder, [a, b, c]).read()).models).toEqual([loaded, c, b]);
  expect((await new StateFile(folder, [a, b]).read()).models).toEqual([a, b, loaded]);
  const rival = { settings: { model: "acme/e", name: "e" } };
  expect(await new StateFile(folder, [rival]).read()).toEqual({ models: [rival], displaced: [loaded] });
});

it("reads the first version of the file, also after an editor has saved it", async () => {
  const folder = scratch();
  const listed = [{ name: "acme/a", model: "acme/a" }];
  const state = JSON.stringify({ version: 1, listed, loaded: [loaded.settings], order: ["d"] }, undefined, 2);
  writeFileSync(join(folder, "models.json"), `\uFEFF${state.replaceAll("\n", "\r\n")}`);
  expect((await new StateFile(folder, [a]).read()).models).toEqual([loaded]);
});

it.each([
  ['{"version": 1, "lis', /models.json is not valid JSON; correct it, or delete it/],
  ['{"version": 1, "listed": [], "loaded": [{}], "order": []}', /models.json is malformed: loaded.0.model/],
  ['{"version": 2}', /models.json was written by a newer version/],
])("refuses %s and leaves it as it is", async (content, message) => {
  const folder = scratch();
  writeFileSync(join(folder, "models.json"), content);
  await expect(new StateFile(folder, [a]).read()).rejects.toThrow(message);
  expect(readFileSync(join(folder, "models.json"), "utf8")).toBe(content);
});
