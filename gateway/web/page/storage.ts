// A browser that blocks site data throws on any use of storage. The page then remembers nothing across a reload.
type Area = "sessionStorage" | "localStorage";

export function recall(area: Area, name: string): string | undefined {
  try {
    return window[area].getItem(name) ?? undefined;
  } catch {
    return undefined;
  }
}

/** False if the browser refused, as it also does when it has no room. */
export function remember(area: Area, name: string, value: string | undefined): boolean {
  try {
    if (value === undefined) window[area].removeItem(name);
    else window[area].setItem(name, value);
    return true;
  } catch {
    return false;
  }
}
