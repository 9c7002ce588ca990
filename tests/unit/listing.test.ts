import { expect, it } from "vitest";
import { withConfigLine } from "../../gateway/models/settings.js";
import { invalid } from "../../shared/errors.js";

it("keeps an error's code and param when it adds the config file's line", () => {
  const listing = { settings: { model: "a/b" }, where: (key) => `ringlet.yaml, line ${key === "draft" ? 3 : 2}` };
  const error = invalid("their tokenizers differ", { param: "draft", code: "draft_mismatch" });
  expect(withConfigLine(error, listing, "draft")).toMatchObject({
    kind: "invalid",
    message: "ringlet.yaml, line 3: their tokenizers differ",
    param: "draft",
    code: "draft_mismatch",
  });
});
