// Turns the arguments, the flags and the config file into the list of models that a gateway starts with.
import { nameOf, namesOf, resolveReference } from "../gateway/models/reference.js";
import { type Fallbacks, type Listing, MAX_MODELS, settingsSchema } from "../gateway/models/settings.js";
import { invalid, messageOf } from "../shared/errors.js";
import { quote } from "../shared/format.js";
import { readTemplate } from "./config-text.js";
import { type apiFlags, type catalogFlags, defaultModel, type MODEL_GROUPS, type ValuesOf } from "./options.js";

type Values = ValuesOf<[...typeof MODEL_GROUPS, typeof catalogFlags, typeof apiFlags]>;

export interface ModelList {
  readonly listed: readonly Listing[];
  readonly fallbacks: Fallbacks;
  /** The listed models, as the command line or the config file gives them. */
  readonly references: readonly string[];
}

const FLAG_LABELS = { context: "--context", kvTokens: "--kv-tokens" };

function fallbacksOf(values: Values): Fallbacks {
  return {
    quant: values.quant,
    context: values.context,
    kv_tokens: values.kvTokens,
    kv_type: values.kvType,
    replicas: values.replicas,
    pictures: values.pictures,
    defaults: {
      max_tokens: values.defaultMaxTokens,
      stop: values.defaultStop,
      completion_stop: values.defaultCompletionStop,
      model_sampling: values.modelSampling,
      truncate: values.defaultTruncate,
    },
  };
}

/** A model that the config file names keeps that name, and answers to this one too. */
function withServedName(listing: Listing, servedName: string | undefined): Listing {
  const { settings } = listing;
  if (servedName === undefined || namesOf(settings).includes(servedName)) return listing;
  const problem = settingsSchema.shape.name.safeParse(servedName).error?.issues[0].message;
  if (problem) throw invalid(`cannot use --served-name ${quote(servedName)}: ${problem}`);
  const named = settings.name ? { aliases: [...(settings.aliases ?? []), servedName] } : { name: servedName };
  return { ...listing, settings: { ...settings, ...named } };
}

function checkNames(listed: readonly Listing[]): void {
  const owners = new Map<string, Listing>();
  for (const listing of listed) {
    for (const [index, name] of namesOf(listing.settings).entries()) {
      const owner = owners.get(name);
      owners.set(name, listing);
      if (!owner) continue;
      const where = index === 0 ? listing.where?.("name") : listing.where?.("aliases", index - 1);
      if (!where) throw invalid(`two models are named ${quote(name)}; list one once, or name them with --config`);
      throw invalid(`${where}: the name ${quote(name)} is already used by ${owner.settings.model}`);
    }
  }
}

/** `--pin` takes a model's name, or the model as it was given. */
function isCalled({ settings }: Listing, pin: string): boolean {
  return namesOf(settings).includes(pin) || settings.model === resolveReference(pin, process.cwd());
}

/** Reads the files that flags name, but opens no model. */
export async function modelListOf(models: readonly string[], values: Values): Promise<ModelList> {
  const { config, chatTemplate, context, kvTokens, pin } = values;
  const needsDefault = models.length === 0 && (config === undefined || process.env.RINGLET_MODEL);
  const given = needsDefault ? [defaultModel()] : models;
  // Loaded here, so that other commands start without the YAML parser.
  const configured = config === undefined ? [] : await (await import("./config-file.js")).readConfig(config);
  const [first, ...rest]: Listing[] = [
    ...given.map((model) => ({ settings: { model: resolveReference(model, process.cwd()) }, labels: FLAG_LABELS })),
    ...configured,
  ];
  const adapters = values.adapter.map(
    ({ name, reference }): Listing => ({
      settings: { name, model: resolveReference(reference, process.cwd()) },
      isAdapter: true,
    }),
  );
  const draft = values.draft && resolveReference(values.draft, process.cwd());
  const drafted = draft ? { ...first, settings: { ...first.settings, draft } } : first;
  const named = [withServedName(drafted, values.servedName), ...rest, ...adapters];
  if (named.length > MAX_MODELS) throw invalid(`a gateway serves at most ${MAX_MODELS} models, not ${named.length}`);
  checkNames(named);
  const unknown = pin.find((name) => !named.some((listing) => isCalled(listing, name)));
  if (unknown) {
    const names = named.map(({ settings }) => quote(nameOf(settings))).join(", ");
    throw invalid(`--pin ${quote(unknown)} is none of the models, which are ${names}`);
  }
  if (context !== undefined && kvTokens !== undefined && kvTokens < context) {
    throw invalid(`--kv-tokens ${kvTokens} cannot hold one --context of ${context} tokens`);
  }
  const template =
    chatTemplate &&
    (await readTemplate(chatTemplate).catch((error) => {
      throw invalid(`cannot use --chat-template ${chatTemplate}: ${messageOf(error)}`);
    }));
  const listed = named.map((listing) => ({
    ...listing,
    template: listing.template ?? template,
    settings: {
      // Among several models --context is a ceiling, but for one alone a context that it cannot hold is a mistake.
      ...(rest.length === 0 && !listing.isAdapter && context !== undefined && { context }),
      ...listing.settings,
      ...(pin.some((name) => isCalled(listing, name)) && { pinned: true }),
    },
  }));
  const references = [...given, ...configured.map(({ settings }) => settings.model)];
  return { listed, fallbacks: fallbacksOf(values), references };
}
