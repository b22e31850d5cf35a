// Links to runs.

import { count } from "../../../admin/format.js";
import { href, type Params, runHref } from "../route.js";
import { NumberCell } from "./table.js";

/** A table's cell with a number of runs, which leads to their list. */
export function CountCell({ runs, filter }: { runs: number; filter: Params }) {
  return <NumberCell>{runs > 0 && <a href={href("runs", filter)}>{count(runs)}</a>}</NumberCell>;
}

const MAX_LINKS = 3;

export function RunLinks({ ids, total = ids.length }: { ids: readonly string[]; total?: number }) {
  const shown = ids.slice(0, MAX_LINKS);
  return (
    <span class="run-links">
      {shown.map((id) => (
        <a key={id} href={runHref(id)}>
          {id}
        </a>
      ))}
      {total > shown.length && <span class="faint">and {count(total - shown.length)} more</span>}
    </span>
  );
}
