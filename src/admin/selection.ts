// Choosing runs by statuses and substatuses alike.

import type { Query, RunStore, RunSummary, Status, Substatus } from "../index.js";

export const STATUSES: readonly Status[] = ["running", "completed", "failed", "paused", "blocked"];

/** The status that each substatus refines. */
export const REFINED: Record<Substatus, Status> = {
  queued: "paused",
  waiting: "blocked",
  cancelled: "failed",
  expired: "failed",
  crashed: "failed",
};

export const SUBSTATUSES = Object.keys(REFINED) as Substatus[];

export type State = Status | Substatus;

const isSubstatus = (state: State): state is Substatus => Object.hasOwn(REFINED, state);

/** The runs that the filters choose. A list such as `running,queued` means either, which no single query can say. */
export class Selection {
  /** Together they select the chosen runs, each once. There are one or two. */
  readonly queries: readonly Query[];
  /** Selects all the chosen runs, and maybe some that `has` rules out. */
  readonly superset: Query;

  constructor(
    private readonly store: RunStore,
    private readonly base: Query,
    private readonly states?: readonly State[],
  ) {
    const status = states?.filter((state): state is Status => !isSubstatus(state));
    const substatus = states?.filter(isSubstatus).filter((state) => !status?.includes(REFINED[state])) ?? [];
    const isMixed = status !== undefined && status.length > 0 && substatus.length > 0;
    const only = substatus.length > 0 ? { ...base, substatus } : { ...base, status };
    this.queries = isMixed ? [{ ...base, status }, only] : [only];
    this.superset = isMixed ? { ...base, status: [...status, ...substatus.map((state) => REFINED[state])] } : only;
  }

  has({ status, substatus }: RunSummary): boolean {
    return this.states?.some((state) => state === status || state === substatus) ?? true;
  }

  /** Whether the statuses name this one itself, and not only the status that it refines. */
  names(substatus: Substatus): boolean {
    return this.states?.includes(substatus) ?? false;
  }

  /** Whether a run meets every filter. `has` is enough for one that `superset` has selected. */
  matches(run: RunSummary): boolean {
    const {
      flowName,
      group,
      parentRunId,
      labels = {},
      since = -Infinity,
      until = Infinity,
      orderBy = "updatedAt",
    } = this.base;
    return (
      this.has(run) &&
      (flowName === undefined || run.flowName === flowName) &&
      (group === undefined || run.group === group) &&
      (parentRunId === undefined || (run.parentRunId ?? null) === parentRunId) &&
      Object.entries(labels).every(([key, value]) => run.labels?.[key] === value) &&
      run[orderBy] >= since &&
      run[orderBy] < until
    );
  }

  withAnyParent(): Selection {
    return new Selection(this.store, { ...this.base, parentRunId: undefined }, this.states);
  }

  /** Newest first. */
  async *scan(): AsyncGenerator<RunSummary> {
    for await (const run of this.store.scanRuns(this.superset)) if (this.has(run)) yield run;
  }

  /** The newest. 0 is no limit. */
  async list(limit: number): Promise<{ runs: RunSummary[]; hasMore: boolean }> {
    const pages = await Promise.all(this.queries.map((query) => this.store.listRuns({ ...query, limit })));
    const runs = pages.flatMap((page) => page.runs).sort((a, b) => b.updatedAt - a.updatedAt);
    const hasMore = pages.some(({ cursor }) => cursor) || runs.length > (limit || Infinity);
    return { runs: runs.slice(0, limit || Infinity), hasMore };
  }
}
