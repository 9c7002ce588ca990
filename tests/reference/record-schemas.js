// Records the JSON Schemas that zod and the JavaScript MCP servers emit, in tests/fixtures/schemas/.
// Run it in a folder where zod 4, zod-to-json-schema and the SERVERS below are installed.
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";

const require = createRequire(join(process.cwd(), "index.js"));
const { z } = require("zod");
const { z: z3 } = require("zod/v3");
const { zodToJsonSchema } = require("zod-to-json-schema");
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

const SERVERS = [
  "@modelcontextprotocol/server-filesystem",
  "@modelcontextprotocol/server-github",
  "@modelcontextprotocol/server-memory",
  "@modelcontextprotocol/server-sequential-thinking",
  "@notionhq/notion-mcp-server",
  "@playwright/mcp",
];

/** What zod 3 and zod 4 can both say. */
function common(z) {
  const address = z.object({ street: z.string().min(1).max(300), zip: z.string().regex(/^\d{5}(-\d{4})?$/) });
  const category = z.object({ name: z.string(), children: z.lazy(() => z.array(category).max(2)) });
  return {
    user: z.object({ id: z.string().uuid(), email: z.string().email(), site: z.string().url().optional() }),
    shipment: z.object({ from: address, to: address.describe("Where it goes"), stops: z.array(address).max(3) }),
    times: z.object({ at: z.string().datetime(), day: z.string().date(), clock: z.string().time() }),
    span: z.object({ lasts: z.string().duration(), local: z.string().datetime({ offset: true, local: true }) }),
    amounts: z.object({ price: z.number().positive().multipleOf(0.01), count: z.number().int().min(1).default(1) }),
    affixes: z.object({ key: z.string().startsWith("sk-").endsWith(".v1").min(10), note: z.string().includes("@") }),
    codes: z.object({ ulid: z.string().ulid(), data: z.string().base64(), file: z.string().regex(/^[\w-.]{1,5}$/) }),
    pair: z.object({ entry: z.tuple([z.string(), z.number().int()]), row: z.tuple([z.boolean()]).rest(z.null()) }),
    action: z.object({
      action: z.discriminatedUnion("type", [
        z.object({ type: z.literal("click"), x: z.number(), y: z.number() }),
        z.object({ type: z.literal("type"), text: z.string().nullable() }),
      ]),
    }),
    records: z.object({ env: z.record(z.string(), z.string()), limits: z.record(z.enum(["cpu", "ram"]), z.number()) }),
    both: z
      .object({ a: z.string() })
      .passthrough()
      .and(z.object({ b: z.boolean() }).passthrough()),
    category,
  };
}

const newer = {
  network: z.object({ host: z.hostname(), v4: z.ipv4(), v6: z.ipv6(), block: z.cidrv4(), phone: z.e164() }),
  reaction: z.object({ emoji: z.emoji(), size: z.templateLiteral([z.int(), z.enum(["px", "em"])]) }),
  anything: z.object({ value: z.json() }),
};

function source(name, how, schemas) {
  const { version, license, author } = JSON.parse(readFileSync(join("node_modules", name, "package.json"), "utf8"));
  return {
    package: name,
    version,
    how,
    licence: [license, author?.name ?? author].filter(Boolean).join(", "),
    schemas,
  };
}

function converted(types, convert) {
  return Object.fromEntries(Object.entries(types).map(([name, type]) => [name, convert(type)]));
}

async function toolsOf(name) {
  const { bin } = JSON.parse(readFileSync(join("node_modules", name, "package.json"), "utf8"));
  const args = [join("node_modules", name, Object.values(bin)[0]), ...(name.endsWith("filesystem") ? ["."] : [])];
  const client = new Client({ name: "record-schemas", version: "1" });
  await client.connect(new StdioClientTransport({ command: process.execPath, args }));
  const { tools } = await client.listTools();
  await client.close();
  return Object.fromEntries(tools.map((tool) => [tool.name, tool.inputSchema]));
}

const sources = [
  source("zod", "toJSONSchema", converted({ ...common(z), ...newer }, z.toJSONSchema)),
  source("zod-to-json-schema", "zod 3", converted(common(z3), zodToJsonSchema)),
];
for (const name of SERVERS) sources.push(source(name, "tools/list", await toolsOf(name)));
writeFileSync(new URL("../fixtures/schemas/javascript.json", import.meta.url), `${JSON.stringify(sources)}\n`);
