import { useLayoutEffect, useState } from "preact/hooks";

/** A value that any part of the page may set, and that redraws the components which use it. */
export class Shared<T> {
  private readonly listeners = new Set<(value: T) => void>();

  constructor(public value: T) {}

  set(value: T): void {
    if (value === this.value) return;
    this.value = value;
    for (const listener of [...this.listeners]) listener(value);
  }

  /** Returns what ends the listening. */
  listen(listener: (value: T) => void): () => void {
    this.listeners.add(listener);
    return () => void this.listeners.delete(listener);
  }
}

export function useShared<T>(shared: Shared<T>): T {
  const [, redraw] = useState<object>();
  useLayoutEffect(() => shared.listen(() => redraw({})), [shared]);
  return shared.value;
}
