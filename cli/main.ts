#!/usr/bin/env node
import { logVerbosity, setLogVerbosity } from "@grpc/grpc-js";
import { messageOf } from "../shared/errors.js";
import { oneLine } from "../shared/format.js";
import { buildProgram } from "./program.js";

// grpc-js would print errors that are also thrown.
if (!process.env.GRPC_VERBOSITY) setLogVerbosity(logVerbosity.NONE);
// A closed pipe must not end a server.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});

try {
  await buildProgram().parseAsync();
} catch (error) {
  process.stderr.write(`ringlet: ${oneLine(messageOf(error))}\n`);
  process.exitCode = 1;
}
// Whatever a failed start left open must not keep the process alive.
process.stdout.write("", () => setTimeout(() => process.exit(), 200).unref());
