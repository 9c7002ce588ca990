import { readFileSync } from "node:fs";

/** A file under /proc or /sys, which only some systems have. */
export function readOr(path: string, fallback: string): string {
  try {
    return readFileSync(path, "utf8").trim();
  } catch {
    return fallback;
  }
}
