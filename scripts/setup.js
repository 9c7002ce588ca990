// Installs and builds whatever is missing or stale, so that `npm start`, `npm test` and `npm pack` work in a fresh clone.
import { spawnSync } from "node:child_process";
import {
  chmodSync,
  copyFileSync,
  existsSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const PAGE = "gateway/web/page";

const root = fileURLToPath(new URL("..", import.meta.url));
const at = (path) => join(root, path);
const modifiedMs = (path) => statSync(at(path), { throwIfNoEntry: false })?.mtimeMs ?? 0;

function run(label, command) {
  console.error(label);
  const { status } = spawnSync(command, { cwd: root, shell: true, stdio: ["ignore", 2, 2] });
  if (status !== 0) process.exit(status ?? 1);
}

// Installing globally from git, npm links its temporary clone into place and then unpacks over it, unless told to copy.
const { _PACOTE_NO_PREPARE_: fromGit, npm_config_global: global, npm_config_install_links: copies } = process.env;
if (fromGit && global === "true" && copies !== "true") {
  console.error("ringlet: to install globally from a git URL, add --install-links");
  process.exit(1);
}

const stale = modifiedMs("package-lock.json") > modifiedMs("node_modules/.package-lock.json");
if (stale || !existsSync(at("node_modules/typescript"))) {
  // No dependency needs its install script, and onnxruntime-node's would download the CUDA libraries.
  // A global install from git runs this too, and hands its own settings down.
  run("Installing dependencies", "npm ci --include=dev --ignore-scripts --global=false --no-audit --no-fund");
}

const sources = JSON.parse(readFileSync(at("tsconfig.json"), "utf8"))
  .include.filter((folder) => existsSync(at(folder)))
  .flatMap((folder) => [folder, ...readdirSync(at(folder), { recursive: true }).map((file) => join(folder, file))]);

if ([...sources, "tsconfig.json"].some((path) => modifiedMs(path) > modifiedMs("dist/.built"))) {
  rmSync(at("dist"), { recursive: true, force: true });
  const tsc = "node node_modules/typescript/bin/tsc";
  run("Building", `${tsc} && ${tsc} -p ${PAGE}`);
  for (const file of readdirSync(at(PAGE)).filter((name) => /\.(html|css|svg)$/.test(name)))
    copyFileSync(at(join(PAGE, file)), at(join("dist", PAGE, file)));
  chmodSync(at("dist/cli/main.js"), 0o755);
  writeFileSync(at("dist/.built"), "");
}
