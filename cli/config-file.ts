// Reads `--config ringlet.yaml`. Every mistake is reported with its file and line.
import { dirname, resolve } from "node:path";
import { type Document, isMap, isNode, isScalar, isSeq, LineCounter, parseDocument, visit } from "yaml";
import { z } from "zod";
import { resolveReference } from "../gateway/models/reference.js";
import { type Listing, MAX_MODELS, settingsSchema } from "../gateway/models/settings.js";
import { invalid, messageOf } from "../shared/errors.js";
import { quote } from "../shared/format.js";
import { readTemplate, readUserFile } from "./config-text.js";
import { expandHome } from "./expand-home.js";

type Path = readonly PropertyKey[];

const entrySchema = settingsSchema.extend({ template: z.string().min(1).optional() });
const configSchema = z.strictObject(
  {
    models: z
      .array(z.preprocess((entry) => (typeof entry === "string" ? { model: entry } : entry), entrySchema))
      .min(1, "must list at least one model")
      .max(MAX_MODELS, `may list at most ${MAX_MODELS} models`),
  },
  'expected a mapping with the key "models"',
);

/** Where the key or item at `path` begins or, if the file lacks it, the nearest one that holds it. */
function offsetOf(document: Document, path: Path): number {
  let node: unknown = document.contents;
  let offset = document.contents?.range?.[0] ?? 0;
  for (const step of path) {
    const pair = isMap(node) ? node.items.find(({ key }) => isScalar(key) && String(key.value) === step) : undefined;
    const found = isSeq(node) ? node.items[Number(step)] : pair?.key;
    if (!isNode(found)) break;
    offset = found.range?.[0] ?? offset;
    node = pair ? pair.value : found;
  }
  return offset;
}

function explain(issue: z.core.$ZodIssue): { path: Path; message: string } {
  const { path } = issue;
  const key = path.findLast((step) => typeof step === "string");
  if (issue.code === "unrecognized_keys") {
    const { shape } = key === "defaults" ? entrySchema.shape.defaults.unwrap() : key ? entrySchema : configSchema;
    const message = `unknown key ${quote(issue.keys[0])}; the keys here are ${Object.keys(shape).join(", ")}`;
    return { path: [...path, issue.keys[0]], message };
  }
  if (issue.input === undefined) return { path, message: `${key} is missing` };
  const problem = issue.message.replace(/^Invalid \w+: /, "").replace(/, received \w+$/, "");
  return { path, message: `${key ?? "the file"} is ${quote(issue.input)}: ${problem}` };
}

function parseConfig(text: string, file: string): z.infer<typeof configSchema> & { where(path: Path): string } {
  const lineCounter = new LineCounter();
  const document = parseDocument(text, { lineCounter, prettyErrors: false, merge: true, logLevel: "error" });
  // An unclosed quote or bracket is reported past the last line, so the offset is clamped.
  const at = (offset: number): string =>
    `${file}, line ${lineCounter.linePos(Math.min(offset, text.trimEnd().length)).line}`;
  const where = (path: Path): string => at(offsetOf(document, path));
  const [syntax] = [...document.errors, ...document.warnings];
  if (syntax) {
    const message = syntax.code === "MULTIPLE_DOCS" ? "a second document begins here; use one" : syntax.message;
    throw invalid(`${at(syntax.pos[0])}: ${message}`);
  }
  visit(document, {
    Alias(_key, alias, parents) {
      const target = alias.resolve(document);
      if (target && !parents.includes(target)) return;
      const problem = target ? "is inside its own anchor" : "has no anchor before it; put text in quotes";
      throw invalid(`${at(alias.range?.[0] ?? 0)}: *${alias.source} ${problem}`);
    },
  });
  let value: unknown;
  try {
    value = document.toJS({ maxAliasCount: 100 * MAX_MODELS });
  } catch (error) {
    throw invalid(`${where([])}: ${messageOf(error)}`);
  }
  const result = configSchema.safeParse(value, { reportInput: true });
  if (result.success) return { ...result.data, where };
  // A misspelt key is also a missing one, and the spelling is what to report.
  const { issues } = result.error;
  const { path, message } = explain(issues.find(({ code }) => code === "unrecognized_keys") ?? issues[0]);
  throw invalid(`${where(path)}: ${message}`);
}

export async function readConfig(file: string): Promise<Listing[]> {
  const text = await readUserFile(file).catch((error) => {
    throw invalid(`cannot use --config ${file}: ${messageOf(error)}`);
  });
  const config = parseConfig(text, file);
  const folder = dirname(resolve(file));
  const listings: Listing[] = [];
  for (const [index, { template, model, ...rest }] of config.models.entries()) {
    const where = (key: string, item = 0): string => config.where(["models", index, key, item]);
    listings.push({
      settings: {
        model: resolveReference(expandHome(model), folder),
        ...rest,
        ...(rest.draft && { draft: resolveReference(expandHome(rest.draft), folder) }),
      },
      template:
        template &&
        (await readTemplate(resolve(folder, expandHome(template))).catch((error) => {
          throw invalid(`${where("template")}: cannot use template ${template}: ${messageOf(error)}`);
        })),
      where,
    });
  }
  return listings;
}
