/** Turns pushes into an AsyncIterable for one consumer. The producer is responsible for bounding it. */
export class AsyncQueue<T> implements AsyncIterable<T> {
  private items: T[] = [];
  private ending: { error?: unknown } | undefined;
  private wake: (() => void) | undefined;

  push(item: T): void {
    if (this.ending) return;
    this.items.push(item);
    this.wake?.();
  }

  /** The consumer gets what was already pushed, and then the error, if there is one. */
  end(error?: unknown): void {
    this.ending ??= { error };
    this.wake?.();
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<T> {
    while (this.items.length > 0 || !this.ending) {
      if (this.items.length === 0) await new Promise<void>((resolve) => (this.wake = resolve));
      const ready = this.items;
      this.items = [];
      for (const item of ready) yield item;
    }
    if (this.ending.error !== undefined) throw this.ending.error;
  }
}
