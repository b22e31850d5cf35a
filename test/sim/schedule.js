// Schedules and worlds as plain data, so that fast-check can shrink them. play.js gives them their meaning.
import fc from "fast-check";

/** Unlike `fc.nat`, as likely to give any number as another. It still shrinks towards 0. */
const below = (limit) => fc.noBias(fc.nat(limit - 1));
const oneOf = (...values) => below(values.length).map((index) => values[index]);
const rarely = oneOf(false, false, false, true);
const seeds = below(2 ** 30);

/** Single events, for `explore`. A process that oversleeps is suspended for longer than a lease. */
export const KILL = { kill: "gone" };
export const OVERSLEEP = { suspendMs: 31_000 };
export const FAULT = { fail: "EIO", times: 1 };
export const POWER_CUT = { powerCut: 0 };

export const KILLS = fc.record({ kill: oneOf("gone", "zombie", "replaced") }, { noNullPrototype: true });
export const SUSPENSIONS = oneOf(50, 2500, 31_000, 31_000, 61_000).map((suspendMs) => ({ suspendMs }));
export const CLOCK_JUMPS = oneOf(-1000, 40_000, -40_000, 3_600_000, -3_600_000).map((jumpMs) => ({ jumpMs }));
export const POWER_CUTS = seeds.map((powerCut) => ({ powerCut }));
export const FAULTS = fc
  .tuple(oneOf("EIO", "ENOSPC", "EMFILE", "EPERM", "EBUSY"), oneOf(1, 1, 1, 2, 6, 40))
  .map(([fail, times]) => ({ fail, times }));

/**
 * A move lets one task run until it is just before, or just after, its `count`th call of one kind; then an event may
 * hit it. Races sit next to the calls that change names, so counting by kind reaches them far more often than
 * counting steps would. `events` lists the kinds of event that may happen, and `reach` is the highest count. Each
 * pattern in `focus` is one more kind: the calls that name a path which matches it.
 */
export function schedules({ events = [], maxMoves = 12, reach = 4, focus = [] } = {}) {
  const none = { arbitrary: fc.constant(undefined), weight: 2 * events.length || 1 };
  const move = fc.record(
    {
      task: below(12),
      stopAt: oneOf(
        "any",
        "any",
        "change",
        "change",
        "unlink",
        "rename",
        "link",
        "open",
        "write",
        "end",
        ...focus,
        ...focus,
        ...focus,
      ),
      count: fc.tuple(below(reach), oneOf(reach, 2)).map(([count, limit]) => (count % limit) + 1),
      skip: oneOf(0, 0, 0, 0, 1, 2, 3, 5, 8),
      after: oneOf(false, false, true),
      event: fc.noBias(fc.oneof(none, ...events.map((arbitrary) => ({ arbitrary, weight: 1 })))),
    },
    { noNullPrototype: true },
  );
  const moves = fc.noBias(fc.array(move, { maxLength: maxMoves, size: "max" }));
  return fc.record({ moves, seed: seeds }, { noNullPrototype: true });
}

/** The options of a `World`. Those in `fixed` are not varied. */
export function worlds(fixed = {}) {
  const varied = {
    platform: oneOf("linux", "linux", "linux", "darwin", "win32"),
    caseBlind: rarely,
    zeroInodes: rarely,
    noLinks: rarely,
    shortIo: rarely,
    inPlace: oneOf(true, true, true, false),
    tickMs: oneOf(0, 4, 10),
    seed: seeds,
  };
  return fc.record(varied).map((options) => ({ ...options, ...fixed }));
}
