import { fstatSync } from "node:fs";
import { Command, Option } from "@commander-js/extra-typings";
import { formatDevice } from "../../shared/devices.js";
import { invalid } from "../../shared/errors.js";
import { decodeText, formatBytes, MIB } from "../../shared/format.js";
import { Conversation } from "../conversation.js";
import { decimal, integer } from "../flags.js";
import { cacheFlags, contextFlags, deviceFlags, quantFlags, urlFlags, withGroups } from "../options.js";
import { Terminal } from "../terminal.js";

const MAX_INPUT_BYTES = 4 * MIB;
/** Small models ramble at the API's default of 1. */
const TEMPERATURE = 0.6;

async function readInput(): Promise<string> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of process.stdin) {
    bytes += chunk.length;
    if (bytes > MAX_INPUT_BYTES) throw invalid(`the input is over the limit of ${formatBytes(MAX_INPUT_BYTES)}`);
    chunks.push(chunk);
  }
  return decodeText(Buffer.concat(chunks)).replace(/\r\n?/g, "\n").trimEnd();
}

/** Undefined for a conversation at a terminal. */
async function onlyMessage(prompt: string | undefined): Promise<string | undefined> {
  if (process.stdin.isTTY) return prompt;
  // A parent program may leave a socket open with nothing to send, so --prompt waits only for a pipe or a file.
  const input = fstatSync(process.stdin.fd);
  const piped = prompt === undefined || input.isFIFO() || input.isFile() ? await readInput() : "";
  return [piped, prompt].filter(Boolean).join("\n\n");
}

export function chatCommand(): Command<[string | undefined]> {
  return withGroups(new Command("chat"), [urlFlags, cacheFlags, quantFlags, contextFlags, deviceFlags])
    .summary("chat at the terminal")
    .description("chat with a running ring, or with a model loaded here; input that is piped in is one message")
    .argument("[model]", "load this model, with no server (default: use the gateway at --url)")
    .optionsGroup("Chat:")
    .option("-p, --prompt <text>", "print the reply to this, after any piped input, and exit")
    .option("--system <text>", "the system message")
    .addOption(new Option("--temperature <n>", "0 is greedy").argParser(decimal(0, 2)).default(TEMPERATURE))
    .addOption(new Option("--max-tokens <n>", "the longest reply").argParser(integer(1, 2 ** 24)))
    .action(
      async (model, { url, apiKey, cacheDir, quant, context, device, prompt, system, temperature, maxTokens }) => {
        const only = await onlyMessage(prompt);
        if (only?.trim() === "")
          throw invalid("there is nothing to send; give --prompt, pipe a message in, or run this at a terminal");
        const { connect, load } = await import("../../client/index.js");
        const notes = new Terminal(process.stderr);
        const onProgress = (done: number, total: number): void => notes.progress(done, total);
        const client = await (model === undefined
          ? connect(url, { apiKey })
          : load(model, {
              cacheDir,
              quant,
              context,
              onProgress,
              device: device === "auto" ? device : formatDevice(device),
            })
        ).finally(() => notes.clearProgress());
        const conversation = new Conversation(client, { temperature, maxTokens }, system);
        const unread = new AbortController();
        process.stdout.on("error", () => unread.abort());
        await (only === undefined ? conversation.run() : conversation.answer(only, unread.signal)).finally(() =>
          client.terminate(),
        );
      },
    );
}
