// Keeps the conversation across a reload, for as long as the tab is open.
import { recall, remember } from "./storage.js";

const STORED_AS = "ringlet-chat";
/** Raise it when the format changes, and go on reading the older ones. */
const VERSION = 2;
/** Browsers give a site about 5 MB, and some count two bytes a character. */
const MAX_CHARACTERS = 1_000_000;

export interface SavedTurn {
  readonly prompt: string;
  readonly isChat: boolean;
  /** The model that wrote the reply. Empty in a turn from version 1, which did not keep it. */
  readonly model: string;
  readonly content: string;
  readonly reasoning: string;
  /** How the reply ended, when that needs saying. */
  readonly ending: string;
  /** Its speed, as it was shown. */
  readonly figures: string;
}

interface SavedChat {
  readonly turns: readonly SavedTurn[];
  readonly draft: string;
  /** Whether anything was left out to keep within the limit. */
  readonly trimmed: boolean;
}

const EMPTY: SavedChat = { turns: [], draft: "", trimmed: false };
const EMPTY_TURN: SavedTurn = {
  prompt: "",
  isChat: true,
  model: "",
  content: "",
  reasoning: "",
  ending: "",
  figures: "",
};

function hasFieldsOf<T extends object>(example: T, value: unknown): value is T {
  return Object.entries(example).every(([name, field]) => typeof Object(value)[name] === typeof field);
}

/** Anything but a sound record of a known version counts as no conversation. */
export function loadChat(): SavedChat {
  try {
    const saved: unknown = JSON.parse(recall("sessionStorage", STORED_AS) ?? "null");
    if (!hasFieldsOf({ ...EMPTY, version: VERSION }, saved) || ![1, VERSION].includes(saved.version)) return EMPTY;
    const turns = saved.version === 1 ? saved.turns.map((turn) => ({ ...turn, model: "" })) : saved.turns;
    return turns.every((turn) => hasFieldsOf(EMPTY_TURN, turn)) ? { ...saved, turns } : EMPTY;
  } catch {
    return EMPTY;
  }
}

/** Over the limit, the oldest turns are left out. */
export function saveChat(allTurns: readonly SavedTurn[], typed: string): void {
  const sizeOf = (value: unknown): number => JSON.stringify(value).length;
  const record = { version: VERSION, ...EMPTY };
  const draft = sizeOf({ ...record, draft: typed }) <= MAX_CHARACTERS ? typed : "";
  let room = MAX_CHARACTERS - sizeOf({ ...record, draft });
  const turns: SavedTurn[] = [];
  for (const turn of allTurns.toReversed()) {
    room -= sizeOf(turn) + ",".length;
    if (room < 0) break;
    turns.unshift(turn);
  }
  const trimmed = draft !== typed || turns.length < allTurns.length;
  const isEmpty = allTurns.length === 0 && typed === "";
  remember("sessionStorage", STORED_AS, isEmpty ? undefined : JSON.stringify({ ...record, turns, draft, trimmed }));
}
