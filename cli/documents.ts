import { readFile, stat } from "node:fs/promises";
import { z } from "zod";
import { invalid, messageOf, parseJsonAs } from "../shared/errors.js";
import { decodeText, formatBytes, MIB } from "../shared/format.js";

const MAX_FILE_BYTES = 256 * MIB;
/** The tokenizer is not safe on larger texts. */
const MAX_DOCUMENT_BYTES = 4 * MIB;

const lineSchema = z.union(
  [z.string(), z.object({ text: z.string() }).transform(({ text }) => text)],
  'expected a "text" field',
);

/** A text file is one document, with its line ends read as LF. JSON Lines has one in each line. */
export async function readDocuments(file: string): Promise<string[]> {
  const { size } = await stat(file).catch((error) => {
    throw invalid(`cannot read ${file}: ${messageOf(error)}`);
  });
  if (size > MAX_FILE_BYTES) throw invalid(`${file} is over the limit of ${formatBytes(MAX_FILE_BYTES)}`);
  const content = decodeText(await readFile(file)).replace(/\r\n?/g, "\n");
  const damaged = content.search(/[\0\uFFFD]/);
  if (damaged >= 0) {
    throw invalid(
      `${file} is not UTF-8 text (see line ${content.slice(0, damaged).split("\n").length}); save it as UTF-8`,
    );
  }
  const documents = /\.(jsonl|ndjson)$/i.test(file)
    ? content
        .split("\n")
        .flatMap((line, index) => (line.trim() ? parseJsonAs(lineSchema, line, `line ${index + 1} of ${file}`) : []))
    : [content];
  if (documents.some((document) => Buffer.byteLength(document) > MAX_DOCUMENT_BYTES)) {
    throw invalid(`${file} has a document over ${formatBytes(MAX_DOCUMENT_BYTES)}; split it into JSON Lines`);
  }
  return documents;
}
