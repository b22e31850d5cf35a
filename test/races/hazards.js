// The one race that no protocol on plain files can close, kept out of the properties by name.
//
// Unlinking cannot be made conditional. Whoever holds a lock or a steal claim on a lease, and is suspended between
// its last check and its unlink until that lease has run out, removes its successor's file.
import { LEASE_MS } from "../../src/core/limits.ts";

const IS_LOCK = /\.(lock|claim|steal\.[0-9a-f]{16})$/;
const met = new WeakSet();

/** Notes an unlink of a lock file that hits another file than the task last read, long after its last call. */
export function watchLeaseHazard(world) {
  const lastSeen = new Map();
  const lastCallAt = new Map();
  world.intercept((call, task, perform) => {
    const [path] = call.args;
    // On Windows a lock is renamed away first.
    const removes = IS_LOCK.test(path) && (call.name === "unlink" || (call.name === "rename" && world.isWindows));
    if (removes || (call.name === "open" && IS_LOCK.test(path))) {
      const [key, node] = [`${task.name} ${path}`, world.disk.find(path)];
      const overslept = world.monotonic - lastCallAt.get(task) > LEASE_MS / 2;
      if (removes && node && node !== lastSeen.get(key) && overslept) met.add(world);
      lastSeen.set(key, node);
    }
    if (!removes) lastCallAt.set(task, world.monotonic);
    return perform();
  });
}

export const metLeaseHazard = (world) => met.has(world);
