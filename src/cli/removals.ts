// How `rm`, `prune` and `policy` tell what went and what stayed.

import { count, plural } from "../admin/format.js";
import type { PruneResult } from "../index.js";
import { aligned, type Cell } from "./table.js";
import { print, printJson } from "./terminal.js";
import { safe } from "./text.js";

export async function printRemovals(
  result: PruneResult,
  { dryRun = false, json = false },
  verb: "remove" | "archive" = "remove",
): Promise<void> {
  if (json) return printJson({ ...result, dryRun });
  const { removed, kept } = result;
  const [gone, stays] = dryRun ? [`would ${verb}`, "would keep"] : [`${verb}d`, "kept"];
  const rows: Cell[][] = [
    ...removed.map((runId): Cell[] => [[gone, "red"], safe(runId)]),
    ...kept.map(({ runId, detail }): Cell[] => [[stays, "yellow"], safe(runId), safe(detail)]),
  ];
  await print(await aligned(rows));
  if (rows.length === 0) await print([`Nothing to ${verb}.`]);
  if (rows.length <= 1) return;
  const rest = kept.length > 0 ? ` and ${dryRun ? "keep" : "kept"} ${count(kept.length)}` : "";
  await print([`${gone.charAt(0).toUpperCase() + gone.slice(1)} ${plural(removed.length, "run")}${rest}.`]);
}

/** Names a few of the runs, for a question. */
export function nameRuns(ids: readonly string[]): string {
  return ids.length <= 3 ? ids.join(", ") : `${plural(ids.length, "run")} (${ids.slice(0, 2).join(", ")}, …)`;
}
