// Finding and paging in a list whose place is kept in the address.

import type { ComponentChildren } from "preact";
import { count } from "../../../admin/format.js";
import type { Reading } from "../live.js";
import { go, hrefWith, type Params, route } from "../route.js";
import { Empty, Loaded } from "./states.js";
import { type Column, Table } from "./table.js";

export function FindField({ label, param }: { label: string; param: string }) {
  const find = (text: string): void => go(hrefWith({ [param]: text || undefined, skip: undefined }), { replace: true });
  return (
    <input
      type="search"
      aria-label={label}
      placeholder={label}
      value={route.value.params.get(param) ?? ""}
      onInput={(event) => find(event.currentTarget.value)}
    />
  );
}

/** A link that looks like a button. Without an address it is left out. */
export function PageLink({ title, to, onClick }: { title: string; to: Params | false; onClick?(): void }) {
  return (
    to && (
      <a class="button" href={hrefWith(to)} onClick={onClick}>
        {title}
      </a>
    )
  );
}

export function Pager({ matching, pageSize }: { matching: number; pageSize: number }) {
  const skip = Number(route.value.params.get("skip") ?? 0);
  if (skip === 0 && matching <= pageSize) return null;
  const at = (to: number) => ({ skip: Math.max(0, to) || undefined });
  const hasNext = skip + pageSize < matching;
  return (
    <nav class="pager" aria-label="Pages">
      <span>
        {count(Math.min(skip + 1, matching))} to {count(Math.min(skip + pageSize, matching))} of {count(matching)}
      </span>
      <PageLink title="Previous" to={skip > 0 && at(skip - pageSize)} />
      <PageLink title="Next" to={hasNext && at(skip + pageSize)} />
      <PageLink title="Last" to={hasNext && at(Math.floor((matching - 1) / pageSize) * pageSize)} />
    </nav>
  );
}

interface DirectoryProps<Row> {
  title: string;
  /** What one row is, such as "group". */
  noun: string;
  reading: Reading<{ rows: Row[]; total: number; matching: number; pageSize: number }>;
  columns: Column[];
  row(row: Row): ComponentChildren;
  /** Shown while there are none at all. */
  children: ComponentChildren;
}

/** A view that is one table of named things. */
export function Directory<Row>({ title, noun, reading, columns, row, children }: DirectoryProps<Row>) {
  return (
    <>
      <div class="heading">
        <h1>{title}</h1>
        {Boolean(reading.data?.total) && <FindField label={`Find a ${noun}`} param="q" />}
      </div>
      <div class="card scrolls">
        <Loaded reading={reading}>
          {({ rows, total, matching, pageSize }) => {
            if (total === 0) return children;
            if (matching === 0) return <Empty icon="search" title={`No ${noun}s match`} />;
            return (
              <>
                <Table look="roomy" columns={columns}>
                  {rows.map(row)}
                </Table>
                <Pager matching={matching} pageSize={pageSize} />
              </>
            );
          }}
        </Loaded>
      </div>
    </>
  );
}
