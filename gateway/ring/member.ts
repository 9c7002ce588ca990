import type { NodeServiceClient } from "../../shared/generated/node_service.js";
import type { Hello, JoinResponse } from "../../shared/generated/ring_service.js";
import type { Address } from "../../shared/wire/address.js";
import type { Link, StepFrame } from "../../shared/wire/link.js";

/** A node that has joined, as the gateway sees it: over gRPC, or in the simulation. */
export interface Member extends Hello {
  readonly id: string;
  readonly address: Address;
  send(message: JoinResponse["message"]): void;
  /** Opens the link that the ring's first node gets its steps on. */
  openLink(onBroken: (reason: string) => void): Link<StepFrame>;
  /** A new connection to it, which the caller closes. Absent for a node with no port. */
  dial?(): NodeServiceClient;
}
