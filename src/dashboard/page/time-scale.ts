// The waterfall's axis. A day's wait for an approval would leave no room for the steps, so long waits are folded.

export type Stretch = readonly [start: number, end: number];

export interface TimeScale {
  /** From 0 to 1. */
  placeOf(time: number): number;
  timeAt(place: number): number;
  readonly folds: readonly Stretch[];
}

/** A wait is drawn at most this long, as a share of all the work. */
const MAX_WAIT_SHARE = 0.25;
/** Nobody minds a shorter wait. */
const MIN_FOLD_MS = 1000;

function gapsIn([first, last]: Stretch, work: readonly Stretch[]): Stretch[] {
  const gaps: Stretch[] = [];
  let reached = first;
  for (const [start, end] of [...work.toSorted((a, b) => a[0] - b[0]), [last, last] as const]) {
    if (start > reached) gaps.push([reached, start]);
    reached = Math.max(reached, end);
  }
  return gaps;
}

export function timeScale(whole: Stretch, work: readonly Stretch[]): TimeScale {
  const [first, last] = whole;
  const gaps = gapsIn(whole, work);
  const workMs = gaps.reduce((left, [start, end]) => left - (end - start), last - first);
  const foldedMs = workMs * MAX_WAIT_SHARE;
  const folds = workMs > 0 ? gaps.filter(([start, end]) => end - start > Math.max(2 * foldedMs, MIN_FOLD_MS)) : [];

  function drawnUpTo(time: number): number {
    let drawn = time - first;
    for (const [start, end] of folds) {
      const share = Math.min(1, Math.max(0, (time - start) / (end - start)));
      drawn -= share * (end - start - foldedMs);
    }
    return drawn;
  }
  const length = drawnUpTo(last) || 1;
  const placeOf = (time: number): number => Math.min(1, Math.max(0, drawnUpTo(time) / length));

  function timeAt(place: number): number {
    let [low, high] = whole;
    for (let step = 0; step < 50; step++) {
      const middle = (low + high) / 2;
      [low, high] = placeOf(middle) < place ? [middle, high] : [low, middle];
    }
    return Math.round(high);
  }
  return { placeOf, timeAt, folds };
}
