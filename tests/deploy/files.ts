// The deployment files, as their own tools would read them.
import { execFileSync, spawnSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { parseAllDocuments } from "yaml";
import { ROOT } from "../support/fixtures.js";

export const LAN = "deploy/compose.lan.yml";
const compose = [["docker", "compose"], ["docker-compose"]].find(
  ([program, ...args]) => spawnSync(program, [...args, "version"]).status === 0,
);

export function needCompose(skip) {
  if (compose) return;
  if (process.env.CI) throw new Error("Docker Compose is not installed");
  skip("needs Docker Compose, though no Docker engine");
}

/** The services after Compose has validated, merged and interpolated the files, with only these variables set. */
export function composeServices(variables = {}, overrides = []) {
  const [program, ...args] = compose;
  const files = ["docker-compose.yml", ...overrides].flatMap((file) => ["-f", file]);
  const env = { PATH: process.env.PATH, HOME: process.env.HOME, ...variables };
  const config = [...args, "--env-file", "/dev/null", ...files, "config", "--format", "json"];
  return JSON.parse(execFileSync(program, config, { cwd: ROOT, env, encoding: "utf8" })).services;
}

const folder = join(ROOT, "deploy/kubernetes");
export const manifests = readdirSync(folder).flatMap((file) =>
  parseAllDocuments(readFileSync(join(folder, file), "utf8")).map((document) => document.toJS()),
);
export const manifestOf = (kind) => manifests.find((manifest) => manifest.kind === kind);
