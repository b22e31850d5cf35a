// What is recorded of a process, and what proves that it has ended.

/** Tells one thread from every other that has ever run. What the platform does not offer is left out. */
export interface Identity {
  readonly pid: number;
  readonly host: string;
  readonly boot?: string;
  /** On macOS and the BSDs, which have no `boot`: when the machine started, by the wall clock. */
  readonly bootedAt?: number;
  readonly pidNamespace?: string;
  /** The process's start time, in the platform's own unit. Only good for comparing. */
  readonly start?: string;
  /** Where there is no `start`: what the wall clock showed when Node started. */
  readonly startedAt?: number;
  /** The kernel's id of the thread on Linux, elsewhere Node's. */
  readonly thread: number;
}

/** A zombie and an ended thread are dead. `unknown` exists but may not be inspected. */
export interface Probe {
  readonly state: "alive" | "dead" | "unknown";
  readonly start?: string;
  readonly startedAt?: number;
}

/** Whether the process that had this start time is proven gone, even if its pid now belongs to another. */
export function hasEnded(start: string | undefined, probe: Probe): boolean {
  return probe.state === "dead" || (start !== undefined && probe.start !== undefined && probe.start !== start);
}
