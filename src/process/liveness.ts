import type { Identity, Probe } from "../sys/calls.js";

/** Where a recorded process ran, as seen from here. Only a pid from `here` can be probed. */
export type Whereabouts = "here" | "earlier-boot" | "elsewhere";

export function locate(other: Omit<Identity, "thread">, self: Identity): Whereabouts {
  if (other.host !== self.host) return "elsewhere";
  if (other.boot !== self.boot) return other.boot && self.boot ? "earlier-boot" : "elsewhere";
  return other.pidNamespace === self.pidNamespace ? "here" : "elsewhere";
}

/** Whether the process that had this start time is proven gone, even if its pid now belongs to another. */
export function hasEnded(start: string | undefined, probe: Probe): boolean {
  return probe.state === "dead" || (start !== undefined && probe.start !== undefined && probe.start !== start);
}
