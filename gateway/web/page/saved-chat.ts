// Keeps the conversation across a reload, for as long as the tab is open.
import { isKept, type Picture } from "./picture.js";
import { recall, remember } from "./storage.js";

const STORED_AS = "ringlet-chat";
/** Raise it when the format changes, and go on reading the older ones. */
const VERSION = 3;
/** Browsers give a site about 5 MB, and some count two bytes a character. */
const MAX_TEXT_CHARACTERS = 1_000_000;
const MAX_PICTURE_CHARACTERS = 4_000_000;

export interface SavedTurn {
  readonly prompt: string;
  readonly pictures: readonly Picture[];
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

interface Conversation {
  readonly turns: readonly SavedTurn[];
  readonly draft: string;
  /** The draft's pictures. */
  readonly attached: readonly Picture[];
}

interface SavedChat extends Conversation {
  /** Whether any text was left out to keep within the limit. */
  readonly trimmed: boolean;
}

const EMPTY: SavedChat = { turns: [], draft: "", attached: [], trimmed: false };
const EMPTY_TURN: SavedTurn = {
  prompt: "",
  pictures: [],
  isChat: true,
  model: "",
  content: "",
  reasoning: "",
  ending: "",
  figures: "",
};
const EMPTY_PICTURE: Picture = { name: "", url: "" };

/** The fields that each version's record and turns lack. */
const MISSING = new Map<unknown, readonly [Partial<SavedChat>, Partial<SavedTurn>]>([
  [1, [{ attached: [] }, { pictures: [], model: "" }]],
  [2, [{ attached: [] }, { pictures: [] }]],
  [VERSION, [{}, {}]],
]);

function hasFieldsOf<T extends object>(example: T, value: unknown): value is T {
  return Object.entries(example).every(([name, field]) => typeof Object(value)[name] === typeof field);
}

/** Oldest first. */
function picturesIn({ turns, attached }: Conversation): Picture[] {
  return [...turns.map(({ pictures }) => pictures), attached].flatMap((pictures) => [...pictures]);
}

/** Anything but a sound record of a known version counts as no conversation. */
export function loadChat(): SavedChat {
  try {
    const record: object = Object(JSON.parse(recall("sessionStorage", STORED_AS) ?? "null"));
    const missing = "version" in record && MISSING.get(record.version);
    if (!missing) return EMPTY;
    const saved = { ...record, ...missing[0] };
    if (!hasFieldsOf(EMPTY, saved)) return EMPTY;
    const chat = { ...saved, turns: saved.turns.map((turn) => ({ ...turn, ...missing[1] })) };
    const isSound =
      chat.turns.every((turn) => hasFieldsOf(EMPTY_TURN, turn)) &&
      picturesIn(chat).every((picture) => hasFieldsOf(EMPTY_PICTURE, picture) && /^(data:image\/|$)/.test(picture.url));
    return isSound ? chat : EMPTY;
  } catch {
    return EMPTY;
  }
}

/** Any picture but those `kept` leaves only its name. */
function serialise(value: unknown, kept: readonly Picture[] = []): string {
  return JSON.stringify(value, function (this: Picture, key: string, field: unknown): unknown {
    return key === "url" && !kept.includes(this) ? "" : field;
  });
}

/** The newest of `items` whose sizes together fit `room`. */
function newest<T>(items: readonly T[], room: number, sizeOf: (item: T) => number): T[] {
  let used = 0;
  const lastOver = items.findLastIndex((item) => {
    used += sizeOf(item);
    return used > room;
  });
  return items.slice(lastOver + 1);
}

/** Over the limits, the oldest turns and the oldest pictures are left out. A picture never takes the place of text. */
export function saveChat(whole: Conversation): void {
  if (whole.turns.length === 0 && whole.draft === "" && whole.attached.length === 0) {
    remember("sessionStorage", STORED_AS, undefined);
    return;
  }
  const bare = { version: VERSION, ...EMPTY, attached: whole.attached };
  const draft = serialise({ ...bare, draft: whole.draft }).length <= MAX_TEXT_CHARACTERS ? whole.draft : "";
  const room = MAX_TEXT_CHARACTERS - serialise({ ...bare, draft }).length;
  const turns = newest(whole.turns, room, (turn) => serialise(turn).length + ",".length);
  const record = { ...bare, turns, draft, trimmed: draft !== whole.draft || turns.length < whole.turns.length };
  const kept = newest(picturesIn(record).filter(isKept), MAX_PICTURE_CHARACTERS, ({ url }) => url.length);
  // Only trying tells how much room this browser has.
  while (!remember("sessionStorage", STORED_AS, serialise(record, kept)) && kept.length > 0) kept.shift();
}
