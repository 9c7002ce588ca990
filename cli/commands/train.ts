import { Command, InvalidArgumentError, Option } from "@commander-js/extra-typings";
import { MAX_BATCH_EXAMPLES } from "../../shared/training/examples.js";
import { DEFAULT_RANK, MAX_RANK } from "../../shared/training/parameters.js";
import { integer, text } from "../flags.js";
import { urlFlags, withGroups } from "../options.js";
import { stopSignal } from "../signals.js";
import { Terminal } from "../terminal.js";
import { DEFAULT_BATCH_SIZE } from "../train/schedule.js";

function learningRate(given: string): number {
  if (Number(given) > 0 && Number.isFinite(Number(given))) return Number(given);
  throw new InvalidArgumentError("Expected a number above 0, such as 2e-4.");
}

export function trainCommand(): Command<[string]> {
  // These flags have no variables, since RINGLET_NAME and RINGLET_MODEL are a node's and a gateway's.
  return withGroups(new Command("train"), [urlFlags])
    .summary("fine-tune a running gateway's model")
    .description("train a LoRA adapter across a running ring, save it for PEFT, and serve it")
    .argument("<file>", 'plain text, or JSON Lines with a "text" or "messages" in each line')
    .requiredOption("--name <name>", "what the adapter is served as", text)
    .requiredOption("--out <folder>", "where the adapter and its checkpoint are saved", text)
    .option("-m, --model <name>", "the base (default: the gateway's first that generates)", text)
    .addOption(
      new Option("--epochs <n>", "passes over the file (default: 3, or more for a small file)").argParser(
        integer(1, 10_000),
      ),
    )
    .addOption(
      new Option("--lr <rate>", "the peak learning rate (default: 0.6 over the model's width)").argParser(learningRate),
    )
    .addOption(
      new Option("--rank <n>", `the adapter's rank (default: ${DEFAULT_RANK})`).argParser(integer(1, MAX_RANK)),
    )
    .addOption(
      new Option("--batch-size <n>", `examples in a step (default: ${DEFAULT_BATCH_SIZE})`).argParser(
        integer(1, MAX_BATCH_EXAMPLES),
      ),
    )
    .option("--valid <file>", "examples to measure after each epoch, and never learn", text)
    .addOption(
      new Option("--save-every <steps>", "how often to save a checkpoint (default: about once a minute)").argParser(
        integer(1, 2 ** 31),
      ),
    )
    .option("--resume", "go on from the checkpoint in --out")
    .action(async (file, values) => {
      const [{ GatewayHttp }, { train }] = await Promise.all([
        import("../../client/http.js"),
        import("../train/train.js"),
      ]);
      const terminal = new Terminal();
      function onStop(): AbortSignal {
        const stopping = new AbortController();
        void stopSignal().then(() => {
          terminal.say("Saving after this step; Ctrl-C again ends at once");
          stopping.abort();
        });
        return stopping.signal;
      }
      await train(new GatewayHttp(values.url, values.apiKey), { ...values, file }, terminal, onStop);
    });
}
