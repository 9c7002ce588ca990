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

interface ErrorBody {
  readonly error?: { readonly message?: string; readonly code?: string };
}

interface CallOptions {
  readonly signal?: AbortSignal;
  /** Makes the call a POST. */
  readonly body?: object;
}

export async function call(path: string, { signal, body }: CallOptions): Promise<Response> {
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

/** The gateway writes each event's data on one line. */
async function* dataOf(response: Response): AsyncGenerator<string> {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader?.read(); read && !read.done; read = await reader?.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) if (line.startsWith("data:")) yield line.slice("data:".length).trim();
  }
}

/** The events of a streamed answer. Throws at one that is an error, and if the stream is cut short. */
export async function* eventsOf<Event>(response: Response): AsyncGenerator<Event> {
  for await (const data of dataOf(response)) {
    if (data === "[DONE]") return;
    const event: Awaited<Event> & ErrorBody = JSON.parse(data);
    if (event.error) throw new ApiError(event.error.message ?? "The request failed.", undefined, event.error.code);
    yield event;
  }
  throw new Error("the stream ended early");
}
