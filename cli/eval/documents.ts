import { readFile, stat } from "node:fs/promises";
import { z } from "zod";
import { invalid, messageOf, parseJsonAs, parsePythonJsonAs } from "../../shared/errors.js";
import { formatBytes, MIB } from "../../shared/format.js";
import { decodeUserText } from "../user-text.js";

const MAX_FILE_BYTES = 256 * MIB;
/** The tokenizer is not safe on larger texts. */
const MAX_DOCUMENT_BYTES = 4 * MIB;

const lineSchema = z.union(
  [z.string(), z.object({ text: z.string() }).transform(({ text }) => text)],
  'expected a "text" field',
);

function readJsonLines(content: string, file: string): string[] {
  if (/^\s*\[/.test(content)) {
    throw invalid(
      `${file} is a JSON array, not JSON Lines; put each document on a line of its own, as jq -c '.[]' does`,
    );
  }
  if (/^\s*\{ *\n/.test(content)) {
    throw invalid(`${file} is indented JSON, not JSON Lines; put each document on a line of its own, as jq -c . does`);
  }
  return content.split("\n").flatMap((line, index) => {
    // Python writes NaN for a missing value in any field. The parser that reads it is much slower.
    const parse = /NaN|Infinity/.test(line) ? parsePythonJsonAs : parseJsonAs;
    return line.trim() ? parse(lineSchema, line, `line ${index + 1} of ${file}`) : [];
  });
}

/** A text file is one document, with its line ends read as LF. JSON Lines has one in each line. */
export async function readDocuments(file: string): Promise<string[]> {
  const unreadable = (error: unknown): Promise<never> =>
    Promise.reject(invalid(`cannot read ${file}: ${messageOf(error)}`));
  const { size } = await stat(file).catch(unreadable);
  if (size > MAX_FILE_BYTES) throw invalid(`${file} is over the limit of ${formatBytes(MAX_FILE_BYTES)}`);
  const content = decodeUserText(await readFile(file).catch(unreadable), file);
  // Any other .json file is scored as the text that it is.
  const looksLikeDocuments = /\.json$/i.test(file) && /^\s*(\[|\{.*"text")/.test(content);
  const documents = looksLikeDocuments || /\.(jsonl|ndjson)$/i.test(file) ? readJsonLines(content, file) : [content];
  if (documents.some((document) => Buffer.byteLength(document) > MAX_DOCUMENT_BYTES)) {
    throw invalid(`${file} has a document over ${formatBytes(MAX_DOCUMENT_BYTES)}; split it into JSON Lines`);
  }
  return documents;
}
