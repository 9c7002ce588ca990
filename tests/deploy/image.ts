// Stands in for a Docker engine: runs the Dockerfile's instructions in folders, and containers as plain processes.
// The base image is replaced by this machine's Node.js.
import { execSync } from "node:child_process";
import { chmodSync, cpSync, mkdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { basename, dirname, join, posix } from "node:path";
import { ROOT, scratch } from "../support/fixtures.js";
import { Ringlet } from "../support/processes.js";

const IMAGE_PATHS = /(?<![\w.-])\/(app|usr\/local\/bin|var\/(cache|lib)\/ringlet(-state)?)\b/g;
const linesOf = (file) =>
  readFileSync(join(ROOT, file), "utf8")
    .replaceAll("\\\n", "")
    .split("\n")
    .filter((line) => line && !line.startsWith("#"));

/** A scratch folder that the image's user can enter. */
export function openFolder() {
  const folder = scratch();
  for (const path of [folder, dirname(folder)]) chmodSync(path, 0o755);
  return folder;
}

function buildContext() {
  const [first, ...allowed] = linesOf(".dockerignore");
  if (first !== "*") throw new Error(".dockerignore is expected to list what it allows");
  const context = scratch();
  for (const name of allowed.map((line) => line.slice(1)))
    cpSync(join(ROOT, name), join(context, name), { recursive: true });
  return context;
}

export function buildImage() {
  const context = buildContext();
  const stages = {};
  let stage;
  const inStage = (path) => join(stage.root, posix.resolve(stage.workdir, path));
  const instructions = {
    FROM([parent, , name]) {
      stage = stages[name] = { workdir: "/", env: {}, ...stages[parent], name, root: openFolder() };
      if (stages[parent]) execSync(`cp -al ${stages[parent].root}/. ${stage.root}`);
      mkdirSync(inStage("/usr/local/bin"), { recursive: true });
    },
    WORKDIR([path]) {
      mkdirSync(inStage(path), { recursive: true });
      stage.workdir = path;
    },
    COPY(words) {
      const from = words[0].startsWith("--from=") ? stages[words.shift().slice("--from=".length)].root : context;
      const target = inStage(words.pop());
      for (const source of words.map((path) => join(from, path))) {
        if (statSync(source).isDirectory()) execSync(`cp -alf ${source}/. ${target}`);
        else cpSync(source, join(target, basename(source)));
      }
    },
    RUN(words) {
      const command = words.join(" ").replace(IMAGE_PATHS, `${stage.root}$&`);
      execSync(command, { cwd: inStage("."), env: { ...process.env, npm_config_prefer_offline: "true" } });
    },
    ENV: (pairs) => (stage.env = { ...stage.env, ...Object.fromEntries(pairs.map((pair) => pair.split("="))) }),
    USER: ([user]) => (stage.user = user),
    ENTRYPOINT: (words) => (stage.entrypoint = JSON.parse(words.join(" "))),
    CMD() {},
    EXPOSE() {},
  };
  for (const [keyword, ...words] of linesOf("Dockerfile").map((line) => line.split(/\s+/))) {
    // The CUDA stages download from NVIDIA and Microsoft, and the default image does not depend on them.
    if (keyword === "FROM" || !stage.name.startsWith("cuda")) instructions[keyword](words);
  }
  return stage;
}

/** A new volume takes its owner from the image. */
export function newVolume(image, target) {
  const volume = join(openFolder(), "volume");
  execSync(`cp -a ${join(image.root, target)} ${volume}`);
  return volume;
}

/**
 * Runs `command` as the image's user with only the environment given, under `on`, which must make a mount namespace.
 * `mounts` maps paths in the image to folders, and `names` maps host names to addresses.
 */
export function runInContainer(image, { on, env, mounts, names = {} }, command) {
  const locate = (text) => text.replace(IMAGE_PATHS, (path) => mounts[path] ?? join(image.root, path));
  const hosts = join(openFolder(), "hosts");
  const entries = Object.entries({ localhost: "127.0.0.1", ...names });
  writeFileSync(hosts, entries.map(([name, address]) => `${address} ${name}\n`).join(""));
  const PATH = `${locate("/usr/local/bin")}:${dirname(process.execPath)}:/usr/bin:/bin`;
  const variables = Object.entries({ ...image.env, ...env, HOME: "/nonexistent" })
    .filter(([, value]) => value !== null)
    .map(([name, value]) => `${name}=${locate(value)}`);
  const [uid, gid] = image.user.split(":");
  const user = ["setpriv", "--reuid", uid, "--regid", gid, "--clear-groups", "--no-new-privs"];
  // The shift drops the Node.js and the script that `Ringlet` would run, since the image finds its own.
  const wrapper = [...on.wrapper, "sh", "-c", `mount --bind ${hosts} /etc/hosts && shift 2 && exec "$@"`, "sh"];
  const args = [...user, "env", "-i", `PATH=${PATH}`, ...variables, ...command.map(locate)];
  return new Ringlet(args, { wrapper, cwd: locate(image.workdir) });
}
