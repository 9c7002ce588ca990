import { readFile, stat } from "node:fs/promises";
import type { z } from "zod";
import { invalid, messageOf, parseJsonAs, parsePythonJsonAs } from "../shared/errors.js";
import { formatBytes, MIB } from "../shared/format.js";
import { decodeUserText } from "./user-text.js";

const MAX_FILE_BYTES = 256 * MIB;
/** The tokenizer is not safe on larger texts. */
const MAX_DOCUMENT_BYTES = 4 * MIB;

export interface Document<Content> {
  readonly content: Content;
  /** For errors: the file, and the line if it has several documents. */
  readonly where: string;
}

function readJsonLines<Content>(content: string, file: string, schema: z.ZodType<Content>): Document<Content>[] {
  if (/^\s*\[/.test(content)) {
    throw invalid(
      `${file} is a JSON array, not JSON Lines; put each document on a line of its own, as jq -c '.[]' does`,
    );
  }
  if (/^\s*\{ *\n/.test(content)) {
    throw invalid(`${file} is indented JSON, not JSON Lines; put each document on a line of its own, as jq -c . does`);
  }
  return content.split("\n").flatMap((line, index) => {
    // Python writes NaN for a missing value. The parser that reads it takes much else that is not JSON, so other lines avoid it.
    const parse = /NaN|Infinity/.test(line) ? parsePythonJsonAs : parseJsonAs;
    const where = `line ${index + 1} of ${file}`;
    return line.trim() ? { content: parse(schema, line, where), where } : [];
  });
}

export function bytesIn(content: unknown): number {
  return Buffer.byteLength(typeof content === "string" ? content : JSON.stringify(content));
}

/**
 * A text file is one document, with its line ends read as LF. JSON Lines has one in each line, and so has a .json file
 * whose first line has one of `fields`. `schema` must take a string.
 */
export async function readDocuments<Content>(
  file: string,
  schema: z.ZodType<Content>,
  fields: readonly string[],
): Promise<Document<Content>[]> {
  const unreadable = (error: unknown): Promise<never> =>
    Promise.reject(invalid(`cannot read ${file}: ${messageOf(error)}`));
  const { size } = await stat(file).catch(unreadable);
  if (size > MAX_FILE_BYTES) throw invalid(`${file} is over the limit of ${formatBytes(MAX_FILE_BYTES)}`);
  const content = decodeUserText(await readFile(file).catch(unreadable), file);
  // Any other .json file is read as plain text.
  const looksLikeDocuments =
    /\.json$/i.test(file) && new RegExp(`^\\s*(\\[|\\{.*"(${fields.join("|")})")`).test(content);
  const documents =
    looksLikeDocuments || /\.(jsonl|ndjson)$/i.test(file)
      ? readJsonLines(content, file, schema)
      : [{ content: schema.parse(content), where: file }];
  if (documents.some((document) => bytesIn(document.content) > MAX_DOCUMENT_BYTES)) {
    throw invalid(`${file} has a document over ${formatBytes(MAX_DOCUMENT_BYTES)}; split it into JSON Lines`);
  }
  return documents;
}
