import type { CancelTimer, Clock } from "../clock.js";

/**
 * The context that a model takes requests for. One that follows memory is cut when a node is lost, but the node may
 * soon be back. So the longer one holds for a while, and the requests that need it wait.
 */
export class AdvertisedContext {
  private servedTokens = 0;
  private cancel: CancelTimer | undefined;

  constructor(
    private readonly deployment: { readonly contextTokens: number },
    private readonly clock: Clock,
    private readonly graceMs: number,
    private readonly onCut: () => void,
  ) {}

  get tokens(): number {
    return Math.max(this.servedTokens, this.deployment.contextTokens);
  }

  /** Call it only while some replica serves. */
  review(): void {
    const { contextTokens } = this.deployment;
    if (contextTokens >= this.servedTokens) {
      this.stop();
      this.servedTokens = contextTokens;
      return;
    }
    this.cancel ??= this.clock.after(this.graceMs, () => {
      this.cancel = undefined;
      this.servedTokens = this.deployment.contextTokens;
      this.onCut();
    });
  }

  stop(): void {
    this.cancel?.();
    this.cancel = undefined;
  }
}
