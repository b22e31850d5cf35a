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
