// Many calls may share one signal, and Node prints a warning at its eleventh listener. So they share one listener too.
type Reactions = Set<() => void>;

const reactionsTo = new WeakMap<AbortSignal, { reactions: Reactions; listener: () => void }>();

/** Calls `react` when the signal aborts, unless the returned function was called first. */
export function whenAborted(signal: AbortSignal | undefined, react: () => void): () => void {
  if (!signal) return () => undefined;
  const { reactions, listener } = reactionsTo.get(signal) ?? listenTo(signal);
  reactions.add(react);
  return () => {
    if (!reactions.delete(react) || reactions.size > 0) return;
    signal.removeEventListener("abort", listener);
    reactionsTo.delete(signal);
  };
}

function listenTo(signal: AbortSignal): { reactions: Reactions; listener: () => void } {
  const reactions: Reactions = new Set();
  const listener = (): void => {
    for (const react of reactions) react();
  };
  signal.addEventListener("abort", listener);
  reactionsTo.set(signal, { reactions, listener });
  return { reactions, listener };
}

/** An `AbortController` that makes its signal only if somebody reads it, which takes longer than most steps do. */
export class LazyAbortController {
  aborted = false;
  reason: unknown;
  /** Called before the signal's listeners. */
  onAbort?: () => void;
  private controller?: AbortController;

  get signal(): AbortSignal {
    this.controller ??= new AbortController();
    if (this.aborted) this.controller.abort(this.reason);
    return this.controller.signal;
  }

  abort(reason?: unknown): void {
    if (this.aborted) return;
    this.aborted = true;
    this.reason = reason;
    this.onAbort?.();
    this.controller?.abort(reason);
  }
}
