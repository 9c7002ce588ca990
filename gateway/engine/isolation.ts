/**
 * A node that dies takes every model's steps with it. So while one engine tests a suspect, the others send nothing,
 * and a crash is then known to be that suspect's.
 */
export class Isolation {
  private holder: object | undefined;
  private readonly waiting = new Map<object, () => void>();

  isHeldBy(engine: object): boolean {
    return this.holder === engine;
  }

  /** Whether the engine may send steps now. If not, `retry` is called when it may try again. */
  permits(engine: object, hasSuspect: boolean, retry: () => void): boolean {
    if (hasSuspect) this.holder ??= engine;
    else this.release(engine);
    if (this.holder === undefined || this.holder === engine) return true;
    this.waiting.set(engine, retry);
    return false;
  }

  release(engine: object): void {
    if (this.holder !== engine) return;
    this.holder = undefined;
    const retries = [...this.waiting.values()];
    this.waiting.clear();
    for (const retry of retries) retry();
  }
}
