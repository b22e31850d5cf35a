// The list of runs.

import { useRead } from "../../live.js";
import { Button } from "../../parts/controls.js";
import { showDialog } from "../../parts/dialog.js";
import { PageLink } from "../../parts/paging.js";
import { RunTable } from "../../parts/run-table.js";
import { Empty, Loaded } from "../../parts/states.js";
import { paramsOf, queryOf } from "../../route.js";
import { NoRuns } from "../overview.js";
import { BulkDialog } from "./bulk.js";
import { Filters } from "./filters.js";

export function Runs({ params, readOnly }: { params: URLSearchParams; readOnly: boolean }) {
  // The address holds the cursor of each page up to this one, so that there is a way back.
  const { page: _, ...filter } = paramsOf(params);
  const pages = params.getAll("page");
  const isFiltered = queryOf(filter) !== "";
  // A search reads every run that the filters select.
  const reading = useRead("runs", { ...filter, cursor: pages.at(-1) }, params.has("q") ? "once" : "live");
  const mayChange = !readOnly && isFiltered && Boolean(reading.data?.rows.length);
  return (
    <>
      <div class="heading">
        <h1>Runs</h1>
        {mayChange && (
          <div class="actions">
            <Button
              icon="retry"
              label="Retry all…"
              onClick={() => showDialog(<BulkDialog action="retry" filter={filter} />)}
            />
            <Button
              icon="ban"
              label="Cancel all…"
              onClick={() => showDialog(<BulkDialog action="cancel" filter={filter} />)}
            />
          </div>
        )}
      </div>
      <Filters params={params} />
      <div class="card">
        <Loaded reading={reading}>
          {({ rows, cursor }) => (
            <>
              {rows.length > 0 ? (
                <RunTable rows={rows} />
              ) : isFiltered || pages.length > 0 ? (
                <Empty icon="search" title="No runs match">
                  {params.has("q") && <p>A search looks at a run's values, but not into its outputs or events.</p>}
                  <a href="#/runs">Show all runs</a>
                </Empty>
              ) : (
                <NoRuns />
              )}
              {(cursor || pages.length > 0) && (
                <nav class="pager" aria-label="Pages">
                  <span>Page {pages.length + 1}</span>
                  <PageLink title="Previous" to={pages.length > 0 && { page: pages.slice(0, -1) }} />
                  {cursor && !reading.isStale && (
                    <PageLink title="Next" to={{ page: [...pages, cursor] }} onClick={() => scrollTo(0, 0)} />
                  )}
                </nav>
              )}
            </>
          )}
        </Loaded>
      </div>
    </>
  );
}
