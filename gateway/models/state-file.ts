// What was loaded and unloaded at run time, kept on disk so that a restart serves the same models.
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { codeOf, invalid, messageOf, parseAs, parseJsonAs, RingletError } from "../../shared/errors.js";
import { decodeText } from "../../shared/format.js";
import { writeAtomically } from "../../shared/write-atomically.js";
import { nameOf, namesOf } from "./reference.js";
import { type Listing, MAX_MODELS, settingsSchema } from "./settings.js";

const FILE_NAME = "models.json";
const VERSION = 1;

const stateSchema = z.object({
  version: z.literal(VERSION),
  /** The models of the command line and the config file, when this was written. */
  listed: z.array(z.object({ name: z.string(), model: z.string() })),
  /** The models that were loaded at run time. */
  loaded: z.array(settingsSchema.extend({ template: z.string().optional() })).max(MAX_MODELS),
  /** The name of every model that was being served. A listed model that is not here was unloaded. */
  order: z.array(z.string()),
});
type State = z.infer<typeof stateSchema>;

function summaryOf(listed: readonly Listing[]): State["listed"] {
  return listed.map(({ settings }) => ({ name: nameOf(settings), model: settings.model }));
}

function parseState(text: string, path: string): State {
  const cure = "correct it, or delete it to forget which models were loaded";
  try {
    const file = parseJsonAs(z.looseObject({ version: z.int() }), text, path);
    if (file.version <= VERSION) return parseAs(stateSchema, file, path);
  } catch (error) {
    throw invalid(`${messageOf(error)}; ${cure}`);
  }
  throw invalid(`${path} was written by a newer version of Ringlet; upgrade, or use another state folder`);
}

export class StateFile {
  private readonly path: string;

  /** `listed` are the models of the command line and the config file. */
  constructor(
    folder: string,
    private readonly listed: readonly Listing[],
  ) {
    this.path = join(folder, FILE_NAME);
  }

  /** The models to serve, in order, and those that the listed ones leave no name or room for. */
  async read(): Promise<{ models: Listing[]; displaced: Listing[] }> {
    const bytes = await readFile(this.path).catch((error) => {
      if (codeOf(error) === "ENOENT") return undefined;
      throw new RingletError("failed", `cannot read ${this.path}: ${messageOf(error)}`);
    });
    if (!bytes) return { models: [...this.listed], displaced: [] };
    const state = parseState(decodeText(bytes), this.path);
    const loaded = state.loaded.map(({ template, ...settings }) => ({ settings, template }));
    // Whoever changes the list means it, so the earlier unloads and order no longer apply.
    const unchanged = isDeepStrictEqual(state.listed, summaryOf(this.listed));
    const loadedNames = loaded.map(({ settings }) => nameOf(settings));
    const stillListed = state.order.filter((name) => !loadedNames.includes(name));
    const models = this.listed.filter(({ settings }) => !unchanged || stillListed.includes(nameOf(settings)));
    const displaced: Listing[] = [];
    for (const listing of loaded) {
      const taken = models.flatMap(({ settings }) => namesOf(settings));
      const fits = models.length < MAX_MODELS && !namesOf(listing.settings).some((name) => taken.includes(name));
      (fits ? models : displaced).push(listing);
    }
    const place = ({ settings }: Listing): number => state.order.indexOf(nameOf(settings)) + 1 || MAX_MODELS + 1;
    if (unchanged) models.sort((a, b) => place(a) - place(b));
    return { models, displaced };
  }

  async write(models: readonly Listing[]): Promise<void> {
    const state: State = {
      version: VERSION,
      listed: summaryOf(this.listed),
      loaded: models
        .filter((listing) => !this.listed.includes(listing))
        .map(({ settings, template }) => ({ ...settings, template })),
      order: models.map(({ settings }) => nameOf(settings)),
    };
    try {
      await writeAtomically(this.path, `${JSON.stringify(state, undefined, 2)}\n`);
    } catch (error) {
      const message = `cannot write ${this.path}: ${messageOf(error)}`;
      throw new RingletError("failed", message, { code: "state_not_saved", cause: error });
    }
  }
}
