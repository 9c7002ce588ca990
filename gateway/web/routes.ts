// Serves the page at `/`. Its files hold nothing private, so they need no key; the page asks for one itself.
import { readdirSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { extname } from "node:path";
import type { FastifyInstance } from "fastify";

const FOLDER = new URL("page/", import.meta.url);
/** Each is a single ES module. */
const PACKAGES = ["marked", "character-entities"];

const ASSET_TYPES: Readonly<Record<string, string>> = {
  ".js": "text/javascript",
  ".css": "text/css",
  ".svg": "image/svg+xml",
};

const POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  // Attached pictures are data URLs. A reply's Markdown makes no image, so a model cannot use this.
  "img-src 'self' data:",
  "connect-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  // Makes the browser refuse innerHTML and its like.
  "require-trusted-types-for 'script'",
].join("; ");

const HEADERS = {
  "content-security-policy": POLICY,
  "x-content-type-options": "nosniff",
  "referrer-policy": "same-origin",
  "cache-control": "no-cache",
};

export function pageRoutes(app: FastifyInstance): void {
  function serve(path: string, type: string, file: URL | string): void {
    const body = readFileSync(file);
    app.get(path, { config: { open: true } }, (_request, reply) =>
      reply.headers(HEADERS).type(`${type}; charset=utf-8`).send(body),
    );
  }

  serve("/", "text/html", new URL("index.html", FOLDER));
  for (const name of PACKAGES)
    serve(`/page/${name}.js`, ASSET_TYPES[".js"], createRequire(import.meta.url).resolve(name));
  for (const name of readdirSync(FOLDER)) {
    const type = ASSET_TYPES[extname(name)];
    if (type) serve(`/page/${name}`, type, new URL(name, FOLDER));
  }
}
