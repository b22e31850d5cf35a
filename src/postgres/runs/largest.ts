// The runs that take the most room, and what takes it.

import type { WaitOptions } from "../../core/index.js";
import type { Selection } from "../../core/runs/query.js";
import { largestFirst, type RunPart, type RunSize } from "../../core/runs/size.js";
import { bytesOfRun, decodeSummary, SUMMARY_COLUMNS, type SummaryRow } from "../rows.js";
import type { Store } from "../store/store.js";
import { conditionsOf } from "./list.js";

type BlobRow = [kind: string, name: string, bytes: number];

export async function getLargestRuns({ db }: Store, selection: Selection, wait: WaitOptions): Promise<RunSize[]> {
  const values: unknown[] = [selection.limit > Number.MAX_SAFE_INTEGER ? null : selection.limit];
  const text = `SELECT ${SUMMARY_COLUMNS}, bytes,
      (SELECT json_agg(json_build_array(kind, name, size) ORDER BY name) FROM ${db.schema}.blobs WHERE blobs.run_id = largest.run_id)
    FROM (SELECT ${SUMMARY_COLUMNS}, ${bytesOfRun(db.schema)} AS bytes FROM ${db.schema}.runs
      WHERE (${conditionsOf(selection, values).join(") OR (")}) ORDER BY bytes DESC, updated_at DESC, run_id DESC LIMIT $1) largest
    ORDER BY bytes DESC, updated_at DESC, run_id DESC`;
  return (await db.read(wait, (sql) => sql<SummaryRow>(text, values))).map((row) => {
    const bytes = Number(row[6]);
    const blobs = JSON.parse(row[7] ?? "[]") as BlobRow[];
    const parts = blobs.map(
      ([kind, name, bytes]): RunPart => (kind === "events" ? { kind, bytes } : { kind: "output", name, bytes }),
    );
    parts.push({ kind: "state", bytes: parts.reduce((rest, part) => rest - part.bytes, bytes) });
    return { run: decodeSummary(row), bytes, parts: largestFirst(parts) };
  });
}
