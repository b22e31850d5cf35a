// biome-ignore-all lint/suspicious/noExplicitAny: taskflow uses these types bare, with fields that only it knows.

import type { FolderIdentity } from "../file/interop/index.js";

export type PhaseStatus = "pending" | "running" | "done" | "failed" | "skipped";

export interface PhaseState {
  id: string;
  status: PhaseStatus;
  output?: string;
  json?: any;
  error?: string;
  usage?: any;
  startedAt?: number;
  endedAt?: number;
  warnings?: string[];
  reads?: { stepId: string; version?: string }[];
  [key: string]: any;
}

export interface RunState {
  runId: string;
  flowName: string;
  def: { name: string; phases: any[]; args?: any; [key: string]: any };
  args: Record<string, any>;
  status: "running" | "completed" | "failed" | "paused" | "blocked";
  phases: Record<string, PhaseState>;
  createdAt: number;
  updatedAt: number;
  /** Decides which project's store the run is saved in. */
  cwd: string;
  pid?: number;
  detached?: boolean;
  host?: string;
  packageVersion?: string;
  parentRunId?: string;
  finalOutput?: any;
  [key: string]: any;
}

export interface RunIndexEntry {
  runId: string;
  flowName: string;
  /** Missing in the entries of early versions. */
  cwd?: string;
  status: RunState["status"];
  createdAt: number;
  updatedAt: number;
  /** From the runs folder, with forward slashes. */
  relPath: string;
  host?: string;
  packageVersion?: string;
  parentRunId?: string;
}

export interface SavedFlow {
  name: string;
  scope: "project" | "user";
  filePath: string;
  def: any;
  /** Of the folder that `filePath` is in. */
  sourceDirIdentity: FolderIdentity;
}

export interface LoadedDefineFile {
  value: unknown;
  /** The real path. */
  filePath: string;
  sourceDirIdentity: FolderIdentity;
}

/** A file that is there but cannot be read is `unparseable`, with the system's error in `detail`. */
export type LoadResult<T> =
  { ok: true; value: T } | { ok: false; reason: "missing" | "unparseable"; path: string; detail: string };

export type ProcessLiveness = "alive" | "dead" | "unknown";

/** A definition or a sidecar, whose shape is taskflow's business. */
export type Loose = any;
