import { execFile } from "node:child_process";
import { promisify } from "node:util";

const QUERY_TIMEOUT_MS = 10_000;

/** What a program that only some systems have prints. Empty if it is absent, fails or hangs. */
export async function outputOf(program: string, args: readonly string[]): Promise<string> {
  // The output is parsed, so it must not be translated.
  const options = { timeout: QUERY_TIMEOUT_MS, env: { ...process.env, LC_ALL: "C" } };
  try {
    return (await promisify(execFile)(program, args, options)).stdout;
  } catch {
    return "";
  }
}
