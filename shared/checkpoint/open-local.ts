// Opens a model on this machine's disk: a folder, a GGUF file, or one that Ollama has pulled.
import { realpath } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { cacheRoot, readCacheJson, writeCacheJson } from "../cache-file.js";
import { invalid } from "../errors.js";
import { FolderStore } from "./folder.js";
import { readGgufContents } from "./gguf/contents.js";
import { filesInFolder, filesOf, type GgufFiles, withoutPart } from "./gguf/files.js";
import { findInOllama, OLLAMA_PREFIX } from "./ollama.js";
import { fingerprintOf, type Opened, type SourceSettings } from "./opened.js";
import { folderRecordSchema, PinnedFolder } from "./pinned-folder.js";
import { type Contents, readContents } from "./snapshot.js";

/** Holds a record of each model on this machine that has been opened. */
export function folderRecordsFolder(cacheDir: string): string {
  return join(cacheRoot(cacheDir), "folders");
}

interface Local {
  readonly name: string;
  readonly folder: string;
  /** What its record is named after. */
  readonly path: string;
  readonly aliases?: ReadonlyMap<string, string>;
  read(store: PinnedFolder): Promise<Contents>;
}

async function pin({ name, folder, path, aliases, read }: Local, cacheDir: string): Promise<Opened> {
  const recordPath = join(folderRecordsFolder(cacheDir), fingerprintOf(path));
  const earlier = await readCacheJson(recordPath, folderRecordSchema);
  const store = new PinnedFolder(folder, earlier?.stamps, aliases);
  const { texts, ...rest } = await read(store);
  const fingerprint = fingerprintOf(store.identity);
  const record = { fingerprint, stamps: Object.fromEntries(store.stamps) };
  // The record only saves work, so a cache that cannot be written to is no reason to refuse the model.
  if (!isDeepStrictEqual(record, earlier)) await writeCacheJson(recordPath, record).catch(() => {});
  return { store, snapshot: { manifest: { name, fingerprint, ...rest }, texts } };
}

/** A manifest has only plain names, and a user's file may have any. */
function plainName(path: string): string {
  return basename(path).replace(/^\W|[^\w.+-]/g, "_");
}

function openGguf(name: string, folder: string, files: GgufFiles, settings: SourceSettings): Promise<Opened> {
  const { parts, projectors } = files;
  const aliases = new Map([...projectors.toReversed(), ...parts].map((path) => [plainName(path), path]));
  const aliased = { ...files, parts: parts.map(plainName), projectors: [...new Set(projectors.map(plainName))] };
  const path = join(folder, parts[0]);
  return pin(
    { name, folder, path, aliases, read: (store) => readGgufContents(store, aliased, settings) },
    settings.cacheDir,
  );
}

async function readSafetensors(store: PinnedFolder, settings: SourceSettings): Promise<Contents> {
  const contents = await readContents(store, settings.ggufTexts);
  if (!contents) throw invalid("the folder has no config.json, and no GGUF file");
  return contents;
}

export async function openFolder(path: string, settings: SourceSettings): Promise<Opened> {
  const folder = await realpath(path);
  const name = basename(resolve(path));
  const store = new FolderStore(folder);
  const names = await store.list();
  const hasSafetensors = names.includes("config.json") && names.some((file) => file.includes(".safetensors"));
  const files = hasSafetensors ? undefined : (filesInFolder(names) ?? filesInFolder(await store.listNested()));
  if (files) return openGguf(name, folder, files, settings);
  return pin({ name, folder, path: folder, read: (pinned) => readSafetensors(pinned, settings) }, settings.cacheDir);
}

/** The file itself may be a link, as in the Hugging Face cache, and its other parts are beside the link. */
export async function openFile(path: string, settings: SourceSettings): Promise<Opened> {
  if (/\.(safetensors|json)$/.test(path))
    throw invalid("it is a file; give the folder that holds config.json and the safetensors");
  const folder = await realpath(dirname(resolve(path)));
  const name = basename(path);
  return openGguf(withoutPart(name), folder, filesOf(name, await new FolderStore(folder).list()), settings);
}

export async function openInOllama(reference: string, settings: SourceSettings): Promise<Opened> {
  const { blobs, files, hasTemplate } = await findInOllama(
    reference.slice(OLLAMA_PREFIX.length),
    settings.hub.ollamaStores,
    settings.log,
  );
  const opened = await openGguf(reference, await realpath(blobs), files, settings);
  if (hasTemplate && !opened.snapshot.texts["tokenizer_config.json"].includes('"chat_template"')) {
    settings.log?.(
      `${reference} has a chat template only in Ollama's own language; to chat, give --chat-template a Jinja one`,
    );
  }
  return opened;
}
