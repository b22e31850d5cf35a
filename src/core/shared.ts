// State for all copies of this package in one thread: two bundles, two versions, or one in each `vm` context.
import vm from "node:vm";

/** It hangs on a built-in module, since each context has its own `globalThis`, and under Jest its own `process`. */
export function sharedByThread<T>(name: string, make: () => T): T {
  const shared = vm as unknown as Record<symbol, T>;
  const key = Symbol.for(`runstore.${name}`);
  shared[key] ??= make();
  return shared[key];
}
