// One model that has been opened: its text, its queue and its place on the cluster.

import type { OpenModel } from "../../shared/checkpoint/open-model.js";
import type { SourceSettings } from "../../shared/checkpoint/opened.js";
import { invalid } from "../../shared/errors.js";
import type { Introduction } from "../../shared/generated/ring_service.js";
import { type Capability, capabilitiesOfModel } from "../../shared/model/capabilities.js";
import { chooseContext } from "../../shared/model/context.js";
import { type Quant, settledQuant } from "../../shared/model/layout.js";
import { withoutTower } from "../../shared/model/manifest.js";
import type { ModelSpec } from "../../shared/model/spec.js";
import { tailOf } from "../../shared/model/tail.js";
import type { Tokenizer } from "../../shared/text/tokenizer.js";
import { AdapterSet } from "../adapters/adapter-set.js";
import type { Clock } from "../clock.js";
import type { Cluster } from "../cluster/cluster.js";
import type { Deployment } from "../cluster/deployment.js";
import type { Isolation } from "../engine/isolation.js";
import { ownTurn } from "../event-loop.js";
import { PictureEncoder, type PictureServices } from "../pictures/picture-encoder.js";
import { type Objective, obstacleTo, requirementsOf } from "../ring/requirements.js";
import type { GrammarPool } from "../text/grammar/grammar-pool.js";
import { Grammars } from "../text/grammar/grammars.js";
import { Prompts } from "../text/prompts.js";
import { type RecommendedSampling, recommendedSampling } from "../text/recommended-sampling.js";
import type { RenderPool } from "../text/render-pool.js";
import { type TextModel, textModelOf } from "../text/text-model.js";
import { type OpenDraft, openDraft, type ServedDraft, serveDraft } from "./draft-model.js";
import { openCheckpoint } from "./open-checkpoint.js";
import { JobQueue } from "./queue.js";
import { nameOf } from "./reference.js";
import { type Fallbacks, type Listing, type SamplingDefaults, type Settings, withConfigLine } from "./settings.js";
import { TokenizerThread } from "./tokenizer-thread.js";

/** For requests that leave these fields out. */
export interface RequestDefaults {
  readonly maxTokens?: number;
  readonly stop: readonly string[];
  /** For /v1/completions alone, besides `stop`. */
  readonly completionStop: readonly string[];
  /** Includes what the model recommends, if `model_sampling` is on. */
  readonly sampling: SamplingDefaults;
  /** Whether to cut a long input to embed, rerank or classify. If absent, only reranking does. */
  readonly truncate?: boolean;
}

export interface ServedModel {
  readonly name: string;
  readonly aliases: readonly string[];
  /** The model as the hub or the folder names it. */
  readonly root: string;
  readonly capabilities: readonly Capability[];
  readonly quant: Quant;
  readonly layers: number;
  readonly replicas: number | "auto";
  readonly text: TextModel;
  readonly prompts: Prompts;
  readonly grammars: Grammars;
  readonly queue: JobQueue;
  /** Absent when the model has no tower. */
  readonly pictures?: PictureEncoder;
  readonly deployment: Deployment;
  readonly draft?: ServedDraft;
  readonly defaults: RequestDefaults;
  /** What the user set of those, which its adapters inherit. */
  readonly givenDefaults: Settings["defaults"];
  readonly adapters: AdapterSet;
  /** Set when it is one of those adapters. Its queue and its place are then those of `base`, a model's name. */
  readonly adapter?: { readonly fingerprint: string; readonly base: string };
  readonly recommended: RecommendedSampling;
  readonly checkpoint: OpenModel;
  readonly introduction: Omit<Introduction, "model">;
  /** Fails what is still running, and frees the model's memory on the nodes and in the gateway. */
  close(): Promise<void>;
}

/** What all of a gateway's models have in common. */
export interface ServingOptions {
  readonly cluster: Cluster;
  readonly clock: Clock;
  readonly isolation: Isolation;
  readonly renderPool: RenderPool;
  readonly grammarPool: GrammarPool;
  readonly pictureServices: PictureServices;
  readonly source: SourceSettings;
  readonly fallbacks: Fallbacks;
  readonly objective: Objective;
  readonly tensorParallel?: number;
  readonly drafts: boolean;
  readonly runAhead?: boolean;
  readonly maxQueued: number;
  readonly recoveryTimeoutMs: number;
}

function contextOf(listing: Listing, spec: ModelSpec, { fallbacks, source }: ServingOptions): number {
  const { settings, labels = { context: "context", kvTokens: "kv_tokens" } } = listing;
  const kvTokens = settings.kv_tokens ?? fallbacks.kv_tokens;
  const most = Math.min(spec.maxPositions, kvTokens ?? Infinity);
  if (settings.context === undefined && (fallbacks.context ?? 0) > most) {
    source.log?.(
      `${nameOf(settings)} can hold only ${most} tokens, so that is its context and not ${fallbacks.context}`,
    );
    return most;
  }
  try {
    return chooseContext(spec, settings.context ?? fallbacks.context, kvTokens, labels);
  } catch (error) {
    throw withConfigLine(error, listing, "context");
  }
}

export function defaultsOf(
  settings: Settings,
  fallbacks: Pick<Fallbacks, "defaults">,
  recommended: RecommendedSampling,
): RequestDefaults {
  const given = { ...fallbacks.defaults, ...settings.defaults };
  const { max_tokens, stop = [], completion_stop = [], model_sampling, truncate, ...sampling } = given;
  return {
    maxTokens: max_tokens,
    stop: [stop].flat(),
    completionStop: [completion_stop].flat(),
    sampling: { ...(model_sampling && recommended), ...sampling },
    truncate,
  };
}

/** All that follows from a model's template. The context is asked for each time, since it may change with the plan. */
export function textsOf(
  checkpoint: OpenModel,
  tokenizer: Tokenizer,
  template: string | undefined,
  contextTokens: () => number,
  { renderPool, grammarPool }: ServingOptions,
): Pick<ServedModel, "text" | "prompts" | "grammars"> {
  const text: TextModel = {
    ...textModelOf(checkpoint, 0, template, tokenizer),
    get contextTokens() {
      return contextTokens();
    },
  };
  return { text, prompts: new Prompts(text, renderPool), grammars: new Grammars(text, grammarPool) };
}

async function draftOf(
  listing: Listing,
  target: Parameters<typeof openDraft>[1],
  { drafts, source }: ServingOptions,
  signal: AbortSignal,
): Promise<OpenDraft | undefined> {
  const { draft } = listing.settings;
  try {
    if (draft && !drafts) throw invalid("a draft model is of no use with --no-drafts", { param: "draft" });
    return draft ? await openDraft(draft, target, source, signal) : undefined;
  } catch (error) {
    throw withConfigLine(error, listing, "draft");
  }
}

async function serve(
  checkpoint: OpenModel,
  thread: TokenizerThread,
  listing: Listing,
  options: ServingOptions,
  signal: AbortSignal,
): Promise<ServedModel> {
  const { settings, template } = listing;
  const { cluster, fallbacks, objective, tensorParallel } = options;
  const { spec, manifest } = checkpoint;
  const name = nameOf(settings);
  const quant = settledQuant(checkpoint, settings.quant ?? fallbacks.quant);
  const kvTokens = settings.kv_tokens ?? fallbacks.kv_tokens;
  const kvType = settings.kv_type ?? fallbacks.kv_type;
  const replicas = settings.replicas ?? fallbacks.replicas ?? 1;
  const contextTokens = contextOf(listing, spec, options);
  const recommended = recommendedSampling(checkpoint.texts["generation_config.json"]);
  await ownTurn();
  const growsContext = (settings.context ?? fallbacks.context) === undefined;
  const requirements = requirementsOf(checkpoint, {
    quant,
    contextTokens,
    growsContext,
    kvTokens,
    kvType,
    objective,
    tensorParallel,
  });
  const tokenizer = await thread.tokenizer();
  signal.throwIfAborted();

  const { text, prompts, grammars } = textsOf(checkpoint, tokenizer, template, () => queue.context.tokens, options);
  const openedDraft = await draftOf(listing, { checkpoint, tokenizer }, options, signal);
  const introduction = {
    servedName: name,
    manifestJson: JSON.stringify(manifest),
    quant,
    kvType,
    contextTokens,
    sampledVocabulary: Math.min(spec.vocabulary, text.tokenizer.size),
  };
  const deployment = cluster.add({
    requirements,
    replicas,
    pinned: settings.pinned ?? false,
    introduction,
    obstacleOn: (holder) => obstacleTo(checkpoint, requirements, holder),
  });
  const draft = openedDraft && serveDraft(openedDraft, deployment, options);
  draft?.deployment.on("change", () => deployment.emit("change"));
  const queue: JobQueue = new JobQueue(deployment, {
    clock: options.clock,
    isolation: options.isolation,
    drafts: options.drafts,
    runAhead: options.runAhead,
    draftModel: draft?.ring,
    maxQueued: options.maxQueued,
    recoveryTimeoutMs: options.recoveryTimeoutMs,
    tailAt: (tokens) => tailOf(spec, tokens),
    vocabulary: spec.vocabulary,
    spec,
  });
  const { tower, hidden } = spec;
  const pictures = tower && new PictureEncoder({ name, tower, hidden }, queue, options.pictureServices);
  let closed: Promise<void> | undefined;
  async function close(): Promise<void> {
    queue.close();
    pictures?.close();
    cluster.remove(deployment);
    grammars.close();
    prompts.close();
    await Promise.all([thread.close(), checkpoint.close(), draft?.close()]);
  }
  return {
    name,
    aliases: settings.aliases ?? [],
    root: manifest.name,
    capabilities: capabilitiesOfModel(spec),
    quant,
    layers: spec.layers,
    replicas,
    text,
    prompts,
    grammars,
    queue,
    pictures,
    deployment,
    draft,
    defaults: defaultsOf(settings, fallbacks, recommended),
    givenDefaults: { ...fallbacks.defaults, ...settings.defaults },
    adapters: new AdapterSet(spec, deployment, requirements),
    recommended,
    checkpoint,
    introduction,
    close: () => (closed ??= close()),
  };
}

/** Opens a model and adds it to the cluster, which places it when there is room. */
export async function openServedModel(
  listing: Listing,
  options: ServingOptions,
  signal: AbortSignal,
): Promise<ServedModel> {
  const { model, pictures = options.fallbacks.pictures ?? true } = listing.settings;
  const checkpoint = await openCheckpoint(model, options.source, signal).catch((error) => {
    throw withConfigLine(error, listing, "model");
  });
  const thread = new TokenizerThread(checkpoint.texts["tokenizer.json"] ?? "");
  try {
    return await serve(pictures ? checkpoint : withoutTower(checkpoint), thread, listing, options, signal);
  } catch (error) {
    await Promise.all([thread.close(), checkpoint.close()]);
    throw error;
  }
}

/** Says so if a model that serves has fewer replicas than were asked for. */
export function replicaShortfall({ replicas, deployment }: ServedModel): string | undefined {
  const placed = deployment.rings.filter((ring) => ring.plan).length;
  if (replicas === "auto" || placed >= replicas || !deployment.isLive) return undefined;
  return `there is room for ${placed} of the ${replicas} replicas asked for; each needs nodes of its own with enough memory`;
}
