// Turns tables of plain functions into the methods of a store or a back end.

import { checkRunId, type RunId } from "../core/index.js";
import { wrapAll } from "../core/wrap-all.js";
import type { Caller, Mode, Result } from "./backend.js";

/** Functions that all have this first parameter, and give this kind of result. */
type Table<First, Gives> = Record<string, (first: First, ...rest: never[]) => Gives>;
export type Rest<F> = F extends (first: never, ...rest: infer A) => unknown ? A : never;

/** Gives each function its first argument. */
export const bindAll = <S, T extends Table<S, unknown>>(first: S, table: T) =>
  wrapAll<{ [K in keyof T]: (...args: Rest<T[K]>) => ReturnType<T[K]> }>(table, (method) => method.bind(null, first));

/** Makes each function a public call of its name. */
export const storeCalls = <M extends Mode, T extends Table<never, Result<M, unknown>>>(call: Caller<M>, table: T) =>
  wrapAll<T>(
    table,
    (method, name) =>
      (...args) =>
        call(name, undefined, () => method(...args)),
  );

/** The same for calls that begin with a run's id, which is checked here. */
export const runCalls = <M extends Mode, T extends Table<RunId, Result<M, unknown>>>(call: Caller<M>, table: T) =>
  wrapAll<{ [K in keyof T]: (runId: string, ...rest: Rest<T[K]>) => ReturnType<T[K]> }>(
    table,
    (method, name) =>
      (runId, ...rest) =>
        call(name, runId, () => method(checkRunId(runId), ...rest)),
  );
