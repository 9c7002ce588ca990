// Compares the gateway's ledger with what the simulated nodes really hold.
import { expect } from "vitest";
import { DIRECT_CALL_TOKENS } from "../../shared/step-limits.js";
import { sum } from "../../shared/sum.js";

const nameOf = (settings) => settings.cache.model.manifest.name;

/** Watches a node from now on, and fails the simulation if it is ever given more than its memory. */
export function guardMemory(sim, node, blockOf) {
  const bytesOf = (settings) => {
    const { bytes, kvBytes } = blockOf(nameOf(settings));
    // Page 0 and rounding up to pages are within a node's scratch, which these models do not have.
    return (
      (settings.layers.end - settings.layers.start) * (bytes + kvBytes * (settings.pages - 2) * settings.pageTokens)
    );
  };
  node.hasRoomFor = (wanted) => {
    const held = [...node.loaded, wanted];
    if (sum(held.map(bytesOf)) > node.member.memory[0].bytes) {
      sim.fail(new Error(`node ${node.member.id} was given more than its memory, for ${held.map(nameOf)}`));
    }
    return true;
  };
  return node;
}

/** Every holding is a stage that a node has loaded, with the same layers, and nodes have loaded nothing else. */
export function expectBalanced(sim, message?) {
  const booked = sim.cluster.deployments.flatMap(({ name, replicas, requirements }) =>
    [...replicas.held()].map(([member, { pools, bytes, spareBytes }]) => {
      const { footprints, kvTokens, contextTokens: least } = requirements;
      const { contextTokens = least } = replicas.rings.find((ring) => ring.uses(member))?.plan ?? {};
      const [block] = footprints.cpu.blocks;
      const layerBytes = block.bytes + block.kvBytes * ((kvTokens ?? contextTokens) + DIRECT_CALL_TOKENS);
      return `${pools[0].id} ${name} ${(bytes - spareBytes) / layerBytes}`;
    }),
  );
  const loaded = sim.nodes.flatMap(({ loaded, member }) =>
    loaded.map(
      (settings) => `${member.memory[0].id} ${nameOf(settings)} ${settings.layers.end - settings.layers.start}`,
    ),
  );
  expect(booked.sort(), message).toEqual(loaded.sort());
}
