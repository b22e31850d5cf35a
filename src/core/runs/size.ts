import type { RunSummary } from "./summary.js";

export interface RunPart {
  /** `state` is the run itself, with its checkpoints and messages. A `context` is taskflow's `ctx` folder. */
  kind: "state" | "events" | "output" | "workspace" | "scratch" | "context";
  /** Of an output or a workspace. */
  name?: string;
  bytes: number;
}

export interface RunSize {
  run: RunSummary;
  /** Counted as `maxBytes` counts it. */
  bytes: number;
  /** Largest first, without the empty ones. */
  parts: RunPart[];
}

export const largestFirst = (parts: readonly RunPart[]): RunPart[] =>
  parts.filter(({ bytes }) => bytes > 0).sort((a, b) => b.bytes - a.bytes);
