// Runs in the order of their families.
import type { RunSummary } from "../index.js";
import { count } from "./format.js";

export interface Branch {
  readonly depth: number;
  /** The lines that lead to it. */
  readonly prefix: string;
  /** A run, or words for the children that are not shown. */
  readonly run: RunSummary | string;
}

/** A fan-out of a thousand must not bury the other families. */
const MAX_CHILDREN = 10;
const MAX_INDENT = 8;

/** Each word with how often it occurs, the commonest first. */
export function byFrequency(words: readonly string[]): string[] {
  const counts = new Map<string, number>();
  for (const word of words) counts.set(word, (counts.get(word) ?? 0) + 1);
  return [...counts].sort(([, a], [, b]) => b - a).map(([word, n]) => `${count(n)} ${word}`);
}

/** Such as "990 completed, 3 failed". */
export const tally = (runs: readonly RunSummary[]): string =>
  byFrequency(runs.map(({ status, substatus }) => substatus ?? status)).join(", ");

export function addTo<T>(lists: Map<string, T[]>, key: string, item: T): void {
  if (!lists.get(key)?.push(item)) lists.set(key, [item]);
}

const urgencyOf = ({ status }: RunSummary): number =>
  ["failed", "running", "blocked", "paused", "completed"].indexOf(status);

export class Forest {
  private readonly children = new Map<string, RunSummary[]>();
  /** The family with the newest chosen run comes first. */
  private readonly roots: RunSummary[] = [];

  /** Holds the chosen runs and their ancestors. With `top`, only the family below that run. */
  constructor(all: ReadonlyMap<string, RunSummary>, chosen: Iterable<RunSummary>, top?: string) {
    const placed = new Set<string>();
    for (const first of chosen) {
      const path = new Set<string>();
      for (let run: RunSummary | undefined = first; run && !placed.has(run.runId); ) {
        placed.add(run.runId);
        path.add(run.runId);
        const { parentRunId }: RunSummary = run;
        // Parents can form a circle, which is cut where it closes.
        const isRoot: boolean = run.runId === top || parentRunId === undefined || path.has(parentRunId);
        const parent: RunSummary | undefined = isRoot ? undefined : all.get(parentRunId as string);
        if (parent) addTo(this.children, parent.runId, run);
        else if (top === undefined || run.runId === top || parentRunId === top) this.roots.push(run);
        run = parent;
      }
    }
  }

  /** Each run before its children, and those oldest first. */
  *walk(condensed: boolean): Generator<Branch> {
    const stack = this.roots
      .toReversed()
      .map((run): Branch & { indent: string } => ({ run, depth: 0, prefix: "", indent: "" }));
    for (let next = stack.pop(); next; next = stack.pop()) {
      const { run, depth, indent } = next;
      yield next;
      const below = typeof run === "string" ? [] : this.shownBelow(run.runId, condensed);
      for (const [slot, child] of below.toReversed().entries()) {
        const deeper = depth < MAX_INDENT ? indent + (slot === 0 ? "  " : "│ ") : indent;
        stack.push({ run: child, depth: depth + 1, prefix: indent + (slot === 0 ? "└ " : "├ "), indent: deeper });
      }
    }
  }

  private shownBelow(runId: string, condensed: boolean): Branch["run"][] {
    const byAge = (a: RunSummary, b: RunSummary) => a.createdAt - b.createdAt || (a.runId < b.runId ? -1 : 1);
    const all = (this.children.get(runId) ?? []).sort(byAge);
    if (!condensed || all.length <= MAX_CHILDREN + 1) return all;
    const ranked = all.toSorted((a, b) => urgencyOf(a) - urgencyOf(b));
    const rest = ranked.splice(MAX_CHILDREN);
    return [...ranked.sort(byAge), `${count(rest.length)} more: ${tally(rest)}`];
  }
}
