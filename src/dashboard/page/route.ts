// What the page shows is all in the address's fragment, as in `#/runs?status=failed`.

import { Shared } from "./shared-state.js";

type Param = string | number | boolean | undefined;
export type Params = Readonly<Record<string, Param | readonly Param[]>>;

export interface Route {
  readonly view: string;
  readonly runId: string | undefined;
  readonly params: URLSearchParams;
}

export function queryOf(params: Params): string {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(params))
    for (const each of [value].flat()) if (each !== undefined) query.append(name, String(each));
  return query.toString();
}

export const paramsOf = (query: URLSearchParams): Params =>
  Object.fromEntries([...query.keys()].map((name) => [name, query.getAll(name)]));

export function href(path: string, params: Params = {}): string {
  const query = queryOf(params);
  return `#/${path}${query && `?${query}`}`;
}

/** A run's id needs no escapes. A parent's id may be any text, and then names no run. */
export const runHref = (runId: string, params?: Params): string => href(`runs/${runId.replace(/[/?]/g, "_")}`, params);

export function parseRoute(): Route {
  const [, view = "", runId, query] = /^#\/([^/?]*)(?:\/([^?]+))?\/?(?:\?(.*))?$/.exec(location.hash) ?? [];
  return { view, runId, params: new URLSearchParams(query) };
}

export const route = new Shared(parseRoute());

/** The present address with some parameters changed. */
export function hrefWith(changes: Params): string {
  const { view, runId, params } = route.value;
  return href(runId === undefined ? view : `${view}/${runId}`, { ...paramsOf(params), ...changes });
}

/** With `replace`, Back skips the present address. */
export function go(address: string, { replace = false } = {}): void {
  history[replace ? "replaceState" : "pushState"](null, "", address);
  route.set(parseRoute());
}
