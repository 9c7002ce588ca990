// Which model the ring and the chat are about. The choice is kept in the address, so a reload or a link has it too.
import type { ModelCard } from "../../../shared/model-view.js";
import { generates } from "./capabilities.js";

const PARAMETER = "model";

export interface Chosen {
  /** The model whose ring is drawn. */
  readonly card: ModelCard;
  /** The same, if it generates, or else the last one that did. Undefined when no served model does. */
  readonly chatCard: ModelCard | undefined;
  /** The model that messages went to before, at the one moment when it is found to be gone. */
  readonly replaced?: string;
}

export function canBeChosen({ state }: ModelCard): boolean {
  return state !== "unloading";
}

function writeAddress(model: string | undefined): void {
  const address = new URL(location.href);
  if (model === undefined) address.searchParams.delete(PARAMETER);
  else address.searchParams.set(PARAMETER, model);
  history.replaceState(null, "", address);
}

export class Choice {
  private name = new URLSearchParams(location.search).get(PARAMETER) || undefined;
  private chatName: string | undefined;

  set(model: string): void {
    this.name = model;
    writeAddress(model);
  }

  /** The first model that generates takes the place of one that has gone. */
  resolve(cards: readonly ModelCard[]): Chosen {
    const { name, chatName = name } = this;
    const offered = cards.filter(canBeChosen);
    const named = (wanted: string | undefined): ModelCard | undefined =>
      offered.find(({ id, aliases }) => wanted !== undefined && [id, ...aliases].includes(wanted));
    const candidates = [named(name), named(chatName), ...(offered.length > 0 ? offered : cards)];
    const chatCard = candidates.find((candidate) => candidate && generates(candidate));
    const card = named(name) ?? chatCard ?? offered[0] ?? cards[0];
    this.name = card.id;
    this.chatName = chatCard?.id;
    if (!named(name) && name !== undefined && name !== card.id) writeAddress(undefined);
    return { card, chatCard, replaced: named(chatName) || chatName === chatCard?.id ? undefined : chatName };
  }
}
