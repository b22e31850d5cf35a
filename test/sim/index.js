// A deterministic machine for the protocols in src/: it answers the calls of src/file/sys/calls.ts from memory.
//
// A story starts tasks, plays a schedule, and checks a promise. operations.js has the public methods as protocols.
//
//   const oldNote = (world) => world.disk.put("/data/note", "old");
//
//   function story(world, schedule) {
//     world.startFrom(oldNote);                                      // set-up, run once and then copied
//     const a = world.spawn().start(replaceFile("/data/note", Buffer.from("a")));
//     world.spawn({ blocking: true, host: "far" }).start(replaceFile("/data/note", Buffer.from("b")));
//     world.play(schedule);                                          // every task runs to its end
//     if (a.state === "done") expect(world.disk.text("/data/note")).toMatch(/^[ab]$/);
//   }
//
// Give a small story, of two or three tasks with one operation each, every schedule with up to two preemptions. One of
// the `events` may take the place of a preemption. Each of the `windows` must be reached, or the search fails.
//
//   explore(story, {
//     events: [KILL, OVERSLEEP],
//     windows: { "b lands while a is staged": [["a", /^write/], ["b", /^rename .* ok/], ["a", /^rename/]] },
//   });
//
// Give a larger one random worlds and schedules, which fast-check shrinks:
//
//   fc.assert(
//     fc.property(worlds(), schedules({ events: [KILLS, FAULTS] }), (options, schedule) =>
//       simulate(options, (world) => story(world, schedule)),
//     ),
//     cases(300),
//   );
//
// `explore` skips a schedule that only reorders calls on different files. So what a story records for its check must
// follow from the answers to calls, and a task that stays in a critical section should `sleep` there.
//
// A task ends as "done" (with `value`), "failed" (with `error`, a SysError or RunStoreError) or "killed". Any other
// error, such as a failed assertion inside a task, ends the case at once. A failure prints the last calls made.
//
// - `world.watch(({ task, call, result, error }) => ...)` sees every call that reaches the disk or a process.
// - `world.intercept((call, task, perform) => ...)` answers calls itself: to fail one, or to weaken a protocol.
// - `task.runUntil((call) => ...)`, `task.finish()`, `process.kill()`, `world.pass(ms)` and `world.powerCut(seed)`
//   stage one exact story without a schedule.
//
// A new system call goes into file-calls.js, folder-calls.js or process-calls.js, and into FAILURES if it can fail.
export { bound, explore } from "./explore.js";
export { FAILURES, failure } from "./faults.js";
export * from "./schedule.js";
export { simulate } from "./simulate.js";
export { Windows } from "./windows.js";
export { World } from "./world.js";
