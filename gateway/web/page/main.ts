import { ApiError } from "./api.js";
import { acceptKey, deferKey, onKeyEntered, onKeyForgotten } from "./api-key.js";
import { Chat } from "./chat.js";
import { Choice } from "./choice.js";
import { type Colours, coloursFor } from "./colours.js";
import { showEvents } from "./events.js";
import { showMachines } from "./machines.js";
import { ModelPicker } from "./model-picker.js";
import { ModelsPanel } from "./models-panel.js";
import { showLoad, showPlot } from "./plot.js";
import { startPolling } from "./poll.js";
import { Rates } from "./rates.js";
import { RingPanel } from "./ring-panel.js";
import { type Condition, conditionOf, type Snapshot } from "./snapshot.js";
import { showFailure } from "./status.js";
import { startTheme } from "./theme.js";
import { showTraining } from "./training.js";

const choice = new Choice();
const chat = new Chat();
const rates = new Rates();
const picker = new ModelPicker(choose);
const ringPanel = new RingPanel(() => latest && showChosen(latest));
const modelsPanel = new ModelsPanel(choose, () => poll());
let colours: Colours = new Map();
let latest: Snapshot | undefined;

function choose(model: string): void {
  choice.set(model);
  if (latest) showChosen(latest);
}

/** Shows all that depends on which model is chosen, and returns that model's condition. */
function showChosen({ topology, cards }: Snapshot): Condition {
  const chosen = choice.resolve(cards);
  modelsPanel.show(cards, chosen.card);
  showMachines(topology, chosen.card.parent ?? chosen.card.id, colours);
  picker.show(cards, chosen.chatCard);
  ringPanel.show(chosen.card);
  chat.setModel(chosen, conditionOf(topology, chosen.chatCard ?? chosen.card), cards);
  return conditionOf(topology, chosen.card);
}

function onSnapshot(snapshot: Snapshot): void {
  const { topology } = snapshot;
  const nowMs = performance.now();
  latest = snapshot;
  acceptKey();
  colours = coloursFor(topology.nodes, colours);
  ringPanel.record(snapshot, colours, nowMs);
  rates.record(topology, showChosen(snapshot), nowMs);
  showPlot(rates.spans, nowMs);
  showLoad(topology);
  showEvents(topology);
  showTraining(topology.training);
}

function onFailure(error: unknown): void {
  if (error instanceof ApiError && error.status === 401) return;
  const nowMs = performance.now();
  // A choice made now takes effect at the next reading, so that old figures are not shown as new.
  latest = undefined;
  const message = showFailure(error);
  deferKey(message);
  chat.setOutage(message);
  rates.recordOutage(nowMs);
  showPlot(rates.spans, nowMs);
}

document.getElementById("not-started")?.remove();
startTheme();
const poll = startPolling(onSnapshot, onFailure);
onKeyForgotten(() => chat.forget());
onKeyEntered(poll);
