import { fstatSync } from "node:fs";
import { basename, resolve } from "node:path";
import { Command, Option } from "@commander-js/extra-typings";
import type { FullClient } from "../../client/full-client.js";
import { cardFor, cardNamed, readModelCards } from "../../client/models.js";
import type { ModelInfo, Sampling } from "../../client/types.js";
import { formatDevice } from "../../shared/devices.js";
import { invalid } from "../../shared/errors.js";
import { formatBytes, MIB } from "../../shared/format.js";
import type { Capability } from "../../shared/model/capabilities.js";
import type { ModelCard } from "../../shared/model-view.js";
import { MAX_PICTURES } from "../../shared/pictures/limits.js";
import { Conversation } from "../conversation.js";
import { decimal, text, tokenCount } from "../flags.js";
import { purposeOf } from "../model-facts.js";
import { cacheFlags, contextFlags, deviceFlags, quantFlags, urlFlags, type ValuesOf, withGroups } from "../options.js";
import { readPictureFile } from "../picture-file.js";
import { notice, Terminal } from "../terminal.js";
import { decodeUserText } from "../user-text.js";

const MAX_INPUT_BYTES = 4 * MIB;
/** For a model that recommends none: small models ramble at the API's default of 1. */
const TEMPERATURE = 0.6;

async function readInput(): Promise<string> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of process.stdin) {
    bytes += chunk.length;
    if (bytes > MAX_INPUT_BYTES) throw invalid(`the input is over the limit of ${formatBytes(MAX_INPUT_BYTES)}`);
    chunks.push(chunk);
  }
  return decodeUserText(Buffer.concat(chunks), "the input").trimEnd();
}

/** Undefined for a conversation at a terminal. */
async function onlyMessage(prompt: string | undefined): Promise<string | undefined> {
  if (process.stdin.isTTY) return prompt;
  // A parent program may leave a socket open with nothing to send, so --prompt waits only for a pipe or a file.
  const input = fstatSync(process.stdin.fd);
  const piped = prompt === undefined || input.isFIFO() || input.isFile() ? await readInput() : "";
  return [piped, prompt].filter(Boolean).join("\n\n");
}

const LOAD_GROUPS = [cacheFlags, quantFlags, contextFlags, deviceFlags] as const;

const samplingFlags = new Command()
  .optionsGroup("Sampling (default: as the model recommends):")
  .addOption(
    new Option("--temperature <n>", `0 is greedy; ${TEMPERATURE} if none is recommended`).argParser(decimal(0, 2)),
  )
  .addOption(new Option("--top-p <n>", "1 turns it off").argParser(decimal(0, 1)))
  .addOption(new Option("--top-k <n>", "0 turns it off").argParser(tokenCount(0)))
  .addOption(new Option("--min-p <n>", "0 turns it off").argParser(decimal(0, 1)))
  .addOption(new Option("--repetition-penalty <n>", "1 turns it off").argParser(decimal(0.01, 100)));

function samplingOf(given: Sampling, recommended: Sampling): Sampling {
  return {
    temperature: given.temperature ?? recommended.temperature ?? TEMPERATURE,
    topP: given.topP ?? recommended.topP,
    topK: given.topK ?? recommended.topK,
    minP: given.minP ?? recommended.minP,
    repetitionPenalty: given.repetitionPenalty ?? recommended.repetitionPenalty,
  };
}

async function loadHere(
  model: string,
  { cacheDir, quant, context, device }: ValuesOf<typeof LOAD_GROUPS>,
): Promise<FullClient> {
  if (device !== "auto" && device.length > 1)
    throw invalid('a model that is loaded here runs on one device; name one, or use "ringlet serve" for several');
  const { load } = await import("../../client/load.js");
  const notes = new Terminal(process.stderr);
  return load(model, {
    cacheDir,
    quant,
    context,
    device: device === "auto" ? device : formatDevice(device[0]),
    onNotice: (message) => notes.warn(message),
    onProgress: (done, total) => notes.progress(done, total),
  }).finally(() => notes.clearProgress());
}

/** A gateway names a hub model without its revision, and a folder by its last part. */
function cardMatching(cards: readonly ModelCard[], model: string): ModelCard | undefined {
  const spellings = [model, model.split("@")[0], basename(resolve(model))].map((name) => name.toLowerCase());
  const matches = spellings.flatMap((spelling) =>
    cards.filter(({ id, root, aliases }) => [id, root, ...aliases].some((name) => name?.toLowerCase() === spelling)),
  );
  return cardNamed(cards, model) ?? matches.at(0);
}

/** The conversation stays with its model, even if the gateway's default changes. */
async function connectTo(
  { url, apiKey }: ValuesOf<[typeof urlFlags]>,
  model: string | undefined,
  needed: Capability,
): Promise<FullClient> {
  const [{ createClient }, { GatewayHttp }] = await Promise.all([
    import("../../client/client.js"),
    import("../../client/http.js"),
  ]);
  const http = new GatewayHttp(url, apiKey);
  const cards = await readModelCards(http);
  const card = model === undefined ? cardFor(cards, needed) : cardMatching(cards, model);
  if (card) return createClient(card, http, { defaultModel: card.id });
  const served = cards.map(({ id }) => id).join(", ");
  throw invalid(
    `the gateway at ${http.url} serves ${served}, not ${model}; "ringlet load ${model}" adds it, and "ringlet chat ${model}" with no --url loads it here`,
  );
}

/** Why the client's model cannot do what is `needed`, and what can. Undefined if it can, or if that is not yet known. */
function inability(own: string, models: readonly ModelInfo[], needed: Capability): string | undefined {
  const { capabilities } = models.find(({ name }) => name === own) ?? {};
  if (!capabilities || capabilities.includes(needed)) return undefined;
  const able = models.find((model) => model.capabilities?.includes(needed));
  const cure = able ? `use --model ${able.name}` : "use a model that can";
  const lack = needed === "vision" ? "cannot see pictures" : `is ${purposeOf(capabilities)}, and cannot chat`;
  return `${own} ${lack}; ${cure}`;
}

async function readPictures(paths: readonly string[]): Promise<Uint8Array[]> {
  if (paths.length > MAX_PICTURES)
    throw invalid(`--image is given ${paths.length} times, and a conversation can have ${MAX_PICTURES} pictures`);
  const pictures: Uint8Array[] = [];
  for (const path of paths) pictures.push(await readPictureFile(path));
  return pictures;
}

export function chatCommand(): Command<[string | undefined]> {
  return withGroups(new Command("chat"), [urlFlags, ...LOAD_GROUPS, samplingFlags])
    .summary("chat at the terminal")
    .description("chat with a running ring, or with a model loaded here; input that is piped in is one message")
    .argument("[model]", "load this model, with no server; with --url, the same as --model")
    .optionsGroup("Chat:")
    .addOption(
      new Option("-m, --model <name>", "one of the gateway's models (default: its first that can)").argParser(text),
    )
    .option("-p, --prompt <text>", "print the reply to this, after any piped input, and exit")
    .addOption(
      new Option("--image <file>", "a picture for the first message; may be repeated").argParser(
        (file, earlier: string[] = []) => [...earlier, text(file)],
      ),
    )
    .option("--system <text>", "the system message")
    .addOption(new Option("--max-tokens <n>", "the longest reply").argParser(tokenCount(1)))
    .action(async (model, values, command) => {
      if (model !== undefined && values.model !== undefined)
        throw invalid("give MODEL to load it here, or --model for one of the gateway's, not both");
      const pictures = await readPictures(values.image ?? []);
      const needed = pictures.length > 0 ? "vision" : "completion";
      const only = await onlyMessage(values.prompt);
      if (only?.trim() === "" && pictures.length === 0)
        throw invalid("there is nothing to send; give --prompt, pipe a message in, or run this at a terminal");
      const typed = (key: string): boolean => command.getOptionValueSource(key) === "cli";
      const local = model !== undefined && !typed("url");
      for (const unused of local ? [] : ["quant", "context", "device"].filter(typed)) {
        notice(`--${unused} is for a model loaded here; the gateway keeps its own`);
      }
      const client = await (local ? loadHere(model, values) : connectTo(values, model ?? values.model, needed));
      try {
        const models = await client.listModels();
        const problem = inability(client.model, models, needed);
        if (problem) throw invalid(problem);
        const conversation = new Conversation(client, {
          options: { ...samplingOf(values, client.recommendedSampling), maxTokens: values.maxTokens },
          system: values.system,
          pictures,
          pictureRefusal: inability(client.model, models, "vision"),
        });
        const unread = new AbortController();
        process.stdout.on("error", () => unread.abort());
        await (only === undefined ? conversation.run() : conversation.answer(only, unread.signal));
      } finally {
        await client.terminate();
      }
    });
}
