// From each token's scores to entities, by the rules of transformers' token-classification pipeline.
import { sum } from "../../shared/sum.js";
import { highest } from "./scores.js";

export const AGGREGATIONS = ["none", "simple", "first", "average", "max"] as const;
export type Aggregation = (typeof AGGREGATIONS)[number];

export interface ScoredToken {
  readonly piece: string;
  /** One for each label. */
  readonly scores: Float64Array;
  /** Its place among the tokens that the model read, special ones included. */
  readonly index: number;
  readonly start: number;
  readonly end: number;
  readonly continuesWord: boolean;
}

export interface Entity {
  readonly label: string;
  readonly score: number;
  readonly pieces: string[];
  /** Its first token's. */
  readonly index: number;
  readonly start: number;
  readonly end: number;
}

function runsOf<Item>(items: readonly Item[], continues: (item: Item, previous: Item) => boolean): Item[][] {
  const runs: Item[][] = [];
  for (const [at, item] of items.entries()) {
    if (at > 0 && continues(item, items[at - 1])) runs[runs.length - 1].push(item);
    else runs.push([item]);
  }
  return runs;
}

function scoresOfWord(tokens: readonly ScoredToken[], aggregation: Aggregation): Float64Array {
  const all = tokens.map(({ scores }) => scores);
  if (aggregation === "average") return all[0].map((_, label) => sum(all.map((scores) => scores[label])) / all.length);
  if (aggregation !== "max") return all[0];
  const best = all.map((scores) => scores[highest(scores, 1)[0]]);
  return all[highest(best, 1)[0]];
}

function labelWord(tokens: readonly ScoredToken[], labels: readonly string[], aggregation: Aggregation): Entity {
  const scores = scoresOfWord(tokens, aggregation);
  const [best] = highest(scores, 1);
  const [{ index, start }, { end }] = [tokens[0], tokens[tokens.length - 1]];
  return { label: labels[best], score: scores[best], pieces: tokens.map(({ piece }) => piece), index, start, end };
}

function continuesEntity({ label }: Entity, previous: Entity): boolean {
  const tagOf = (name: string): string => name.replace(/^[BI]-/, "");
  return !label.startsWith("B-") && tagOf(label) === tagOf(previous.label);
}

function group(parts: readonly Entity[]): Entity {
  const [first] = parts;
  return {
    ...first,
    label: first.label.slice(first.label.indexOf("-") + 1),
    score: sum(parts.map(({ score }) => score)) / parts.length,
    pieces: parts.flatMap(({ pieces }) => pieces),
    end: parts[parts.length - 1].end,
  };
}

/** Covers all of the tokens, those labelled as no entity too. */
export function entitiesIn(
  tokens: readonly ScoredToken[],
  labels: readonly string[],
  aggregation: Aggregation,
): Entity[] {
  const byWord = aggregation !== "none" && aggregation !== "simple";
  const words = runsOf(tokens, ({ continuesWord }) => byWord && continuesWord);
  const labelled = words.map((word) => labelWord(word, labels, aggregation));
  return aggregation === "none" ? labelled : runsOf(labelled, continuesEntity).map(group);
}

/** Of entities that overlap, because two windows saw them, keeps the longest, and of those the likeliest. */
export function withoutOverlaps(entities: readonly Entity[]): Entity[] {
  const kept: Entity[] = [];
  for (const entity of entities.toSorted((a, b) => a.start - b.start)) {
    const previous = kept.at(-1);
    if (!previous || entity.start >= previous.end) {
      kept.push(entity);
      continue;
    }
    const longerBy = entity.end - entity.start - (previous.end - previous.start);
    if (longerBy > 0 || (longerBy === 0 && entity.score > previous.score)) kept[kept.length - 1] = entity;
  }
  return kept;
}
