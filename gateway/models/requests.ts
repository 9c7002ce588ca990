// The requests that one model's jobs belong to, by their owners. A request may come in parts, such as its pictures'
// tiles and then its reply; its owner is "expected" until it has submitted the last.
import { Line } from "../engine/admission.js";
import type { Request } from "../engine/sequence.js";

export class Requests {
  readonly line = new Line();
  /** The owners that were admitted, and have more to submit. */
  readonly expected = new Set<object>();
  private readonly byOwner = new WeakMap<object, Request>();
  private readonly begun = new WeakSet<Request>();

  /** Whether the owner has submitted jobs before. */
  has(owner: object): boolean {
    return this.byOwner.has(owner);
  }

  /** Sends the owner's request to the back of the line, with this many more jobs. */
  addJobs(owner: object, jobs: number): Request {
    const request = this.byOwner.get(owner) ?? { jobs: 0, running: 0, place: 0 };
    request.jobs += jobs;
    this.byOwner.set(owner, request);
    this.line.sendToBack(request);
    return request;
  }

  /** One of its sequences was offered to the replicas while the model was not yielding. */
  noteBegun(request: Request): void {
    this.begun.add(request);
  }

  /** Whether the owner's request has begun, and has parts to come. It keeps the model in memory meanwhile. */
  isMidway(owner: object): boolean {
    const request = this.byOwner.get(owner);
    return this.expected.has(owner) && request !== undefined && this.begun.has(request);
  }

  get anyIsMidway(): boolean {
    return [...this.expected].some((owner) => this.isMidway(owner));
  }
}
