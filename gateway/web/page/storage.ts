// A browser that blocks site data throws on any use of storage. The page then remembers nothing across a reload.
type Area = "sessionStorage" | "localStorage";

export function recall(area: Area, name: string): string | undefined {
  try {
    return window[area].getItem(name) ?? undefined;
  } catch {
    return undefined;
  }
}

export function remember(area: Area, name: string, value: string | undefined): void {
  try {
    if (value === undefined) window[area].removeItem(name);
    else window[area].setItem(name, value);
  } catch {}
}
