// An adapter as a name in the catalog: a copy of its base's ServedModel, with its own name, defaults and template.
import { isHubId } from "../../shared/checkpoint/open-hub.js";
import { invalid, messageOf } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import { isSameModel } from "../adapters/base-name.js";
import { type FittedAdapter, fitAdapter } from "../adapters/fitted-adapter.js";
import { type PeftAdapter, parseAdapter } from "../adapters/peft-adapter.js";
import type { AdapterFiles } from "../adapters/source.js";
import { nameOf } from "./reference.js";
import { defaultsOf, type ServedModel, type ServingOptions, textsOf } from "./served-model.js";
import type { Listing } from "./settings.js";

/** The models that an adapter may go on, once those listed before it have been opened. */
export type Bases = () => Promise<readonly ServedModel[]>;

const OF_THE_BASE = ["draft", "quant", "context", "kv_tokens", "kv_type", "replicas", "pinned", "pictures"] as const;

interface Match {
  readonly base: ServedModel;
  readonly fitted: FittedAdapter;
}

function fitTo(base: ServedModel, adapter: PeftAdapter): Match {
  if (!base.capabilities.includes("completion")) throw invalid("only a model that generates text takes adapters");
  return { base, fitted: fitAdapter(adapter, base.checkpoint) };
}

/** By the name in its config or, where either model is only a path on someone's disk, by its shapes. */
function findBase(adapter: PeftAdapter, all: readonly ServedModel[], log?: (message: string) => void): Match {
  const stated = adapter.config.base_model_name_or_path ?? "";
  const named = all.filter(({ root }) => isSameModel(root, stated));
  const reasons: string[] = [];
  for (const base of named.length > 0 ? named : all) {
    try {
      const match = fitTo(base, adapter);
      if (named.length > 0) return match;
      if (base.checkpoint.manifest.hub && stated.includes("/") && isHubId(stated)) {
        throw invalid(
          `it is for another base, ${quote(stated)}; to use it all the same, name this one with --base, or 'base' in the config file`,
        );
      }
      if (stated)
        log?.(
          `${adapter.name} was trained on ${quote(stated)}, and is served on ${base.name}, whose shapes are the same`,
        );
      return match;
    } catch (error) {
      reasons.push(`on ${quote(base.name)}, ${messageOf(error)}`);
    }
  }
  throw invalid(reasons.join("; ") || "its base must be listed or loaded before it");
}

function namedBase(name: string, all: readonly ServedModel[]): ServedModel {
  const base = all.find((model) => model.name === name || model.aliases.includes(name));
  if (!base) throw invalid(`its base, ${quote(name)}, must be listed or loaded before it`, { param: "base" });
  return base;
}

export async function serveAdapter(
  files: AdapterFiles,
  listing: Listing,
  options: ServingOptions,
  bases: Bases,
): Promise<ServedModel> {
  const { settings, template } = listing;
  const stray = OF_THE_BASE.find((key) => settings[key] !== undefined);
  if (stray) throw invalid(`'${stray}' is a setting of its base, which it shares`, { param: stray });
  const adapter = await parseAdapter(files);
  const all = await bases();
  const { base, fitted } = settings.base
    ? fitTo(namedBase(settings.base, all), adapter)
    : findBase(adapter, all, options.source.log);
  // The name of its base may have been given to other weights since.
  const trainedOn = adapter.config.ringlet_trained_on;
  if (trainedOn && !isSameModel(base.root, trainedOn))
    throw invalid(`it was trained on ${quote(trainedOn)}, but ${quote(base.name)} is now ${quote(base.root)}`);
  const name = nameOf(settings);
  const hasOwnTemplate = template !== undefined && template !== base.text.chatTemplate;
  const own = hasOwnTemplate
    ? textsOf(base.checkpoint, base.text.tokenizer, template, () => base.text.contextTokens, options)
    : undefined;
  const remove = base.adapters.add(fitted);
  return {
    ...base,
    ...own,
    name,
    aliases: settings.aliases ?? [],
    root: files.name,
    adapter: { fingerprint: fitted.description.fingerprint, base: base.name },
    defaults: defaultsOf(settings, { defaults: base.givenDefaults }, base.recommended),
    introduction: { ...base.introduction, servedName: name },
    async close() {
      remove();
      own?.prompts.close();
      own?.grammars.close();
    },
  };
}
