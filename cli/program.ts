// The `ringlet` command's subcommands and help.
import { Command, type CommandUnknownOpts } from "@commander-js/extra-typings";
import { oneLine } from "../shared/format.js";
import { VERSION } from "../shared/version.js";
import { cacheCommand } from "./commands/cache.js";
import { chatCommand } from "./commands/chat.js";
import { doctorCommand } from "./commands/doctor.js";
import { evalCommand } from "./commands/eval.js";
import { healthCommand } from "./commands/health.js";
import { installCudaCommand } from "./commands/install-cuda.js";
import { loadCommand, unloadCommand } from "./commands/load.js";
import { lsCommand } from "./commands/ls.js";
import { nodeCommand } from "./commands/node.js";
import { planCommand } from "./commands/plan.js";
import { pullCommand } from "./commands/pull.js";
import { secretCommand } from "./commands/secret.js";
import { gatewayCommand, serveCommand } from "./commands/serve.js";
import { serviceCommand } from "./commands/service.js";
import { statusCommand } from "./commands/status.js";
import { stopCommand } from "./commands/stop.js";
import { trainCommand } from "./commands/train.js";
import { movePorts } from "./flags.js";

const EXAMPLES: Readonly<Record<string, readonly string[]>> = {
  ringlet: ["serve", "chat", "plan Qwen/Qwen3-8B --memory 8G,16G", "help serve"],
  serve: ["serve --nodes 2", "serve Qwen/Qwen3-8B --quant int4 --context 4096", "serve --config ringlet.yaml"],
  gateway: ["gateway Qwen/Qwen3-8B --secret-file ring.key --min-nodes 2"],
  node: ["node --join 192.168.1.10:7070 --secret-file ring.key"],
  chat: ["chat", 'chat -p "Why is the sky blue?"', "chat --model coder", "chat Qwen/Qwen3-0.6B"],
  load: ["load Qwen/Qwen2.5-Coder-1.5B --name coder --pin", "load ./pirate-lora --name pirate"],
  train: ["train facts.jsonl --name facts --out ./facts-lora"],
  service: [
    "service install -- gateway Qwen/Qwen3-8B --secret-file ring.key",
    "service print -- node --join 192.168.1.10:7070 --secret-file ring.key",
    "service uninstall -- gateway",
  ],
  status: ["status --url http://192.168.1.10:8080 --json"],
  plan: ["plan Qwen/Qwen3-32B --memory 16G,16G,24G:cuda --quant int4"],
  pull: ["pull Qwen/Qwen3-8B --quant int4"],
  cache: ["cache ls", "cache rm Qwen/Qwen3-8B"],
  doctor: ["doctor", "doctor --join 192.168.1.10:7070 --secret-file ring.key"],
};

/** An unknown flag is echoed, and what follows its "=" may be a secret. */
function outputError(text: string): void {
  const message = text.replace(/^error: /, "").replace(/(unknown option '[^=']*)=.*'/, "$1'");
  process.stderr.write(`ringlet: ${oneLine(message)}\n`);
}

function prepare(command: CommandUnknownOpts): void {
  command.configureOutput({ outputError });
  const examples = EXAMPLES[command.name()]?.map((example) => `  ringlet ${example}`);
  if (examples) command.addHelpText("after", `\nExamples:\n${examples.join("\n")}`);
  // Commander takes a switch's variable as on whatever it holds, and an empty variable as a value.
  for (const option of command.options) {
    const off = option.required ? /^$/ : /^(|0|false|no|off)$/i;
    if (option.envVar && off.test(process.env[option.envVar] ?? "")) delete process.env[option.envVar];
  }
  for (const subcommand of command.commands) prepare(subcommand);
}

export function buildProgram(): Command {
  const program = new Command("ringlet")
    .description("Run a language model across the machines you have, behind an OpenAI-compatible API.")
    .version(VERSION);
  const groups = {
    "Run a ring:": [serveCommand(), gatewayCommand(), nodeCommand(), stopCommand()],
    "Use it:": [chatCommand(), statusCommand(), evalCommand(), trainCommand(), healthCommand()],
    "Models:": [lsCommand(), loadCommand(), unloadCommand(), planCommand(), pullCommand(), cacheCommand()],
    "Set up:": [doctorCommand(), serviceCommand(), secretCommand(), installCudaCommand()],
  };
  for (const [heading, commands] of Object.entries(groups)) {
    program.commandsGroup(heading);
    for (const command of commands) program.addCommand(command);
  }
  program.helpCommand("help [command]", "show a command's flags");
  program.hook("preAction", (_program, command) => movePorts(command));
  prepare(program);
  return program;
}
