#!/usr/bin/env node
import { Command } from "@commander-js/extra-typings";
import { logVerbosity, setLogVerbosity } from "@grpc/grpc-js";
import { messageOf } from "../shared/errors.js";
import { oneLine } from "../shared/format.js";
import { VERSION } from "../shared/version.js";
import { evalCommand } from "./commands/eval.js";
import { healthCommand } from "./commands/health.js";
import { installCudaCommand } from "./commands/install-cuda.js";
import { nodeCommand } from "./commands/node.js";
import { secretCommand } from "./commands/secret.js";
import { gatewayCommand, serveCommand } from "./commands/serve.js";

// grpc-js would print errors that are also thrown.
if (!process.env.GRPC_VERBOSITY) setLogVerbosity(logVerbosity.NONE);
// A closed pipe must not end a server.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});

const commands = [
  serveCommand(),
  gatewayCommand(),
  nodeCommand(),
  evalCommand(),
  secretCommand(),
  healthCommand(),
  installCudaCommand(),
];
const program = new Command("ringlet")
  .description("Run a language model across the machines you have, behind an OpenAI-compatible API.")
  .version(VERSION);

for (const command of commands) {
  program.addCommand(command);
  // Commander takes a switch's variable as on whatever it holds, and an empty variable as a value.
  for (const option of command.options) {
    const off = option.required ? /^$/ : /^(|0|false|no|off)$/i;
    if (option.envVar && off.test(process.env[option.envVar] ?? "")) delete process.env[option.envVar];
  }
}
for (const command of [program, ...commands]) {
  // An unknown flag is echoed, and what follows its "=" may be a secret.
  const outputError = (text: string): void =>
    void process.stderr.write(
      `ringlet: ${oneLine(text.replace(/^error: /, "").replace(/(unknown option '[^=']*)=.*'/, "$1'"))}\n`,
    );
  command.configureOutput({ outputError });
}

try {
  await program.parseAsync();
} catch (error) {
  process.stderr.write(`ringlet: ${oneLine(messageOf(error))}\n`);
  process.exitCode = 1;
}
// Whatever a failed start left open must not keep the process alive.
setTimeout(() => process.exit(), 200).unref();
