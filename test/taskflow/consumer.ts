// Compiled, never run: the drop-in's types, used as taskflow uses them.
import * as store from "runstore/taskflow";

export * from "runstore/taskflow";

// Taskflow's own types, which are interfaces and so have no index signature.
interface Taskflow {
  name: string;
  phases: { id: string; task?: string }[];
  args?: Record<string, { default?: unknown }>;
  concurrency?: number;
}
interface Usage {
  input: number;
  cost: number;
}
export interface FlowMeta {
  reuseCount: number;
}

export function run(def: Taskflow, usage: Usage, cwd: string): store.RunState[] {
  const status: store.PhaseStatus = "done";
  const phase: store.PhaseState = { id: "a", status, usage, gate: { verdict: "block" } };
  phase.warnings = [...(phase.warnings ?? []), ...(phase.reads ?? []).map((read) => read.stepId)];
  const state: store.RunState = {
    runId: store.newRunId(def.name),
    flowName: def.name,
    def,
    args: {},
    status: "running",
    phases: { a: phase },
    createdAt: 0,
    updatedAt: 0,
    cwd,
    finalOutput: null,
    flowDefHash: store.hashInput("a", "b"),
  };
  const again: Taskflow = state.def;
  const spent: Usage[] = Object.values(state.phases).map((each) => each.usage);
  state.summary = [again, spent, state.def.phases.map((each) => each.id)];
  store.saveRun(state, { maxKeep: store.DEFAULT_KEPT_RUNS, maxAgeDays: undefined });
  const entry: store.RunIndexEntry = store.extractIndexEntry(state, "a/b.json");
  // @ts-expect-error A run may be missing.
  store.loadRun(cwd, entry.runId).status;
  // @ts-expect-error The types are loose, but a status is still checked.
  state.status = "done";
  return store.listRuns(cwd, Number.MAX_SAFE_INTEGER).filter((each) => each.detached);
}

export function flow(def: Taskflow, meta: FlowMeta, cwd: string): Taskflow | string {
  const { filePath } = store.saveFlowWithMeta(cwd, def, meta, "user");
  const sidecar: store.LoadResult<FlowMeta> = store.readMetaNextTo(filePath);
  if (!sidecar.ok) return store.describeLoadFailure(sidecar, "Sidecar");
  const saved: store.SavedFlow | null = store.getFlow(cwd, def.name);
  return store.withLock(`${filePath}.lock`, () => saved?.def);
}

export function liveness(id: string): store.ProcessLiveness | number {
  return store.validateRunId(id) ? store.probeProcess(process.pid, process.kill) : id.length;
}
