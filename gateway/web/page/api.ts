// Calls the gateway. Paths are relative, so that the page also works under a proxy's prefix.
import { askForKey, currentKey } from "./api-key.js";

/** The gateway answered, and the answer was an error. */
export class ApiError extends Error {
  constructor(
    message: string,
    readonly status?: number,
    readonly code?: string,
  ) {
    super(message);
  }
}

export interface ErrorBody {
  readonly error?: { readonly message?: string; readonly code?: string };
}

export async function call(path: string, signal: AbortSignal, body?: object): Promise<Response> {
  const key = currentKey();
  const response = await fetch(path, {
    signal,
    cache: "no-store",
    headers: { ...(key && { authorization: `Bearer ${key}` }), ...(body && { "content-type": "application/json" }) },
    ...(body && { method: "POST", body: JSON.stringify(body) }),
  });
  if (response.ok) return response;
  if (response.status === 401 && key === currentKey()) askForKey();
  // A proxy's errors are not JSON.
  const { error }: ErrorBody = (await response.json().catch(() => undefined)) ?? {};
  throw new ApiError(error?.message ?? `The server answered ${response.status}.`, response.status, error?.code);
}
