// A model's draft model: opened and closed with it, and placed on the cluster as a model of its own.
import type { OpenModel } from "../../shared/checkpoint/open-model.js";
import type { SourceSettings } from "../../shared/checkpoint/opened.js";
import { invalid, type RingletError } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import { capabilitiesOfModel } from "../../shared/model/capabilities.js";
import { settledQuant } from "../../shared/model/layout.js";
import { withoutTower } from "../../shared/model/manifest.js";
import { isRecurrent, type Tail, tailOf } from "../../shared/model/tail.js";
import type { Tokenizer } from "../../shared/text/tokenizer.js";
import type { Clock } from "../clock.js";
import type { Cluster } from "../cluster/cluster.js";
import type { Deployment } from "../cluster/deployment.js";
import { DRAFT_CONTEXT_TOKENS, DraftRing } from "../engine/drafts/draft-ring.js";
import type { Isolation } from "../engine/isolation.js";
import { obstacleTo, requirementsOf } from "../ring/requirements.js";
import { openCheckpoint } from "./open-checkpoint.js";
import { TokenizerThread } from "./tokenizer-thread.js";

export interface OpenDraft {
  readonly checkpoint: OpenModel;
  readonly sampledVocabulary: number;
}

export interface ServedDraft extends OpenDraft {
  readonly deployment: Deployment;
  readonly ring: DraftRing;
  close(): Promise<void>;
}

/** The first id that the two read as different text. Models of one family may differ in their special tokens. */
function firstDifference(target: Tokenizer, draft: Tokenizer): number | undefined {
  const isOrdinary = (tokenizer: Tokenizer, id: number): boolean =>
    !tokenizer.isSpecial(id) && tokenizer.bytesOf(id).length > 0;
  for (let id = 0; id < Math.min(target.size, draft.size); id++) {
    if (isOrdinary(target, id) && isOrdinary(draft, id) && Buffer.compare(target.bytesOf(id), draft.bytesOf(id)) !== 0)
      return id;
  }
  return undefined;
}

/** Throws unless the model can draft for `target`. */
export async function openDraft(
  reference: string,
  target: { readonly checkpoint: OpenModel; readonly tokenizer: Tokenizer },
  source: SourceSettings,
  signal: AbortSignal,
): Promise<OpenDraft> {
  const refusal = (why: string): RingletError =>
    invalid(`${reference} cannot draft for ${target.checkpoint.manifest.name}: ${why}`, {
      param: "draft",
      code: "draft_mismatch",
    });
  const checkpoint = withoutTower(await openCheckpoint(reference, source, signal));
  const thread = new TokenizerThread(checkpoint.texts["tokenizer.json"] ?? "");
  try {
    const specs = [target.checkpoint.spec, checkpoint.spec];
    if (!specs.every((spec) => capabilitiesOfModel(spec).includes("completion")))
      throw refusal("both must generate text");
    if (specs.some(isRecurrent)) throw refusal("recurrent layers cannot take a wrong guess back");
    const tokenizer = await thread.tokenizer();
    const id = firstDifference(target.tokenizer, tokenizer);
    if (id !== undefined) {
      const pieces = `${quote(tokenizer.pieceOf(id))} in the draft model and ${quote(target.tokenizer.pieceOf(id))} in the other`;
      throw refusal(`their tokenizers differ, as token ${id} is ${pieces}; use a small model of the same family`);
    }
    return { checkpoint, sampledVocabulary: Math.min(checkpoint.spec.vocabulary, tokenizer.size) };
  } catch (error) {
    await checkpoint.close();
    throw error;
  } finally {
    await thread.close();
  }
}

/** The target checks every guess, so the draft model can always be quantised. It is placed for latency. */
export function serveDraft(
  draft: OpenDraft,
  target: Deployment,
  { cluster, clock, isolation }: { readonly cluster: Cluster; readonly clock: Clock; readonly isolation: Isolation },
): ServedDraft {
  const { checkpoint, sampledVocabulary } = draft;
  const { spec, manifest } = checkpoint;
  const quant = settledQuant(checkpoint, "auto");
  const contextTokens = Math.min(DRAFT_CONTEXT_TOKENS, spec.maxPositions);
  const requirements = requirementsOf(checkpoint, {
    quant,
    contextTokens,
    kvTokens: 2 * contextTokens,
    objective: "latency",
    tensorParallel: 1,
  });
  const servedName = `${target.name} (draft)`;
  const deployment = cluster.add({
    requirements,
    replicas: 1,
    pinned: false,
    target,
    introduction: {
      servedName,
      manifestJson: JSON.stringify(manifest),
      quant,
      contextTokens,
      sampledVocabulary,
      isDraft: true,
    },
    obstacleOn: (holder) => obstacleTo(checkpoint, requirements, holder),
  });
  const tailAt = (tokens: number): Tail | undefined => tailOf(spec, tokens);
  const ring = new DraftRing(deployment.rings[0], {
    clock,
    isolation,
    drafts: false,
    tailAt,
    vocabulary: spec.vocabulary,
  });
  function close(): Promise<void> {
    ring.engine.close();
    cluster.remove(deployment);
    return checkpoint.close();
  }
  return { ...draft, deployment, ring, close };
}
