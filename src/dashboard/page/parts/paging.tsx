// Finding and paging in a list whose place is kept in the address.

import { count } from "../../../admin/format.js";
import { go, hrefWith, route } from "../route.js";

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

export function Pager({ matching, pageSize }: { matching: number; pageSize: number }) {
  const skip = Number(route.value.params.get("skip") ?? 0);
  if (skip === 0 && matching <= pageSize) return null;
  const link = (title: string, to: number) => (
    <a class="button" href={hrefWith({ skip: Math.max(0, to) || undefined })}>
      {title}
    </a>
  );
  return (
    <nav class="pager" aria-label="Pages">
      <span>
        {count(Math.min(skip + 1, matching))} to {count(Math.min(skip + pageSize, matching))} of {count(matching)}
      </span>
      {skip > 0 && link("Previous", skip - pageSize)}
      {skip + pageSize < matching && link("Next", skip + pageSize)}
      {skip + pageSize < matching && link("Last", Math.floor((matching - 1) / pageSize) * pageSize)}
    </nav>
  );
}
