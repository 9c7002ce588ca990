// The ring of a draft model. It takes no requests and claims no memory, so its target never waits for it to be placed.

import type { Member } from "../../ring/member.js";
import { uses } from "../../ring/plan.js";
import type { Ring } from "../../ring/ring.js";
import { Line } from "../admission.js";
import { Engine, type EngineOptions } from "../engine.js";
import type { Sequence } from "../sequence.js";
import { DraftSequence } from "./draft-sequence.js";
import type { Draft, DraftModel } from "./model-drafter.js";

/** The draft model starts from a text's last one to two times this many tokens, so a long prompt costs it no more. */
const READ_TOKENS = 256;
export const DRAFT_CONTEXT_TOKENS = 2048;
/** Room for the guesses in flight. */
const MARGIN_TOKENS = 64;

export class DraftRing implements DraftModel {
  readonly engine: Engine;
  private nextId = 1;

  constructor(
    ring: Ring,
    private readonly options: EngineOptions,
  ) {
    this.engine = new Engine(ring, new Line(), options);
    this.engine.on("ended", (sequence) => this.engine.remove(sequence));
    this.engine.on("outgrown", (sequence) => this.engine.remove(sequence));
  }

  runsOn(node: Member): boolean {
    return uses(this.engine.ring.current, node);
  }

  start({ tokens, job: { task } }: Sequence, onGuess: () => void): Draft | undefined {
    const { engine } = this;
    const readTokens = Math.min(READ_TOKENS, Math.floor(engine.contextTokens / 4));
    if (!engine.ring.isLive || task.type !== "generate") return undefined;
    // Models may pad the same vocabulary differently.
    const isKnown = (id: number): boolean => id < this.options.vocabulary;
    const known = (id: number): number => (isKnown(id) ? id : 0);
    // A chat's next turn mostly starts at the same place, and finds that in the prefix cache. The first token may be BOS.
    const skipped = readTokens * Math.max(0, Math.floor(tokens.length / readTokens) - 1);
    const prompt = [tokens.get(0), ...tokens.slice(skipped + 1, tokens.length)].map(known);
    const sampling = {
      ...task.sampling,
      biases: task.sampling.biases.filter(({ token }) => isKnown(token)),
      positionOffset: skipped,
    };
    const own = {
      maxTokens: Infinity,
      minTokens: 0,
      endTokens: [],
      ignoreEnd: true,
      suppressed: task.suppressed?.filter(isKnown),
    };
    const sequence = new DraftSequence(
      this.nextId++,
      { prompt, topLogprobs: 0, task: { type: "generate", ...own, sampling } },
      onGuess,
    );
    engine.add([sequence]);
    const margin = Math.min(MARGIN_TOKENS, readTokens);
    return {
      sequence,
      get isOver() {
        return !engine.has(sequence) || !sequence.fitsIn(engine.contextTokens - margin);
      },
      confirm(id) {
        sequence.confirm(known(id));
        if (engine.admission.running.includes(sequence)) engine.admission.grow(sequence);
      },
      ask() {
        sequence.isAsked = true;
        engine.pumpSoon();
      },
      end: () => engine.remove(sequence),
    };
  }
}
