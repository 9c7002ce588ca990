// The package as a user gets it: installed into an empty folder, with nothing of this checkout in reach.
import { execFile } from "node:child_process";
import { cpSync, existsSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import { expect, it } from "vitest";
import { ROOT, readJson, referenceOf, scratch, tiny } from "../support/fixtures.js";
import { run, serve } from "../support/processes.js";

// What `npm test` hands down would point npm back at the checkout.
const inherited = Object.entries(process.env).filter(
  ([name]) => !/^npm_(package|lifecycle|config_local_prefix)|^INIT_CWD$/.test(name),
);
const env = {
  ...Object.fromEntries(inherited),
  ONNXRUNTIME_NODE_INSTALL: "skip",
  npm_config_prefer_offline: "true",
  npm_config_audit: "false",
  npm_config_update_notifier: "false",
};
const sh = async (cwd, command, ...args) => (await promisify(execFile)(command, args, { cwd, env })).stdout;

async function tarball() {
  const folder = scratch();
  await sh(ROOT, "npm", "pack", "--pack-destination", folder);
  return join(folder, readdirSync(folder)[0]);
}

async function gitUrl() {
  const folder = scratch();
  const files = (await sh(ROOT, "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard")).split("\0");
  for (const file of files.filter((file) => file && existsSync(join(ROOT, file))))
    cpSync(join(ROOT, file), join(folder, file));
  await sh(folder, "git", "init");
  await sh(folder, "git", "add", ".");
  await sh(
    folder,
    "git",
    "-c",
    "user.name=test",
    "-c",
    "user.email=test@localhost",
    "-c",
    "commit.gpgsign=false",
    "commit",
    "-m",
    "test",
  );
  return `git+${pathToFileURL(folder)}`;
}

const PROGRAM = `
import * as ringlet from "ringlet";
import { connect, load, type Client, type FullClient, type Input, type Message, type Reply } from "ringlet";
// Types from the first release mean what they did, and a task's types follow from its name.
const contents = (input: Input): string[] => (typeof input === "string" ? [] : input.map((message: Message) => message.content));
async function typed(client: FullClient, image: Uint8Array): Promise<[number, number, number, string, string, string]> {
  await client.query([{ role: "user", content: [{ type: "image", image }] }]);
  // @ts-expect-error: this task takes a question and a context
  await client.run("question-answering", "Why?");
  // @ts-expect-error: another task's option
  await client.run("fill-mask", "[MASK]", { stride: 1 });
  return [
    (await client.embed("a"))[0],
    (await client.embed(["a"]))[0][0],
    (await client.run("rerank", { query: "a", documents: ["b"] }, { topN: 1 }))[0].index,
    (await client.run("text-classification", ["a", { text: "b", textPair: "c" }]))[0][0].label,
    (await client.run("fill-mask", "[MASK]"))[0][0].tokenText,
    (await client.run("zero-shot-image-classification", { image, labels: ["a"] }))[0].label,
  ];
}
export async function main(url: string, model: string, cacheDir: string): Promise<unknown[]> {
  const clients: Client[] = [await connect(url), await load(model, { quant: "none", device: "cpu", cacheDir })];
  const replies: Reply[] = await Promise.all(clients.map((client) => client.query("Once upon", { temperature: 0, maxTokens: 8 })));
  // @ts-expect-error: the types must be real ones, which know that there is no such option
  await clients[0].query("", { max_tokens: 1 }).catch(() => {});
  for (const client of clients) await client.terminate();
  return [Object.keys(ringlet), ...replies.map((reply) => reply.text)];
}`;

it.each([tarball, gitUrl].map((source) => [source.name, source]))(
  "serves, and works as a typed library, from a %s",
  async (_, source) => {
    const cwd = scratch();
    writeFileSync(join(cwd, "package.json"), "{}");
    await sh(cwd, "npm", "install", await source());
    const cli = join(cwd, "node_modules/.bin/ringlet");
    expect((await sh(cwd, cli, "--version")).trim()).toBe(readJson(join(ROOT, "package.json")).version);

    const api = await serve(tiny("llama"), ["--quant", "none"], { cli, cwd });
    const { prompt, greedy } = referenceOf("llama");
    const expected = await api.json("/detokenize", { tokens: greedy.slice(0, 4) });
    expect(await api.text({ prompt, temperature: 0, max_tokens: 4 })).toBe(expected.prompt);
    const page = await (await fetch(api.url)).text();
    const assets = [...page.matchAll(/(?:src|href)="([^"#]+)"/g)].map(([, path]) => new URL(path, `${api.url}/`));
    expect(assets.length).toBeGreaterThan(1);
    for (const asset of assets) expect((await fetch(asset)).status, asset.pathname).toBe(200);

    writeFileSync(join(cwd, "program.mts"), PROGRAM);
    const tsc = join(ROOT, "node_modules/typescript/bin/tsc");
    await sh(cwd, process.execPath, tsc, "--strict", "--module", "nodenext", "program.mts");
    const main =
      'import { main } from "./program.mjs"; console.log(JSON.stringify(await main(...process.argv.slice(1))))';
    // It must also exit by itself, which shows that terminate left nothing behind.
    const printed = await sh(
      cwd,
      process.execPath,
      "--input-type=module",
      "-e",
      main,
      api.url,
      tiny("llama"),
      scratch(),
    );
    const text = await api.text({ prompt: "Once upon", temperature: 0, max_tokens: 8 });
    expect(JSON.parse(printed)).toEqual([["RingletError", "connect", "load"], text, text]);

    expect((await run(["stop", "--url", api.url], { cli, cwd })).code).toBe(0);
    expect(await api.process.exited).toBe(0);
  },
  400_000,
);
