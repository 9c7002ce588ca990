// What has happened to the ring, newest first.
import type { RingEvent, TopologyView } from "../../../shared/topology-view.js";
import { byId, html, setChildren, setText } from "./dom.js";
import { counted } from "./format.js";

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

let items = new Map<string, HTMLElement>();

function itemOf({ time, kind, text }: RingEvent): HTMLElement {
  const item = html("li", "event", [html("time", "", [CLOCK.format(time)]), " ", html("span", "", [text])]);
  item.dataset.kind = kind;
  return item;
}

export function showEvents({ events, totals }: TopologyView): void {
  items = new Map(
    events.toReversed().map((event) => {
      // A restarted gateway uses the same ids again.
      const key = `${event.id} ${event.time}`;
      return [key, items.get(key) ?? itemOf(event)];
    }),
  );
  setChildren(byId("events", HTMLElement), [...items.values()]);
  const recoveries = totals.recoveries > 0 ? counted(totals.recoveries, "recovery", "recoveries") : "";
  setText(byId("recoveries", HTMLElement), recoveries);
}
