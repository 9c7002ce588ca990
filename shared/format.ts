export const MIB = 2 ** 20;
export const GIB = 2 ** 30;

export function formatBytes(bytes: number): string {
  if (bytes >= GIB) return `${(bytes / GIB).toFixed(1)} GiB`;
  if (bytes >= MIB) return `${Math.ceil(bytes / MIB)} MiB`;
  return `${Math.ceil(bytes / 1024)} KiB`;
}

export function formatDuration(ms: number): string {
  const seconds = Math.round(ms / 1000);
  if (seconds < 100) return `${seconds} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 100 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** Replaces control characters, so that text from a file, a peer or a user stays one plain line. */
export function oneLine(text: string): string {
  return text.replace(/[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]+/gu, " ").trim();
}

/** A value for an error message: JSON, cut to a readable length. */
export function quote(value: unknown): string {
  const text = JSON.stringify(value) ?? String(value);
  return text.length > 80 ? `${text.slice(0, 77).toWellFormed()}...` : text;
}

/** UTF-8, or the UTF-16 that PowerShell writes; a byte-order mark is dropped. `fatal` throws on other bytes. */
export function decodeText(bytes: Uint8Array, options?: { fatal: boolean }): string {
  const mark = (bytes[0] << 8) | bytes[1];
  return new TextDecoder(mark === 0xfffe ? "utf-16le" : mark === 0xfeff ? "utf-16be" : "utf-8", options).decode(bytes);
}

export function twoFigures(value: number): string {
  return value.toLocaleString("en", { maximumSignificantDigits: 2 });
}

/** The text as it stands between a JSON string's quotes. */
export function escaped(text: string): string {
  return JSON.stringify(text).slice(1, -1);
}
