import { Command, type CommandUnknownOpts, Option } from "@commander-js/extra-typings";
import { DEFAULTS } from "../../local/defaults.js";
import { invalid } from "../../shared/errors.js";
import { counted } from "../../shared/format.js";
import { LOOPBACK } from "../../shared/wire/address.js";
import type { Security } from "../../shared/wire/channel.js";
import { checkLink } from "../../shared/wire/link-check.js";
import { evaluate, readTexts } from "../eval/evaluate.js";
import { address, flag, text, tokenCount } from "../flags.js";
import { securityFlags, securityOf, urlFlags, withGroups } from "../options.js";
import { Terminal } from "../terminal.js";

const DEFAULT_RING = { host: LOOPBACK, port: DEFAULTS.ringPort };

/** Unless a flag or RINGLET_JOIN says which, a ring port that answers is used, and otherwise the API. */
async function usesRingPort(command: CommandUnknownOpts, security: Security): Promise<boolean> {
  const [join, url] = ["join", "url"].map((key) => command.getOptionValueSource(key));
  if (join === "cli" && url === "cli") throw invalid("give --url or --join, not both");
  if (url === "cli") return false;
  if (join !== undefined) return true;
  return checkLink(DEFAULT_RING, security).then(
    () => true,
    () => false,
  );
}

export function evalCommand(): Command<[string]> {
  return withGroups(new Command("eval"), [urlFlags, securityFlags])
    .description("measure a running ring's loss and perplexity on a text")
    .argument("<file>", 'plain text, or JSON Lines (.jsonl, .ndjson, .json) with a "text" in each line')
    .addOption(
      new Option("-m, --model <name>", "one of the gateway's models (default: its first that generates)").argParser(
        text,
      ),
    )
    .addOption(
      flag("--join <host:port>", "the gateway's ring port, in place of --url").argParser(address(DEFAULTS.ringPort)),
    )
    .addOption(
      flag("--window <tokens>", "tokens predicted from one context (default: as many as fit, up to 8191)").argParser(
        tokenCount(1),
      ),
    )
    .option("--json", "print the result as JSON")
    .action(async (file, values, command) => {
      const { apiScorer, ringScorer } = await import("../eval/scorers.js");
      const texts = await readTexts(file);
      const security = await securityOf(values);
      const scorer = (await usesRingPort(command, security))
        ? await ringScorer(values.join ?? DEFAULT_RING, security, values.model)
        : await apiScorer(values.url, values.apiKey, values.model);
      const result = await evaluate(texts, scorer, values.window).finally(() => scorer.close());
      const { model, documents, tokens, window, loss, perplexity } = result;
      if (values.json) return console.log(JSON.stringify(result));
      new Terminal().say(
        `${model}: ${tokens} tokens in ${counted(documents, "document")}, in windows of ${window}`,
        `loss ${loss.toFixed(4)}`,
        `perplexity ${perplexity.toFixed(4)}`,
      );
    });
}
