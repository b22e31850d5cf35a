// Times that keep up with the clock.

import { ago, duration, timestamp } from "../../../admin/format.js";
import { Shared, useShared } from "../shared-state.js";

const seconds = new Shared(0);
setInterval(() => seconds.set(seconds.value + 1), 1000);

export function useNow(): number {
  useShared(seconds);
  return Date.now();
}

/** Such as "3m ago" or "in 2h". */
export function When({ time }: { time: number }) {
  return <time title={timestamp(time)}>{ago(time, useNow())}</time>;
}

/** Without `end`, until now. */
export function Elapsed({ start, end }: { start: number; end?: number }) {
  const now = useNow();
  return <>{duration((end ?? now) - start)}</>;
}
