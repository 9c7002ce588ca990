// `ringlet service`: has systemd or launchd keep a gateway or a node running.
import { fileURLToPath } from "node:url";
import { Command, type CommandUnknownOpts, InvalidArgumentError, Option } from "@commander-js/extra-typings";
import { invalid, messageOf, RingletError } from "../../shared/errors.js";
import { text } from "../flags.js";
import { type drainFlags, type ValuesOf, withGroups } from "../options.js";
import { formatStep, Installation, isRoot, runSteps } from "../service/installation.js";
import { readInvocation } from "../service/invocation.js";
import { launchd } from "../service/launchd.js";
import { renderSecrets } from "../service/secrets-file.js";
import { SCOPES, type Step } from "../service/service.js";
import { systemd } from "../service/systemd.js";
import { notice, Terminal } from "../terminal.js";
import { checkNode, nodeCommand } from "./node.js";
import { checkGateway, gatewayCommand, serveCommand } from "./serve.js";

const ENTRY_POINT = fileURLToPath(new URL("../main.js", import.meta.url));
/** For what follows a drain: closing connections, and ending child processes. */
const STOP_MARGIN_SECONDS = 15;
const MANAGERS = { systemd, launchd };

/** A command that a service can run, and the checks that it would make at its start. */
interface Wrapped {
  readonly command: CommandUnknownOpts;
  /** Once `command` has parsed its arguments. */
  values(): ValuesOf<[typeof drainFlags]>;
  check(): Promise<unknown>;
}

function wrap(name: string): Wrapped {
  if (name === "node") {
    const command = nodeCommand();
    return { command, values: () => command.opts(), check: () => checkNode(command.args[0], command.opts()) };
  }
  if (name !== "gateway" && name !== "serve")
    throw invalid('a service runs gateway, node or serve; give it after "--", as in "-- gateway MODEL"');
  const command = name === "serve" ? serveCommand() : gatewayCommand();
  return {
    command,
    values: () => command.opts(),
    check: () => checkGateway(command.args, command.opts(), name === "serve"),
  };
}

function serviceName(value: string): string {
  if (/^\w[\w.-]{0,99}$/.test(value)) return value.replace(/\.(service|plist)$/, "");
  throw new InvalidArgumentError("Expected up to 100 letters, digits, dots, hyphens and underscores.");
}

// These have no variables, since RINGLET_NAME is a node's.
const serviceFlags = new Command()
  .addOption(new Option("--name <name>", "the service's name (default: ringlet-COMMAND)").argParser(serviceName))
  .addOption(
    new Option("--format <format>", "the service manager")
      .choices(["systemd", "launchd"] as const)
      .default(process.platform === "darwin" ? ("launchd" as const) : ("systemd" as const)),
  )
  .addOption(
    new Option("--scope <scope>", "whose manager runs it (default: system for root and on macOS)").choices(SCOPES),
  )
  .addOption(
    new Option("--dir <dir>", "keep the files here, and print the commands in place of running them").argParser(text),
  );

type Values = ValuesOf<[typeof serviceFlags]>;

function installationOf(name: string, { format, scope, dir }: Values): Installation {
  if (process.platform === "win32")
    throw new RingletError("unsupported", "services need systemd or launchd, and Windows has neither");
  const manager = MANAGERS[format];
  return new Installation(manager, { name, scope: scope ?? manager.defaultScope(isRoot()) }, dir);
}

interface RenderedService extends Pick<Wrapped, "check"> {
  readonly installation: Installation;
  readonly unit: string;
  readonly secrets: Readonly<Record<string, string>>;
}

function renderService(
  [name, ...typed]: readonly string[],
  values: Values,
  parent: CommandUnknownOpts,
): RenderedService {
  const { command, values: wrappedValues, check } = wrap(name);
  command.configureOutput(parent.configureOutput());
  const installation = installationOf(values.name ?? `ringlet-${name}`, values);
  const { args, environment, secrets } = readInvocation(command, typed, installation.stateDir);
  const envFileFlags = Object.keys(secrets).length > 0 ? [`--env-file=${installation.secretsFile}`] : [];
  const unit = installation.manager.render({
    ...installation.id,
    argv: [process.execPath, ...envFileFlags, ENTRY_POINT, ...args],
    environment,
    stopTimeoutSeconds: Math.ceil(wrappedValues().drainTimeout) + STOP_MARGIN_SECONDS,
  });
  return { installation, unit, secrets, check };
}

/** Not through `Terminal`, which would alter a path that has a control character. */
function printSteps(heading: string, steps: readonly Step[]): void {
  console.log([heading, ...steps.map((step) => `  ${formatStep(step)}`)].join("\n"));
}

async function install({ installation, unit, secrets, check }: RenderedService, { dir }: Values): Promise<void> {
  const terminal = new Terminal();
  const { manager, id, unitFile, secretsFile } = installation;
  await check();
  const steps = await installation.write(unit, renderSecrets(secrets));
  const names = Object.keys(secrets).join(", ");
  terminal.say(`Wrote ${unitFile}`, ...(names ? [`Wrote ${names} to ${secretsFile}, which only you can read`] : []));
  if (dir !== undefined) return printSteps("To start it, run:", steps);
  runSteps(steps);
  terminal.say(`Started ${id.name}.`, ...manager.describe(id));
}

async function print({ installation, unit, secrets, check }: RenderedService): Promise<void> {
  // The unit may be meant for a machine that has the files which this one lacks.
  await check().catch((error) => notice(`This would not start here: ${messageOf(error)}`));
  const names = Object.keys(secrets).join(", ");
  if (names) notice(`It reads ${names} from ${installation.secretsFile}, which "ringlet service install" writes`);
  process.stdout.write(unit);
}

async function uninstall([command]: readonly string[], values: Values): Promise<void> {
  if (values.name === undefined && command === undefined)
    throw invalid('say which service to remove, with --name or as in "-- gateway"');
  const installation = installationOf(values.name ?? `ringlet-${wrap(command).command.name()}`, values);
  const steps = await installation.stopSteps();
  if (values.dir === undefined) runSteps(steps);
  await installation.remove();
  new Terminal().say(`Removed ${installation.id.name}; its cache and its state are kept`);
  if (values.dir !== undefined) printSteps("To stop it, run:", steps);
}

function subcommand(name: string, description: string): Command<[], Values> {
  return withGroups(new Command(name), [serviceFlags])
    .description(description)
    .usage("[options] -- gateway|node|serve [its arguments]");
}

export function serviceCommand(): Command {
  const COMMAND_HELP = "gateway, node or serve, with its own arguments";
  return new Command("service")
    .description("keep a gateway or a node running, with systemd or launchd")
    .addCommand(
      subcommand("install", "write a service and start it, in place of any of the same name")
        .argument("<command...>", COMMAND_HELP)
        .action((words, values, command) => install(renderService(words, values, command), values)),
    )
    .addCommand(
      subcommand("uninstall", "stop a service, and remove its unit and its secrets")
        .argument("[command...]", "gateway, node or serve; not needed with --name")
        .action(uninstall),
    )
    .addCommand(
      subcommand("print", "print the unit that install would write")
        .argument("<command...>", COMMAND_HELP)
        .action((words, values, command) => print(renderService(words, values, command))),
    );
}
