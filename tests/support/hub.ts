// A loopback stand-in for the Hugging Face hub, which serves one folder as acme/tiny.
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { onTestFinished } from "vitest";

export const REPO = "acme/tiny";
export const COMMIT = "c0ffee".padEnd(40, "0");

export async function listen(handler, port = 0) {
  const server = createServer(handler).listen(port, "127.0.0.1");
  await once(server, "listening");
  const close = () => server.close().closeAllConnections();
  onTestFinished(close);
  return { url: `http://127.0.0.1:${server.address().port}`, close };
}

/** `intercept` may answer a request itself, and then returns true. */
export async function startHub(folder, { ranges = true, intercept = (..._) => false, port = 0 } = {}) {
  const requests = [];
  const server = await listen((request, response) => {
    if (request.url.startsWith(`/api/models/${REPO}/revision/`))
      return response.end(
        JSON.stringify({ siblings: readdirSync(folder, { recursive: true }).map((rfilename) => ({ rfilename })) }),
      );
    const [, revision, file] = /\/acme\/tiny\/resolve\/([^/]+)\/([^?]+)/.exec(request.url) ?? [];
    if (!["main", "v1", COMMIT].includes(revision) || !existsSync(join(folder, file)))
      return response.writeHead(404).end();
    const bytes = readFileSync(join(folder, file));
    const [, from, to] = /bytes=(\d+)-(\d+)/.exec(request.headers.range).map(Number);
    const [start, end] = ranges ? [from, Math.min(to + 1, bytes.length)] : [0, bytes.length];
    const entry = { revision, file, start, end, headers: request.headers };
    requests.push(entry);
    const head = () =>
      response.writeHead(ranges ? 206 : 200, {
        "x-repo-commit": COMMIT,
        "content-length": end - start,
        ...(ranges && { "content-range": `bytes ${start}-${end - 1}/${bytes.length}` }),
      });
    const body = bytes.subarray(start, end);
    if (!intercept(entry, { request, response, head, body })) head().end(body);
  }, port);
  return { ...server, requests, env: { HF_ENDPOINT: server.url } };
}
