import { Command } from "@commander-js/extra-typings";
import { DEFAULTS } from "../../shared/defaults.js";
import { counted } from "../../shared/format.js";
import { LOOPBACK } from "../../shared/wire/address.js";
import { readDocuments } from "../documents.js";
import { address, flag, integer } from "../flags.js";
import { securityFlags, securityOf, withGroups } from "../options.js";
import { Terminal } from "../terminal.js";

export function evalCommand(): Command<[string]> {
  return withGroups(new Command("eval"), [securityFlags])
    .description("measure a running ring's loss and perplexity on a text")
    .argument("<file>", 'plain text, or JSON Lines (.jsonl, .ndjson) with a "text" in each line')
    .addOption(
      flag("--join <host:port>", "the gateway's ring port")
        .argParser(address(DEFAULTS.ringPort))
        .default({ host: LOOPBACK, port: DEFAULTS.ringPort }, `${LOOPBACK}:${DEFAULTS.ringPort}`),
    )
    .addOption(
      flag("--window <tokens>", "tokens predicted from one context (default: the ring's context)").argParser(
        integer(1, 2 ** 24),
      ),
    )
    .option("--json", "print the result as JSON")
    .action(async (file, values) => {
      const { evaluate } = await import("../../client/evaluate.js");
      const result = await evaluate(await readDocuments(file), values.join, await securityOf(values), values.window);
      const { model, documents, tokens, window, loss, perplexity } = result;
      if (values.json) return console.log(JSON.stringify(result));
      new Terminal().say(
        `${model}: ${tokens} tokens in ${counted(documents, "document")}, in windows of ${window}`,
        `loss ${loss.toFixed(4)}`,
        `perplexity ${perplexity.toFixed(4)}`,
      );
    });
}
