import type { Adapter } from "../../shared/generated/ring_service.js";
import type { Plan } from "../ring/plan.js";
import type { Requirements } from "../ring/requirements.js";

/** What a model asks of the nodes when it is served with these adapters. */
export type RequirementsWith = (adapters: readonly Adapter[]) => Requirements;

/** One model's adapters, and which of them its next plans carry. adapter-room.ts makes that choice. */
export class CarriedAdapters {
  /** Oldest first. */
  all: readonly Adapter[] = [];
  carried: readonly Adapter[] = [];
  private requirementsWith: RequirementsWith;

  /** `requirements` count the memory of the carried adapters. */
  constructor(public requirements: Requirements) {
    this.requirementsWith = () => requirements;
  }

  /** Those that the nodes have no memory for. */
  get leftOut(): Adapter[] {
    return this.all.filter((adapter) => !this.carried.includes(adapter));
  }

  set(all: readonly Adapter[], requirementsWith: RequirementsWith): void {
    this.all = all;
    this.requirementsWith = requirementsWith;
    this.carry(all);
  }

  carry(some: readonly Adapter[]): void {
    this.carried = some;
    this.requirements = this.requirementsWith(some);
  }

  leavesOut(fingerprint: string | undefined): boolean {
    return this.leftOut.some((adapter) => adapter.fingerprint === fingerprint);
  }

  /** Whether a plan has exactly the adapters that a new one would. */
  match({ adapters }: Plan): boolean {
    const summary = (some: readonly Adapter[]): string => some.map(({ fingerprint }) => fingerprint).join();
    return summary(adapters) === summary(this.carried);
  }
}
