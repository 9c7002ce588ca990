import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, it } from "vitest";
import { gatewayCommand } from "../../cli/commands/serve.js";
import { modelListOf } from "../../cli/config.js";
import { scratch, tiny } from "../support/fixtures.js";

function configFile(content) {
  const path = join(scratch(), "ringlet.yaml");
  writeFileSync(path, content);
  return path;
}

function listOf(...args) {
  const command = gatewayCommand();
  return modelListOf(command.parseOptions(args.map(String)).operands, command.opts());
}

const entry = (...lines) => ["models:", "  - model: acme/a", ...lines].join("\n");

it.each([
  [entry("    quant: int8", "   name: x"), 4, /./],
  [entry("\tname: x"), 3, /Tabs/],
  [entry('    name: "x', ""), 3, /quote/],
  [entry("    name: x", "    name: y"), 4, /unique/],
  [entry("---", "models: []"), 3, /second document/],
  [entry("    name: *x"), 3, /\*x has no anchor/],
  [
    entry("", "    contex: 5"),
    4,
    /unknown key "contex"; the keys here are model, name, aliases, base, draft, quant, context/,
  ],
  [entry("    defaults:", "      temp: 1"), 4, /unknown key "temp".*temperature/],
  [entry("port: 80"), 3, /unknown key "port"; the keys here are models$/],
  [entry("  - modle: acme/b"), 3, /unknown key "modle"/],
  [entry("  - name: b"), 3, /model is missing/],
  [entry("    context: big"), 3, /context is "big": expected number/],
  [entry("    kv_type: int3"), 3, /kv_type is "int3": expected one of .*float16/],
  [entry("    quant: int3"), 3, /quant is "int3": expected one of .*int8/],
  [entry("    replicas: 17"), 3, /replicas is 17: expected a whole number from 1 to 16, or "auto"/],
  [entry("    pinned: yes"), 3, /pinned is "yes": expected boolean/],
  [entry("    aliases:", "      - x", '      - " "'), 5, /must not be empty/],
  [entry("    defaults:", "      stop: x", "      temperature: 3"), 5, /temperature is 3/],
  [entry("  - acme/a@v2"), 3, /the name "acme\/a" is already used/],
  [entry("    aliases: [x]", "  - model: acme/b", "    name: x"), 5, /the name "x" is already used by acme\/a/],
  [entry("  - model: acme/b", "    aliases:", "      - x", "      - acme/a"), 6, /the name "acme\/a" is already used/],
  [entry("    template: none.jinja"), 3, /cannot use template none.jinja: ENOENT/],
  ["# nothing yet\nmodels: []", 2, /at least one model/],
  ["", 1, /expected a mapping with the key "models"/],
])("names the line of the mistake in %j", async (content, line, message) => {
  for (const text of [content, `\uFEFF${content.replaceAll("\n", "\r\n")}`]) {
    const path = configFile(text);
    const error = await listOf("--config", path).catch((error) => error);
    expect(error.message).toContain(`${path}, line ${line}: `);
    expect(error.message).toMatch(message);
  }
});

it("finds folders and templates beside the config file, and falls back on flags", async () => {
  const path = configFile(`models:
  - model: local/a
    template: a.jinja
    defaults: &terse { max_tokens: 5 }
  - model: tests/fixtures
    defaults: { <<: *terse, top_p: 0.5 }
`);
  const folder = dirname(path);
  mkdirSync(join(folder, "local/a"), { recursive: true });
  for (const name of ["a", "flag"]) writeFileSync(join(folder, `${name}.jinja`), `${name}\r\n{{ messages }}`);
  const flags = ["--served-name", "first", "--pin", "first", "--chat-template", join(folder, "flag.jinja")];
  const { listed, fallbacks } = await listOf("--config", path, "--quant", "int4", "--replicas", "auto", ...flags);
  expect(listed.map(({ settings }) => settings)).toEqual([
    { model: join(folder, "local/a"), name: "first", pinned: true, defaults: { max_tokens: 5 } },
    // A folder of the working directory, but not of the config file's.
    { model: "tests/fixtures", defaults: { max_tokens: 5, top_p: 0.5 } },
  ]);
  expect(listed.map(({ template }) => template)).toEqual(["a\n{{ messages }}", "flag\n{{ messages }}"]);
  expect(fallbacks).toMatchObject({ quant: "int4", replicas: "auto" });
});

it("puts the command line's models before the config file's", async () => {
  const { listed } = await listOf(tiny("llama"), "--config", configFile(entry()));
  expect(listed.map(({ settings }) => settings.model)).toEqual([tiny("llama"), "acme/a"]);
});

it.each([
  [["acme/a", "acme/a@v2"], /two models are named "acme\/a"/],
  [["acme/a", "acme/b", "--served-name", "acme/b"], /two models are named "acme\/b"/],
  [["acme/a", "--pin", "b"], /--pin "b" is none of the models, which are "acme\/a"/],
  [Array.from({ length: 65 }, (_, index) => `acme/m${index}`), /at most 64 models/],
  [["--config", "none.yaml"], /cannot use --config none.yaml: ENOENT/],
])("refuses command line %#", (args, message) => expect(listOf(...args)).rejects.toThrow(message));
