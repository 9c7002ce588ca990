// Which model the ring and the chat are about. The choice is kept in the address, so a reload or a link has it too.
import type { ModelCard } from "../../../shared/model-view.js";

const PARAMETER = "model";

export interface Chosen {
  readonly card: ModelCard;
  /** The model that was chosen before, at the one moment when it is found to be gone. */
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

  set(model: string): void {
    this.name = model;
    writeAddress(model);
  }

  /** The default model takes the place of one that has gone. */
  resolve(cards: readonly ModelCard[]): Chosen {
    const { name } = this;
    const offered = cards.filter(canBeChosen);
    const found = offered.find(({ id, aliases }) => name !== undefined && [id, ...aliases].includes(name));
    const card = found ?? offered[0] ?? cards[0];
    this.name = card.id;
    if (found || name === undefined || name === card.id) return { card };
    writeAddress(undefined);
    return { card, replaced: name };
  }
}
