import { invalid } from "../errors.js";

/** Yields exactly the bytes from `start` up to `end`, or throws. */
export type Read = (file: string, start: number, end: number) => AsyncIterable<Uint8Array>;

/** Where a node gets its tensors' bytes. */
export interface ByteSource {
  /** As `Read`. */
  read(file: string, start: number, end: number): AsyncIterable<Uint8Array>;
  close(): Promise<void>;
}

export interface Prefix {
  readonly data: Buffer;
  readonly fileBytes: number;
}

export interface PrefixSource {
  /** Up to `maxBytes` from the start of a file. Undefined when there is no such file. */
  prefix(file: string, maxBytes: number): Promise<Prefix | undefined>;
}

export interface FileSource extends PrefixSource {
  /** The names of the model's files. */
  list(): Promise<string[]>;
}

/** A model's files, in a folder or on a hub. */
export type ModelStore = ByteSource & FileSource;

export async function collect(chunks: AsyncIterable<Uint8Array>): Promise<Buffer> {
  const parts: Uint8Array[] = [];
  for await (const chunk of chunks) parts.push(chunk);
  return Buffer.concat(parts);
}

/** `kind` is what the file should have been. */
export function refuseLfsPointer(file: string, start: Buffer, kind: string): void {
  if (start.toString("latin1", 0, 23) !== "version https://git-lfs") return;
  throw invalid(`${file} is a Git LFS pointer, not a ${kind} file; run "git lfs pull" in its folder`);
}
