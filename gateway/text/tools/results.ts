import type { ChatMessage } from "../chat.js";

/** Clients may send results in any order, but most templates show no ids, so only the order says whose a result is. */
export function inCallOrder(messages: readonly ChatMessage[]): ChatMessage[] {
  const ordered: ChatMessage[] = [];
  for (let next = 0; next < messages.length; ) {
    const message = messages[next++];
    ordered.push(message);
    if (!message.calls) continue;
    const first = next;
    while (messages[next]?.role === "tool") next++;
    const positions = new Map(message.calls.map(({ id }, position) => [id, position]));
    const positionOf = ({ callId = "" }: ChatMessage): number => positions.get(callId) ?? positions.size;
    ordered.push(...messages.slice(first, next).sort((a, b) => positionOf(a) - positionOf(b)));
  }
  return ordered;
}
