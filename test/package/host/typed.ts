// Compiled as an ES module, as CommonJS and for a bundler. A type that had decayed to `any` would fail the expectations.
import { type CopyResult, copyRuns, openStore, type Run, type RunStore } from "runstore";
import { createDashboard } from "runstore/dashboard";
import { openPostgresStore } from "runstore/postgres";
import { listRuns, type RunState } from "runstore/taskflow";

interface Build extends Run {
  commit: string;
}

export async function move(url: string): Promise<CopyResult> {
  const files = await openStore<Build>("runs");
  const database: RunStore<Build> = await openPostgresStore<Build>(url);
  // @ts-expect-error A build needs its commit.
  await files.saveRun({ flowName: "build", status: "running" });
  // @ts-expect-error A database has no workspaces.
  await (await openPostgresStore(url)).workspaceDir("id", "name");
  return copyRuns(files, database);
}

export const states: RunState[] = listRuns(".");
// @ts-expect-error The folder is text.
listRuns(1);

export function mount(store: RunStore<Build>): (request: Request) => Promise<Response> {
  // @ts-expect-error: a mounted dashboard needs `authorize`.
  createDashboard(store, {});
  return createDashboard(store, { authorize: ({ headers }) => headers.has("cookie") });
}
