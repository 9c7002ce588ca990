// One reading of the gateway, and what follows from it for a model, a ring and a machine.
import type { ModelCard, ModelState } from "../../../shared/model-view.js";
import type { NodeView, RingView, TopologyView } from "../../../shared/topology-view.js";

export interface Snapshot {
  readonly topology: TopologyView;
  /** The default model comes first. */
  readonly cards: readonly ModelCard[];
}

/** Whether a model, or one replica of it, can serve. */
export interface Condition {
  readonly state: ModelState | "draining";
  readonly reason?: string;
  /** It is on its way to serving, and nothing has gone wrong. */
  readonly isStarting: boolean;
}

/** Some of a model's layers on one machine. */
export interface Holding {
  readonly model: string;
  /** Counted from 0. Undefined when the model has only one. */
  readonly replica?: number;
  readonly layers: NonNullable<NodeView["layers"]>;
  readonly bytes: number;
}

/** A machine as one ring sees it. `layers` are that ring's, and `memory` covers every model. */
export interface RingNode extends NodeView {
  /** Set when it holds another replica of the ring's model. */
  readonly otherReplica?: number;
  /** Whether it holds layers of any model. */
  readonly isInUse: boolean;
}

/** One replica, as it is drawn. */
export interface DrawnRing extends Condition, Pick<RingView, "tensor_parallel"> {
  /** 0 until the model has been opened. */
  readonly layers: number;
  readonly link_ms: number | null;
  readonly running: number;
  /** Every machine, the ring's own first. */
  readonly nodes: readonly RingNode[];
}

export function isServing({ state }: Condition): boolean {
  return state === "ready" || state === "draining" || state === "unloading";
}

/** A swapped model is not down, since a request brings it back. */
export function isDown(condition: Condition): boolean {
  return !isServing(condition) && condition.state !== "swapped";
}

export function conditionOf(topology: TopologyView, { state, reason }: ModelCard | RingView): Condition {
  if (topology.state === "draining") return { state: "draining", isStarting: false };
  const isUneventful = topology.events.every(({ kind }) => kind === "notice");
  return { state, reason, isStarting: state === "loading" || (state === "waiting" && isUneventful) };
}

function replicasOf({ rings }: TopologyView, model: string): RingView[] {
  return rings.filter((ring) => ring.model === model);
}

export function holdingsOf(topology: TopologyView, nodeId: string): Holding[] {
  return topology.rings.flatMap((ring) => {
    const node = ring.nodes.find(({ id }) => id === nodeId);
    if (!node?.layers) return [];
    const replicas = replicasOf(topology, ring.model);
    const replica = replicas.length > 1 ? replicas.indexOf(ring) : undefined;
    return { model: ring.model, replica, layers: node.layers, bytes: node.memory.planned_bytes };
  });
}

export function bytesOf(holdings: readonly Holding[]): number {
  return holdings.reduce((sum, { bytes }) => sum + bytes, 0);
}

/** The topology's own list of nodes describes the default model, so most of it does not apply to another ring. */
function outsider(topology: TopologyView, node: NodeView, model: string): RingNode {
  const holdings = holdingsOf(topology, node.id);
  const isInUse = holdings.length > 0;
  const isDefault = model === topology.model;
  return {
    ...node,
    layers: null,
    link_ms: isInUse ? null : node.link_ms,
    problem: isDefault || !isInUse ? node.problem : undefined,
    download: isDefault ? node.download : undefined,
    otherReplica: holdings.find((holding) => holding.model === model)?.replica,
    isInUse,
  };
}

function nodesFor(topology: TopologyView, model: string, members: readonly NodeView[]): RingNode[] {
  const others = topology.nodes.filter((node) => !members.some(({ id }) => id === node.id));
  return [
    ...members.map((node) => ({ ...node, isInUse: node.layers !== null })),
    ...others.map((node) => outsider(topology, node, model)),
  ].map((node) => ({ ...node, memory: { ...node.memory, planned_bytes: bytesOf(holdingsOf(topology, node.id)) } }));
}

/** A model that has not been opened has no ring yet, and is drawn as an empty one. */
export function ringsOf(topology: TopologyView, card: ModelCard): DrawnRing[] {
  const model = card.parent ?? card.id;
  const rings = replicasOf(topology, model).map((ring) => ({
    ...conditionOf(topology, ring),
    layers: ring.layers,
    link_ms: ring.link_ms,
    running: ring.load.running,
    tensor_parallel: ring.tensor_parallel,
    nodes: nodesFor(topology, model, ring.nodes),
  }));
  if (rings.length > 0) return rings;
  return [
    { ...conditionOf(topology, card), layers: 0, link_ms: null, running: 0, nodes: nodesFor(topology, model, []) },
  ];
}
