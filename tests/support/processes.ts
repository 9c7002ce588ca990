// Runs the built `ringlet` command as a user would.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:net";
import { join } from "node:path";
import OpenAI from "openai";
import { expect, vi } from "vitest";
import { ROOT, scratch } from "./fixtures.js";

export const CLI = join(ROOT, "dist/cli/main.js");
/** Many nodes share the cores here, and a node's second thread would spin while it waits for one. */
const DEFAULTS = { RINGLET_DEVICE: "cpu", RINGLET_THREADS: "1" };
const running = new Set<Ringlet>();

export class Ringlet {
  output = "";
  stderr = "";
  readonly child;
  readonly exited;
  ended = false;

  /** `wrapper` is a command that runs the rest, such as `ip netns exec NAME`. */
  constructor(args, { env = {}, wrapper = [], cli = CLI, cwd = undefined, detached = false } = {}) {
    const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("RINGLET_"));
    const [command, ...rest] = [...wrapper, process.execPath, cli, ...args.map(String)];
    this.child = spawn(command, rest, {
      cwd,
      detached,
      env: { ...Object.fromEntries(inherited), ...DEFAULTS, RINGLET_CACHE_DIR: scratch(), ...env },
    });
    this.child.stdout.on("data", (data) => (this.output += data));
    this.child.stderr.on("data", (data) => {
      this.output += data;
      this.stderr += data;
    });
    this.exited = once(this.child, "close").then(([code, signal]) => {
      this.ended = true;
      running.delete(this);
      return code ?? signal;
    });
    running.add(this);
  }

  async printed(pattern) {
    await vi.waitUntil(() => pattern.test(this.output) || this.ended, { timeout: 280_000, interval: 20 });
    expect(this.output).toMatch(pattern);
    return pattern.exec(this.output);
  }

  /** The ids of the processes that it started, or that one of those did. */
  children(of = this.child.pid) {
    return execFileSync("ps", ["-A", "-o", "pid=,ppid=,args="], { encoding: "utf8" })
      .split("\n")
      .map((line) => line.trim().split(/\s+/))
      .filter(([, parent]) => Number(parent) === of)
      .sort((a, b) => a.at(-1).localeCompare(b.at(-1)))
      .map(([pid]) => Number(pid));
  }

  stop(signal = "SIGKILL") {
    this.child.kill(signal);
    return this.exited;
  }
}

export const stopAll = () => Promise.all([...running].map((process) => process.stop()));

export function isAlive(pid) {
  try {
    return !execFileSync("ps", ["-o", "stat=", "-p", String(pid)], { encoding: "utf8" }).includes("Z");
  } catch {
    return false;
  }
}

export async function run(args, options?) {
  const process = new Ringlet(args, options);
  return { code: await process.exited, output: process.output, stderr: process.stderr };
}

/** Runs a command that must fail with one line, and returns the line. */
export async function failure(args, options?) {
  const { code, stderr } = await run(args, options);
  expect(stderr).toMatch(/^ringlet: [^\n]+\n$/);
  expect(code).toBe(1);
  return stderr;
}

export async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

export class Api {
  readonly openai;

  constructor(
    readonly url,
    readonly process?,
  ) {
    this.openai = new OpenAI({ baseURL: `${url}/v1`, apiKey: "unused", maxRetries: 0 });
  }

  post(path, body, init = {}) {
    const raw = typeof body === "string" || body instanceof Uint8Array;
    return fetch(this.url + path, { method: "POST", body: raw ? body : JSON.stringify(body), ...init });
  }

  async json(path, body) {
    const response = await this.post(path, body);
    return { status: response.status, ...(await response.json()) };
  }

  complete = (body) => this.json("/v1/completions", body);
  chat = (body) => this.json("/v1/chat/completions", body);
  text = async (body) => (await this.complete(body)).choices[0].text;
  topology = async () => (await fetch(`${this.url}/v1/topology`)).json();

  /** The chunks of a stream, checked against the framing that clients depend on. */
  async chunks(path, body) {
    const response = await this.post(path, { ...body, stream: true });
    expect(response.headers.get("content-type")).toBe("text/event-stream");
    const text = await response.text();
    expect(text).toMatch(/^(data: \{[^\r\n]*\}\n\n|: keep-alive\n\n)+data: \[DONE\]\n\n$/);
    return [...text.matchAll(/^data: (\{.*)$/gm)].map(([, json]) => JSON.parse(json));
  }

  /** Waits until the ring serves with this many nodes holding layers. */
  async ready(nodes) {
    const holders = async () => {
      const topology = await this.topology();
      return topology.state === "ready" ? topology.nodes.filter((node) => node.layers).length : topology;
    };
    await vi.waitFor(async () => expect(await holders()).toBe(nodes), { timeout: 90_000, interval: 50 });
  }
}

export async function serve(model, args = [], options?) {
  const process = new Ringlet(["serve", model, "--port", 0, ...args], options);
  const [, url] = await process.printed(/Ready at (http:\S+)\/v1/);
  return new Api(url, process);
}

export async function gateway(model, args = [], options?) {
  const process = new Ringlet(["gateway", model, "--port", 0, "--ring-port", 0, ...args], options);
  const [, url, port] = await process.printed(/API at (http:\S+)\/v1.*\n.*Nodes join at \S+:(\d+)/);
  return Object.assign(new Api(url, process), { ring: `127.0.0.1:${port}` });
}

export const node = (ring, name, args = [], options?) =>
  new Ringlet(["node", "--join", ring, "--name", name, ...args], options);

export const sabotage = (how, step = 10) => ({
  env: {
    SABOTAGE: how,
    SABOTAGE_STEP: String(step),
    SABOTAGE_DONE: join(scratch(), "sabotaged"),
    NODE_OPTIONS: `--import ${join(ROOT, "tests/support/sabotage.js")}`,
  },
});
