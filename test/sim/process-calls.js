// The calls about other processes. Each gets the calling process, and then the arguments of src/sys/calls.ts.
import { isPid } from "../../src/model/pid.ts";

/** The process, perhaps a zombie, that has this pid where the caller runs. */
export function processAt(caller, pid) {
  return caller.world.processes.find(
    (each) => each.pid === pid && each.leader === each && each.state !== "gone" && each.sharesPidsWith(caller),
  );
}

export const processCalls = {
  probe(caller, pid, thread) {
    const { world } = caller;
    const target = isPid(pid) ? processAt(caller, pid) : undefined;
    if (!target) return { state: "dead" };
    if (target.hidden && target !== caller.leader) return { state: "unknown" };
    if (target.state === "zombie") return { state: "dead" };
    if (world.isWindows) return { state: "alive" };
    const hasThread = (each) => each.leader === target && each.identity.thread === thread;
    if (world.options.platform === "linux" && thread !== undefined && !world.living().some(hasThread)) {
      return { state: "dead" };
    }
    // Linux counts from the boot, so its answer moves with the wall clock. macOS remembers what the clock showed.
    const sinceBoot = world.now() - (world.monotonic - target.startedAtMonotonic);
    const startedAt = world.options.platform === "linux" ? sinceBoot : target.startedAt;
    return { state: "alive", start: target.startTicks, startedAt };
  },
};
