// The calls about other processes. Each gets the calling process, and then the arguments of src/file/sys/calls.ts.
import { isPid } from "../../src/core/ids.ts";
import { refuse } from "./faults.js";

/** The process, perhaps a zombie, that has this pid where the caller runs. */
export function processAt(caller, pid) {
  return caller.world.processes.find(
    (each) => each.pid === pid && each.leader === each && each.state !== "gone" && each.sharesPidsWith(caller),
  );
}

const cwdOf = ({ world, cwd }) => world.disk.pathOf(cwd) || "/";

export const processCalls = {
  processes(caller, withPaths) {
    if (caller.world.isWindows) refuse("ENOSYS");
    if (caller.options.sandboxed) refuse("EPERM");
    const visible = caller.world.living().filter((each) => each.leader === each && each.sharesPidsWith(caller));
    return visible.map((each) => {
      const { pid, group, parent, options } = each;
      const { state, start, startedAt } = processCalls.identify(caller, pid);
      if (state === "unknown") return { pid };
      const paths = withPaths ? [cwdOf(each), options.exe ?? "/bin/node"] : undefined;
      return { pid, parent: parent?.state === "alive" ? parent.pid : 1, group, start, startedAt, paths };
    });
  },
  processStamp: (caller) =>
    `${caller.world.options.platform === "linux" ? caller.world.lastSerial : ""} ${cwdOf(caller)}`,
  signal(caller, pid, name) {
    if (!isPid(pid) || pid === 1 || pid === caller.pid) throw new Error(`${caller.name} sent ${name} to pid ${pid}`);
    const target = processAt(caller, pid) ?? refuse("ESRCH");
    if (target.hidden) refuse("EPERM");
    if (target.state === "alive" && !target.options.survives?.includes(name)) target.kill();
  },
  // A test that needs git answers for it with `world.intercept`.
  git: () => refuse("ENOENT"),
  startGit: () => refuse("ENOENT"),
  waitForChild: () => refuse("ENOENT"),
  killChild: () => undefined,
  probe(caller, pid, thread) {
    if (caller.world.options.platform === "linux") return processCalls.identify(caller, pid, thread);
    // All that signal 0 tells. It finds a zombie too.
    const target = isPid(pid) ? processAt(caller, pid) : undefined;
    return { state: !target ? "dead" : target.hidden && target !== caller.leader ? "unknown" : "alive" };
  },
  identify(caller, pid, thread) {
    const { world } = caller;
    if (world.options.platform !== "linux" && caller.options.sandboxed) return processCalls.probe(caller, pid);
    const target = isPid(pid) ? processAt(caller, pid) : undefined;
    if (!target) return { state: "dead" };
    if (target.hidden && target !== caller.leader) return { state: "unknown" };
    if (target.state === "zombie") return { state: "dead" };
    const hasThread = (each) => each.leader === target && each.identity.thread === thread;
    if (world.options.platform === "linux" && thread !== undefined && !world.living().some(hasThread)) {
      return { state: "dead" };
    }
    // Linux counts from the boot, so its answer moves with the wall clock. The others remember what the clock showed.
    const sinceBoot = world.now() - (world.monotonic - target.startedAtMonotonic);
    const startedAt = world.options.platform === "linux" ? sinceBoot : target.startedAt;
    return { state: "alive", start: target.startTicks, startedAt };
  },
};
