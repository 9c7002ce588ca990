// Which of the GGUF files in a folder or a repository make up a model. It follows from their names alone.
import { posix } from "node:path";
import { invalid, RingletError } from "../../errors.js";
import { quote } from "../../format.js";
import { FILE_TYPES } from "./types.js";

const MAX_PARTS = 1024;
const MAX_LISTED = 40;
const DEFAULT_TAGS = ["Q4_K_M", "Q8_0"];

const PART = /-(\d{5})-of-(\d{5})(?=\.gguf$)/i;
const TAG = /(?<![a-z\d])(UD-)?([IT]?Q\d(_[a-z\d]+)*|B?FP?16|FP?32|[MN][XV]FP4(_MOE)?)(?![a-z\d])/gi;
const PROJECTOR = /mmproj/i;
const DRAFT_HEAD = /(mtp|eagle3|dflash|dspark)-/;

export interface GgufFiles {
  /** In order. The first has the metadata. */
  readonly parts: readonly string[];
  /** Files that may hold the model's tower, the likeliest first. */
  readonly projectors: readonly string[];
  /** The tags of this model's other files that are supported, to suggest when this file is not. */
  readonly workingTags: readonly string[];
  /** Settings that are kept outside the files, as a header's keys. */
  readonly keys?: Readonly<Record<string, unknown>>;
}

export function isGguf(name: string): boolean {
  return /\.gguf$/i.test(name);
}

function bareName(path: string): string {
  return posix
    .basename(path)
    .replace(PART, "")
    .replace(/\.gguf$/i, "");
}

/** A file with no type in its name goes by all of its name. */
function tagOf(path: string): string {
  return bareName(path).match(TAG)?.at(-1)?.toUpperCase() ?? bareName(path);
}

/** What a model's files share, whatever their types. */
function stemOf(path: string): string {
  return bareName(path)
    .replace(TAG, "")
    .toLowerCase()
    .replace(/mmproj|ggml|model|[^\p{L}\d]/gu, "");
}

/** The names of every part of the file that `name` is a part of. */
export function partsOf(name: string): string[] {
  const count = PART.exec(name)?.[2];
  if (!count) return [name];
  if (Number(count) < 1 || Number(count) > MAX_PARTS) throw invalid(`${name} is not one of 1 to ${MAX_PARTS} parts`);
  const numbered = (index: number): string => `-${String(index + 1).padStart(5, "0")}-of-${count}`;
  return Array.from({ length: Number(count) }, (_, index) => name.replace(PART, numbered(index)));
}

/** A model that was quantised with an importance matrix may have "imatrix" in its name too, but also has a tag. */
function isImportanceMatrix(name: string): boolean {
  return /imatrix/i.test(name) && !name.match(TAG);
}

/** What a model is called, whichever of its parts was named. */
export function withoutPart(name: string): string {
  return name.replace(PART, "");
}

/** Each model's first part. Hidden files are skipped, since macOS writes `._NAME` beside files on foreign disks. */
export function modelsAmong(names: readonly string[]): string[] {
  const isModel = (name: string): boolean =>
    isGguf(name) &&
    !name.startsWith(".") &&
    !PROJECTOR.test(name) &&
    !DRAFT_HEAD.test(name) &&
    !isImportanceMatrix(name);
  const models = names.filter((path) => isModel(posix.basename(path)));
  return [...new Set(models.map((path) => path.replace(PART, "-00001-of-$2")))].sort();
}

function listed(words: readonly string[]): string {
  const distinct = [...new Set(words)];
  return distinct.slice(0, MAX_LISTED).join(", ") + (distinct.length > MAX_LISTED ? " and more" : "");
}

function withTag(models: readonly string[], tag: string): string | undefined {
  const wanted = tag.toUpperCase();
  const words = (path: string): string => `-${path.toUpperCase().replace(/[./]/g, "-")}-`;
  return (
    models.find((path) => tagOf(path).toUpperCase() === wanted) ??
    models.find((path) => words(path).includes(words(wanted)))
  );
}

function workingTagsOf(models: readonly string[]): string[] {
  return [...new Set(models.map(tagOf))].filter((tag) => Object.values(FILE_TYPES).includes(tag));
}

function usual(models: readonly string[]): string {
  const tags = [...DEFAULT_TAGS, ...workingTagsOf(models)];
  return tags.map((tag) => withTag(models, tag)).find(Boolean) ?? models[0];
}

/** In a folder of several models, a projector must have this model's name or no name. F16 ones are preferred. */
function projectorsFor(model: string, names: readonly string[]): string[] {
  const alone = modelsAmong(names).every((other) => stemOf(other) === stemOf(model));
  const folders = [posix.dirname(model), "."];
  const rank = (path: string): number =>
    (stemOf(path) === "" ? 4 : 0) + 2 * folders.indexOf(posix.dirname(path)) + (/^FP?16$/.test(tagOf(path)) ? 0 : 1);
  return names
    .filter((path) => isGguf(path) && PROJECTOR.test(posix.basename(path)) && !posix.basename(path).startsWith("."))
    .filter((path) => folders.includes(posix.dirname(path)))
    .filter((path) => alone || stemOf(model).includes(stemOf(path)))
    .sort((a, b) => rank(a) - rank(b) || a.localeCompare(b));
}

/** `model` is any of its parts, and `names` are all the files beside it. */
export function filesOf(model: string, names: readonly string[]): GgufFiles {
  const siblings = modelsAmong(names).filter(
    (other) => stemOf(other) === stemOf(model) && tagOf(other) !== tagOf(model),
  );
  return { parts: partsOf(model), projectors: projectorsFor(model, names), workingTags: workingTagsOf(siblings) };
}

/** Whether `names` include every part of the model that has this tag. */
export function hasTag(names: readonly string[], tag = DEFAULT_TAGS[0]): boolean {
  const model = withTag(modelsAmong(names), tag);
  return model !== undefined && partsOf(model).every((part) => names.includes(part));
}

/** `names` must have a model. Ollama's users write `latest` for no tag. */
export function filesInRepository(names: readonly string[], tag: string | undefined): GgufFiles {
  const models = modelsAmong(names);
  const model = tag === undefined || tag === "latest" ? usual(models) : withTag(models, tag);
  if (!model)
    throw new RingletError("not_found", `it has no tag ${quote(tag)}; its tags are ${listed(models.map(tagOf))}`);
  return filesOf(model, names);
}

/** Undefined when the folder has no model. */
export function filesInFolder(names: readonly string[]): GgufFiles | undefined {
  const models = modelsAmong(names);
  if (models.length === 0) return undefined;
  if (new Set(models.map(stemOf)).size > 1) throw invalid(`it holds several models; name one of ${listed(models)}`);
  return filesOf(usual(models), names);
}
