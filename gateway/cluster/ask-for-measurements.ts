import { sum } from "../../shared/sum.js";
import type { Member } from "../ring/member.js";
import { peerOf } from "../ring/plan.js";
import type { Deployment } from "./deployment.js";
import type { Fleet } from "./fleet.js";

/** Gives each node that is free the next model to measure. `inLine` has the model with the best claim first. */
export function askForMeasurements(inLine: readonly Deployment[], fleet: Fleet): void {
  const { measurements, roster } = fleet;
  const questions = inLine.flatMap((model) =>
    model.eligibility.toMeasure.flatMap((member) => (measurements.canAsk(member, model.id) ? { model, member } : [])),
  );
  if (questions.length === 0) return;
  const free = fleet.memory.take(inLine.flatMap(({ replicas }) => replicas.reservations));
  const isCpu = ({ device }: Member): boolean => device === "cpu";
  for (const { model, member } of questions.sort((a, b) => Number(isCpu(a.member)) - Number(isCpu(b.member)))) {
    const { mayFormGroups, toMeasure } = model.eligibility;
    const partners =
      mayFormGroups && isCpu(member) ? toMeasure.filter((other) => other !== member && isCpu(other)) : [];
    const neighbours = partners.filter(({ memory }) => memory[0].id === member.memory[0].id);
    // A CPU takes every core, so it waits for its machine's GPUs and other nodes, which it would disturb.
    const ahead = isCpu(member) ? [...roster.groupOf(member), ...neighbours] : [];
    if (roster.awaitsSiblings(member) || ahead.some((each) => measurements.isBusy(each))) continue;
    if (!measurements.canAsk(member, model.id)) continue;
    model.replicas.measure(member, {
      spareBytes: Math.floor(Math.min(...free.left(member.memory).map(({ bytes }) => bytes))),
      peers: partners.map((other) => peerOf(other, member.address.host)),
      machineThreads: neighbours.length > 0 ? sum([member, ...neighbours].map(({ threads }) => threads)) : undefined,
    });
  }
}
