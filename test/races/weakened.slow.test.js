// The properties are worth something only if they fail when a protocol is wrong.
import { test, vi } from "vitest";
import { KILLS, POWER_CUTS, SUSPENSIONS } from "../sim/index.js";
import { noCheckpointIsLost } from "./live-stories.js";
import { displacedHolderCannotCommit, LOCK, oneHolderOnOneMachine, oneHolderWithTaskflow } from "./lock-stories.js";
import { onlyWhatIsProvenGoes } from "./retention-stories.js";
import { ROOT } from "./store-kit.js";
import { INDEXING, nothingIsLost } from "./store-stories.js";
import { appends, expectCaught, skipping } from "./weakening.js";

vi.mock("../../src/core/limits.ts", async (original) => ({ ...(await original()), SMALL_STORE_RUNS: 3 }));

/** Gives the steal claims of the tasks that `isAffected` names of their own, so that they exclude nobody. */
const withPrivateClaims = (isAffected) => (world) =>
  world.intercept(({ name, args }, task, perform) => {
    const hide = (arg) =>
      typeof arg === "string" && isAffected(task) ? arg.replace(".steal.", `.${task.name}.`) : arg;
    return perform({ name, args: args.map(hide) });
  });

/** A holder that finds its own inode number at the lock's name is shown its own record, whatever the file says. */
function withoutTokenCheck(world) {
  const own = new Map();
  const inodeOf = (node) => node && world.disk.statOf(node).ino;
  world.intercept((call, task, perform) => {
    const [path, second] = call.args;
    if (
      call.name === "open" &&
      path === LOCK &&
      own.has(task) &&
      inodeOf(world.disk.find(LOCK)) === inodeOf(own.get(task))
    ) {
      return { fd: task.process.openDescriptor({ ...own.get(task), nlink: 1 }, "read", path), path };
    }
    const result = perform();
    if (call.name === "link" && second === LOCK) own.set(task, world.disk.find(LOCK));
    return result;
  });
}

/** Under a lock, a sweeper is shown the run as it was when it was selected, whatever has been written since. */
function withoutRevalidation(world) {
  const file = `${ROOT}/f/a.json`;
  const selected = { ...world.disk.find(file) };
  const shown = (path, stat) =>
    stat && (path === file || path.endsWith("/removed")) ? world.disk.statOf(selected) : stat;
  world.intercept((call, { process }, perform) => {
    const [path] = call.args;
    if (!process.isSweeper || process.held.size === 0) return perform();
    if (call.name === "open" && path === file) return { fd: process.openDescriptor(selected, "read", path), path };
    return call.name === "lstat" ? shown(path, perform()) : perform();
  });
}

const skippingAll = (name) => skipping((call) => call.name === name);
const FAR = ["other host", "other host", "other host"];

test("stealing without a claim is caught", () => {
  expectCaught(oneHolderOnOneMachine(withPrivateClaims(() => true)), /two holders/);
});

test("a steal claim that taskflow does not know is caught", () => {
  expectCaught(oneHolderWithTaskflow(withPrivateClaims((task) => !task.blocking)), /two holders/);
});

test("trusting the inode without the token is caught", () => {
  expectCaught(displacedHolderCannotCommit(withoutTokenCheck), /to contain '<\d>'/);
});

test("a stealer that leaves the holder's staged file is caught", () => {
  const isOthers = (path, { process }) =>
    path.endsWith(".tmp") && ![...process.held].some((token) => path.includes(token));
  const prepare = skipping(({ name, args }, task) => name === "unlink" && isOthers(args[0], task));
  expectCaught(displacedHolderCannotCommit(prepare), /to contain '<\d>'/);
});

test("a deletion without revalidation is caught", () => {
  expectCaught(onlyWhatIsProvenGoes({ events: [], prepare: withoutRevalidation }), /written after it was selected/);
});

test("a write without its announcement is caught", () => {
  const prepare = skipping(appends("A"));
  expectCaught(
    nothingIsLost({ large: true, steps: INDEXING, events: [KILLS], prepare }),
    /the listing|listRuns has lost/,
  );
});

test.each([
  ["its folder", "syncFolder"],
  ["its file", "fsync"],
])("a save that does not sync %s is caught", (_, call) => {
  const property = nothingIsLost({ durable: true, events: [POWER_CUTS], prepare: skippingAll(call) });
  expectCaught(property, /lost the acknowledged write|cannot be used/);
});

test("a checkpoint that is not synced is caught", () => {
  const prepare = skipping(({ name, args }) => name === "fsync" && args[0].path.endsWith(".log"));
  expectCaught(noCheckpointIsLost({ durable: true, events: [POWER_CUTS], prepare }), /acknowledged p\d+ is lost/);
});

test("an owner that does not notice what a takeover did to its log is caught", () => {
  function prepare(world) {
    // A log that is open for appending seems to hold only what was written through that descriptor.
    const logs = new WeakMap();
    world.intercept(({ name, args: [first, second] }, { process }, perform) => {
      const result = perform();
      if (name === "open" && second === "append" && first.endsWith(".tmp"))
        logs.set(process, { fd: result.fd, size: 0 });
      const log = logs.get(process);
      if (!log) return result;
      if (name === "close" && first.fd === log.fd) logs.delete(process);
      if (name === "write" && first.fd === log.fd) log.size += result;
      if (name === "fstat" && first.fd === log.fd) log.stat = result;
      const shown = { ...log.stat, size: log.size, nlink: 1 };
      if (name === "lstatAll" && first[0]?.endsWith(".log") && log.stat) return [shown, ...result.slice(1)];
      return name === "fstat" && first.fd === log.fd ? shown : result;
    });
  }
  expectCaught(noCheckpointIsLost({ events: [SUSPENSIONS], kinds: FAR, prepare }), /is lost|is gone|was displaced/);
});
