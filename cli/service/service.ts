// What systemd and launchd are each told about a service, and what each must provide.

/** In every unit, so that one which someone else wrote is never replaced or removed. */
export const MARK = "Written by ringlet service install";
export const RESTART_DELAY_SECONDS = 5;

export const SCOPES = ["user", "system"] as const;

/** Enough to find a service and remove it. */
export interface ServiceId {
  readonly name: string;
  /** Which service manager runs it: the user's own, or the machine's. */
  readonly scope: (typeof SCOPES)[number];
}

/** Nothing here is secret. */
export interface Service extends ServiceId {
  readonly argv: readonly string[];
  readonly environment: Readonly<Record<string, string>>;
  readonly stopTimeoutSeconds: number;
}

export interface Step {
  readonly argv: readonly string[];
  readonly needsRoot: boolean;
  readonly mayFail?: boolean;
}

export interface ServiceManager {
  /** The scope in which this user's service starts at boot. */
  defaultScope(isRoot: boolean): ServiceId["scope"];
  /** Where the manager looks for the unit. */
  unitPath(id: ServiceId): string;
  render(service: Service): string;
  /** Once the unit is in place. They also restart a service that is running. */
  startSteps(id: ServiceId): Step[];
  /** Before the unit is removed. */
  stopSteps(id: ServiceId): Step[];
  /** When it starts, and where its log is. */
  describe(id: ServiceId): string[];
}
