/** A folder of a run that belongs to its machine, and that no copy carries. */
export interface LeftOut {
  runId: string;
  /** A `context` is taskflow's `ctx` folder. */
  kind: "workspace" | "context";
  /** A workspace's name. */
  name?: string;
  path: string;
  /** Says what git has not saved of a worktree, or why that cannot be told. */
  unsavedWork?: string;
}
