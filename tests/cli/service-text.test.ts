// Whatever a user types reaches the service unchanged, as the programs that read each format see it.
import { execFileSync, spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, it } from "vitest";
import { formatStep } from "../../cli/service/installation.js";
import { launchd } from "../../cli/service/launchd.js";
import { renderSecrets } from "../../cli/service/secrets-file.js";
import { systemd } from "../../cli/service/systemd.js";
import { scratch } from "../support/fixtures.js";
import { need, readPlist, readUnit } from "../support/service.js";

const AWKWARD = [
  ..." \t\n\r\"'`\\%$;#=&<>é😀\u0085\u2028",
  "%h",
  "$HOME",
  `\${HOME}`,
  "\\n",
  "]]>",
  "-->",
  "&amp;",
  "a",
];
const textOf = (units) => fc.string({ unit: fc.constantFrom(...units), maxLength: 8 });
const samplesOf = (units) => ["", ...units, ...fc.sample(textOf(units), { numRuns: 300, seed: 12 })];
const variablesOf = (texts) => Object.fromEntries(texts.map((text, index) => [`V${index}`, text]));

const serviceOf = (texts) => ({
  name: "ringlet-test",
  scope: "system",
  argv: [process.execPath, ...texts],
  environment: variablesOf(texts),
  stopTimeoutSeconds: 45,
});

function saved(name, content) {
  const file = join(scratch(), name);
  writeFileSync(file, content);
  return file;
}

it("keeps arguments and variables as they are in a systemd unit", ({ skip }) => {
  need("systemd-analyze", skip);
  const service = serviceOf(samplesOf([...AWKWARD, "\u001b", "\u007f"]));
  const { argv, dump } = readUnit(saved("ringlet-test.service", systemd.render(service)));
  expect(argv).toEqual(service.argv);
  const variables = Object.entries(service.environment).map(([name, value]) => `\t\tEnvironment: ${name}=${value}\n`);
  expect(dump).toContain(variables.join(""));
});

it("keeps them as they are in a plist", ({ skip }) => {
  need("python3", skip);
  const service = serviceOf(samplesOf(AWKWARD));
  expect(readPlist(saved("test.plist", launchd.render(service)))).toMatchObject({
    ProgramArguments: service.argv,
    EnvironmentVariables: service.environment,
  });
});

it("keeps secrets as they are for Node.js, unless they have every kind of quote", () => {
  const storable = samplesOf(AWKWARD).filter(
    (text) => !text.includes("\r") && !(text.includes("'") && text.includes("`")),
  );
  const secrets = variablesOf([...storable, "it's `this`"]);
  const args = [`--env-file=${saved("test.env", renderSecrets(secrets))}`, "-p", "JSON.stringify(process.env)"];
  expect(JSON.parse(execFileSync(process.execPath, args, { encoding: "utf8" }))).toMatchObject(secrets);
  expect(() => renderSecrets({ KEY: "'`\"#sesame" })).toThrow(/^KEY cannot be stored(?!.*sesame)/);
});

it.skipIf(process.platform === "win32")("prints commands that a shell reads back", () => {
  const texts = samplesOf(AWKWARD);
  const command = formatStep({ argv: ["printf", "%s\\0", ...texts], needsRoot: false });
  expect(spawnSync("sh", ["-c", command], { encoding: "utf8" }).stdout.split("\0").slice(0, -1)).toEqual(texts);
});

it("refuses what a format cannot hold", () => {
  expect(() => launchd.render(serviceOf(["\u001b"]))).toThrow(/cannot hold "\\u001b"/);
  expect(() => systemd.render(serviceOf(["\uffff"]))).toThrow(/noncharacter/);
  expect(() => systemd.render({ ...serviceOf([]), argv: ["/it's/node"] })).toThrow(/cannot run "\/it's\/node"/);
});
