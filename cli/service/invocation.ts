// Turns a command as it was typed in this shell into one that means the same anywhere, with its secrets set apart.
import { existsSync } from "node:fs";
import { isAbsolute, resolve } from "node:path";
import type { CommandUnknownOpts, Option } from "@commander-js/extra-typings";
import { resolveReference } from "../../gateway/models/reference.js";
import { invalid } from "../../shared/errors.js";
import { movePorts, namedAdapter } from "../flags.js";

const SECRET_VARIABLES = ["RINGLET_API_KEY", "RINGLET_SECRET", "HF_TOKEN"];
const PROXY_VARIABLES = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"].flatMap((name) => [name, name.toLowerCase()]);
const URL_VARIABLES = ["HF_ENDPOINT", ...PROXY_VARIABLES];
const PATH_VARIABLES = [
  "HF_HOME",
  "HF_HUB_CACHE",
  "HF_TOKEN_PATH",
  "HUGGINGFACE_HUB_CACHE",
  "OLLAMA_MODELS",
  "XDG_CACHE_HOME",
  "NODE_EXTRA_CA_CERTS",
];
/** Besides its flags' own, the variables that change what a gateway or a node does. */
const CARRIED_VARIABLES = [
  ...URL_VARIABLES,
  ...PATH_VARIABLES,
  "HF_TOKEN",
  "HF_HUB_OFFLINE",
  "NO_PROXY",
  "no_proxy",
  "CUDA_VISIBLE_DEVICES",
  "CUDA_DEVICE_ORDER",
  "LD_LIBRARY_PATH",
  "VK_DRIVER_FILES",
  "VK_ICD_FILENAMES",
];

export interface Invocation {
  /** What follows `ringlet`. */
  readonly args: readonly string[];
  readonly environment: Readonly<Record<string, string>>;
  readonly secrets: Readonly<Record<string, string>>;
}

interface GivenFlag {
  readonly option: Option;
  /** As typed. Undefined for a switch. */
  readonly value: string | undefined;
}

/** Parses `args` as `command` would, in place of running it. */
function parseOnly(command: CommandUnknownOpts, args: readonly string[]): GivenFlag[] {
  const given: GivenFlag[] = [];
  for (const option of command.options)
    command.on(`option:${option.name()}`, (value?: string) => void given.push({ option, value }));
  command.action(() => movePorts(command)).parse(args, { from: "user" });
  return given;
}

const hasCredentials = (text: string): boolean => /:\/\/[^/]*@/.test(text);

function isSecret(variable: string, value: string): boolean {
  // A proxy's URL need not have a scheme, and a mirror's may carry a key in its query.
  if (URL_VARIABLES.includes(variable)) return /[@?]/.test(value);
  return SECRET_VARIABLES.includes(variable) || hasCredentials(value);
}

function absolute(command: CommandUnknownOpts, { flags }: Option, value: string): string {
  if (/<(file|dir)>/.test(flags)) return resolve(value);
  if (flags.includes("<draft>")) return resolveReference(value, ".");
  if (flags.includes("<name=adapter>")) {
    const { name, reference } = namedAdapter(value);
    return `${name}=${resolveReference(reference, ".")}`;
  }
  // --pin also takes a model's name, which an unrelated folder here may share.
  const mayBeFolder = flags.includes("<model>") && (value.includes("/") || command.args.includes(value));
  return mayBeFolder ? resolveReference(value, ".") : value;
}

function wordsOf(command: CommandUnknownOpts, { option, value }: GivenFlag): string[] {
  const name = `--${option.name()}`;
  if (value === undefined) return [name];
  const text = absolute(command, option, value);
  // Apart, a value such as --version would be taken for a flag.
  return text.startsWith("-") ? [`${name}=${text}`] : [name, text];
}

/** The variables of this shell that `command`, once parsed, would use. */
function variablesOf(command: CommandUnknownOpts): Map<string, string> {
  const variables = new Map<string, string>();
  for (const name of CARRIED_VARIABLES) {
    const value = process.env[name];
    // An empty CUDA_VISIBLE_DEVICES hides every GPU. Any other empty variable counts as unset.
    if (value === undefined || (value === "" && name !== "CUDA_VISIBLE_DEVICES")) continue;
    variables.set(name, PATH_VARIABLES.includes(name) ? resolve(value) : value);
  }
  const model = process.env.RINGLET_MODEL;
  if (model && command.name() !== "node" && command.args.length === 0)
    variables.set("RINGLET_MODEL", resolveReference(model, "."));
  for (const option of command.options) {
    const value = option.envVar && process.env[option.envVar];
    if (option.envVar && value && command.getOptionValueSource(option.attributeName()) !== "cli")
      variables.set(option.envVar, absolute(command, option, value));
  }
  return variables;
}

/** `command` is left holding the parsed values. `stateDir` is for one that takes --state-dir and was given none. */
export function readInvocation(command: CommandUnknownOpts, typed: readonly string[], stateDir: string): Invocation {
  const given = parseOnly(command, typed);
  if (command.args.some(hasCredentials)) throw invalid("a model is a Hugging Face id, a folder or a file, not a URL");
  const models = command.args.map((model) => resolveReference(model, "."));
  const missing = models.find((model) => isAbsolute(model) && !existsSync(model));
  if (missing) throw invalid(`there is no folder or file ${missing}`);
  const variables = variablesOf(command);
  const flags: string[] = [];
  for (const flag of given) {
    const { option, value = "" } = flag;
    if (!option.envVar || !isSecret(option.envVar, value)) flags.push(...wordsOf(command, flag));
    else if (given.filter((other) => other.option === option).length === 1) variables.set(option.envVar, value);
    else throw invalid(`--${option.name()} holds a secret, so a service can take it only once`);
  }
  const keepsState = command.options.some(({ long }) => long === "--state-dir");
  if (keepsState && command.getOptionValue("stateDir") === undefined) flags.push("--state-dir", stateDir);

  const entries = [...variables];
  return {
    args: [command.name(), ...models, ...flags],
    environment: Object.fromEntries(entries.filter(([name, value]) => !isSecret(name, value))),
    secrets: Object.fromEntries(entries.filter(([name, value]) => isSecret(name, value))),
  };
}
