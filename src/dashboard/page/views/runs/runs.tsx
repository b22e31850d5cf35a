// The list of runs.

import { useRead } from "../../live.js";
import { showDialog } from "../../parts/dialog.js";
import { Icon } from "../../parts/icon.js";
import { RunTable } from "../../parts/run-table.js";
import { Empty, Loaded } from "../../parts/states.js";
import { hrefWith, paramsOf, queryOf } from "../../route.js";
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
            <button type="button" onClick={() => showDialog(<BulkDialog action="retry" filter={filter} />)}>
              <Icon name="retry" /> Retry all…
            </button>
            <button type="button" onClick={() => showDialog(<BulkDialog action="cancel" filter={filter} />)}>
              <Icon name="ban" /> Cancel all…
            </button>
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
                  {pages.length > 0 && (
                    <a class="button" href={hrefWith({ page: pages.slice(0, -1) })}>
                      Previous
                    </a>
                  )}
                  {cursor && !reading.isStale && (
                    <a class="button" href={hrefWith({ page: [...pages, cursor] })} onClick={() => scrollTo(0, 0)}>
                      Next
                    </a>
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
