import type { Status } from "./run.js";

/** The runs of one flow that have one status. */
export interface RunUsage {
  flowName: string;
  status: Status;
  runs: number;
  /** What these runs take with their outputs, events and folders, counted as `maxBytes` counts it. */
  bytes: number;
}

const compare = (a: string, b: string): number => (a < b ? -1 : Number(a > b));

export const byFlowAndStatus = (a: RunUsage, b: RunUsage): number =>
  compare(a.flowName, b.flowName) || compare(a.status, b.status);
