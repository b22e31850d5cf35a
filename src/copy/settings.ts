// Copying what a store has beside its runs: the limits of its groups, and its schedules.
//
// Neither is dated, so nothing tells which store's is the later decision. Unless the copy overwrites, it only adds what
// the target lacks, and names what differs.

import { isDeepStrictEqual } from "node:util";
import { transferOf } from "../api/transfer.js";
import { isSameValue } from "../core/data/encode.js";
import type { Limits, StoredLimits } from "../core/queue/limits.js";
import type { Schedule, ScheduleChange } from "../core/queue/schedules.js";
import { stateOf } from "../core/queue/state.js";
import type { Run } from "../core/runs/run.js";
import { type Route, requireTransfer } from "./route.js";

export interface CopiedSetting {
  readonly kind: "limits" | "schedule";
  /** A group, a prefix of groups, or a schedule's name. */
  readonly name: string;
  /** `paused` is a schedule that fires in the source and not in the target. `differs` keeps the target's own. */
  readonly outcome: "copied" | "paused" | "differs";
}

const appliesTo = (name: string, group: string): boolean =>
  name === group || (name.endsWith("*") && group.startsWith(name.slice(0, -1)));

const definitionOf = ({ cron, timeZone, run, options, missed, overlap }: Schedule) => ({
  cron,
  timeZone,
  run,
  options,
  missed,
  overlap,
});

export class SettingsCopy {
  readonly results: CopiedSetting[] = [];
  /** By group, so that no run of it is written before its limits are. */
  private readonly copies = new Map<string, Promise<void>>();
  private readonly unwritten: Map<string, Limits>;
  private lastCopy = Promise.resolve();

  private constructor(
    private readonly route: Route,
    limits: StoredLimits,
    private readonly schedules: readonly Schedule[],
  ) {
    this.unwritten = new Map(Object.entries(limits));
  }

  /** Call it before any run is read, so that a schedule never counts a tick as fired whose run the copy has missed. */
  static async read(route: Route): Promise<SettingsCopy> {
    const { from, wait } = route;
    // A store that a program has implemented itself may have neither.
    if (!transferOf(from)) return new SettingsCopy(route, {}, []);
    return new SettingsCopy(route, await from.getLimits(wait), await from.listSchedules(wait));
  }

  copyAllLimits(): Promise<void> {
    return this.copyLimits([...this.unwritten.keys()]);
  }

  /** Without them, the target's workers would start a run that a pause or a limit holds back in the source. */
  copyLimitsOf(run: Run): Promise<void> {
    const group = stateOf(run).queue?.group ?? run.flowName;
    if (!this.copies.has(group)) {
      this.lastCopy = this.lastCopy.then(() =>
        this.copyLimits([...this.unwritten.keys()].filter((name) => appliesTo(name, group))),
      );
      this.copies.set(group, this.lastCopy);
    }
    return this.copies.get(group) as Promise<void>;
  }

  private async copyLimits(names: readonly string[]): Promise<void> {
    if (names.length === 0) return;
    const { to, wait, overwrite } = this.route;
    let results: CopiedSetting[] = [];
    const change = (stored: StoredLimits): StoredLimits => {
      const all = new Map(Object.entries(stored));
      results = [];
      for (const name of names) {
        const [ours, theirs] = [this.unwritten.get(name) as Limits, all.get(name)];
        const next = overwrite ? ours : { ...ours, ...theirs };
        all.set(name, next);
        if (!isDeepStrictEqual(next, ours)) results.push({ kind: "limits", name, outcome: "differs" });
        else if (!isDeepStrictEqual(next, theirs)) results.push({ kind: "limits", name, outcome: "copied" });
      }
      return Object.fromEntries(all);
    };
    await requireTransfer(to).changeLimits(change, wait);
    for (const name of names) this.unwritten.delete(name);
    this.results.push(...results);
  }

  /** A schedule arrives paused unless `fire` is set, or a backup with a worker would do the source's work again. */
  async copySchedules(fire: boolean): Promise<void> {
    const { to, wait, overwrite } = this.route;
    for (const ours of this.schedules) {
      let outcome: CopiedSetting["outcome"] | undefined;
      // biome-ignore lint/correctness/useYield: every change is a generator, and this one needs no facts.
      const change: ScheduleChange = function* (theirs) {
        const isAlike = theirs !== undefined && isSameValue(definitionOf(ours), definitionOf(theirs));
        if (theirs && !isAlike && !overwrite) {
          outcome = "differs";
          return theirs;
        }
        const paused = (theirs?.paused ?? true) && (ours.paused || !fire);
        // A target that fires the schedule itself knows best which ticks it has had.
        const next = isAlike && !theirs.paused ? theirs : { ...ours, paused };
        const isChanged = !isAlike || theirs.paused !== paused;
        outcome = paused && !ours.paused ? "paused" : isChanged ? "copied" : undefined;
        return isSameValue(next, theirs) ? theirs : next;
      };
      await requireTransfer(to).changeSchedule(ours.name, change, wait);
      if (outcome) this.results.push({ kind: "schedule", name: ours.name, outcome });
    }
  }
}
