// The facts that a decision in `core/queue/` may ask about a locked run.

import { quote, type RunId } from "../../core/index.js";
import type { Asking, Decide, Facts, Line, Outcome, OwnerFact } from "../../core/queue/facts.js";
import { outcomeOf } from "../../core/queue/outcome.js";
import type { MessagePositions, Substatus } from "../../core/queue/state.js";
import type { CancelRequest } from "../../core/queue/transitions.js";
import type { CheckedRun } from "../../core/runs/run.js";
import type { Row, Sql } from "../connection/connection.js";
import { IS_UNEXPIRED, literal, NOW, treesAbove, unfinishedChildrenOf } from "../connection/sql-text.js";
import { isProvenDead, LOCAL_PROCESS } from "../dead-owners.js";
import { columnKey, reasonOf, runColumns } from "../rows.js";
import { decodeRequest, REQUEST_COLUMNS } from "../runs/cancel-requests.js";
import { nextMessage } from "../runs/inbox.js";

/** Makes a promise the answer to a question. `answer` awaits it. */
export function* ask<T>(work: Promise<T>): Asking<T> {
  return (yield work) as T;
}

export async function answer<T>(asking: Asking<T>): Promise<T> {
  let step = asking.next();
  while (!step.done) {
    step = await (step.value as Promise<unknown>).then(
      (fact) => asking.next(fact),
      (error) => asking.throw(error),
    );
  }
  return step.value;
}

function* unknown(): Asking<never> {
  return (yield) as never;
}

/** The outcome of a decision, if it asks for no fact. */
export function withoutFacts(decide: Decide, stored: CheckedRun | undefined, now: number): Outcome | undefined {
  const facts: Facts = {
    now,
    owner: unknown,
    cancelRequest: unknown,
    cancelledTree: unknown,
    parent: unknown,
    hasMessage: unknown,
    unfinishedChildren: unknown,
    line: unknown,
  };
  const step = outcomeOf(decide, stored, facts).next();
  return step.done ? step.value : undefined;
}

/** Locks a run and its lease, and selects a `LockedRow`. The second statement sees what was committed during the wait. */
export function lockAndRead(schema: string, id: RunId, withRun: boolean): string {
  return `SELECT ${schema}.lock_run(${literal(id)});
    SELECT ${NOW}, to_json(lease), to_json(request) ${withRun ? `, ${runColumns(schema)}` : ""}
    FROM (VALUES (${literal(id)})) wanted (run_id) LEFT JOIN ${schema}.runs USING (run_id)
    LEFT JOIN (SELECT pid, host, fence::text, ${IS_UNEXPIRED} AS "isUnexpired", (${LOCAL_PROCESS})::text AS process
      FROM ${schema}.leases WHERE run_id = ${literal(id)} FOR UPDATE) lease ON true
    LEFT JOIN (SELECT ${REQUEST_COLUMNS} FROM ${schema}.cancels WHERE run_id = ${literal(id)}) request ON true`;
}

export type LockedRow = readonly [now: string, lease: string | null, request: string | null, ...run: (string | null)[]];

export interface Lease {
  readonly pid: number;
  readonly host: string;
  /** Null once it has been taken from its owner. The lease then only marks the run for recovery. */
  readonly fence: string | null;
  readonly isUnexpired: boolean;
  readonly process: string | null;
}

function ownerOf({ pid, host, isUnexpired, process }: Lease): OwnerFact {
  const isDead = isUnexpired && isProvenDead(pid, process);
  const fate = isDead ? "has ended" : isUnexpired ? "holds a lease" : "let its lease run out";
  return { isAlive: isUnexpired && !isDead, description: `pid ${pid} on ${quote(host)} ${fate}` };
}

export class LockedFacts implements Facts {
  /** By the server's clock. */
  readonly now: number;
  readonly lease?: Lease;
  readonly request?: CancelRequest;
  /** The root of the tree that `cancelledTree` has found. */
  root?: RunId;
  /** What `line` has found. */
  knownLine?: Line;
  private judged?: OwnerFact;

  constructor(
    readonly sql: Sql,
    private readonly schema: string,
    private readonly id: RunId,
    [now, lease, request]: LockedRow,
  ) {
    this.now = Number(now);
    this.lease = lease === null ? undefined : JSON.parse(lease);
    this.request = decodeRequest(request);
  }

  owner(): Asking<OwnerFact | undefined> {
    this.judged ??= this.lease && ownerOf(this.lease);
    return ask(Promise.resolve(this.judged));
  }

  cancelRequest(): Asking<CancelRequest | undefined> {
    return ask(Promise.resolve(this.request));
  }

  *cancelledTree(): Asking<CancelRequest | undefined> {
    const [tree] = yield* this.rows(`${treesAbove(this.schema, "$1")} LIMIT 1`);
    this.root = tree?.[0] as RunId | undefined;
    return tree && { reason: reasonOf(tree[1]) };
  }

  *parent(): Asking<{ status: unknown; substatus?: Substatus } | undefined> {
    const { schema } = this;
    const [parent] = yield* this.rows(`SELECT status, substatus FROM ${schema}.runs
      WHERE run_id = (SELECT parent FROM ${schema}.runs WHERE run_id = $1)
        AND NOT EXISTS (SELECT FROM ${schema}.leases WHERE leases.run_id = runs.run_id)`);
    return parent && { status: parent[0], substatus: (parent[1] ?? undefined) as Substatus | undefined };
  }

  *hasMessage(names: readonly string[], consumed: MessagePositions | undefined): Asking<boolean> {
    return (yield* ask(nextMessage(this.sql, this.schema, this.id, names, consumed))) !== undefined;
  }

  *unfinishedChildren(among?: readonly string[]): Asking<number> {
    const children = unfinishedChildrenOf(this.schema, "$1");
    const asked = among
      ? this.rows(`${children} WHERE run_id = ANY ($2)`, among.map(columnKey))
      : this.rows(`${children} LIMIT 1`);
    return (yield* asked).length;
  }

  *line(exclusive: string): Asking<Line> {
    const text = `SELECT ${this.schema}.read_line($1, $2) FROM ${this.schema}.lock_name('line ' || $2)`;
    this.knownLine = JSON.parse((yield* this.rows(text, columnKey(exclusive)))[0]?.[0] as string) as Line;
    return this.knownLine;
  }

  /** `$1` is the run's id. */
  private rows(text: string, ...values: unknown[]): Asking<Row[]> {
    return ask(this.sql(text, [this.id, ...values]));
  }
}
