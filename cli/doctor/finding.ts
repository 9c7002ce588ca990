export interface Finding {
  /** Only `fail` makes the command fail. */
  readonly verdict: "ok" | "note" | "fail";
  readonly topic: string;
  readonly text: string;
  readonly cure?: string;
}
