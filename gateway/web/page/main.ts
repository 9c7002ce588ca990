import type { TopologyView } from "../../../shared/topology-view.js";
import { ApiError } from "./api.js";
import { acceptKey, deferKey, onKeyEntered, onKeyForgotten } from "./api-key.js";
import { Chat } from "./chat.js";
import { showEvents } from "./events.js";
import { showLoad, showPlot } from "./plot.js";
import { startPolling } from "./poll.js";
import { Rates } from "./rates.js";
import { showRing } from "./ring.js";
import { Seating } from "./seating.js";
import { outageOf, showFailure, showStatus } from "./status.js";
import { startTheme } from "./theme.js";

const chat = new Chat();
const rates = new Rates();
let seating = new Seating();
let lastUptimeMs = 0;

function onView(view: TopologyView): void {
  const nowMs = performance.now();
  const restarted = view.uptime_ms < lastUptimeMs;
  lastUptimeMs = view.uptime_ms;
  if (restarted) seating = new Seating();

  acceptKey();
  const seats = seating.update(view, nowMs);
  showStatus(view, seats);
  showRing(view, seats);
  rates.record(view, nowMs);
  showPlot(rates.spans, nowMs);
  showLoad(view);
  showEvents(view);
  chat.setModel(view);
  chat.setOutage(outageOf(view));
}

function onFailure(error: unknown): void {
  if (error instanceof ApiError && error.status === 401) return;
  const nowMs = performance.now();
  const message = showFailure(error);
  deferKey(message);
  chat.setOutage(message);
  rates.recordOutage(nowMs);
  showPlot(rates.spans, nowMs);
}

document.getElementById("not-started")?.remove();
startTheme();
onKeyForgotten(() => chat.forget());
onKeyEntered(startPolling(onView, onFailure));
