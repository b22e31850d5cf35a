// A deterministic machine for the protocols in src/: it answers the calls of src/file/sys/calls.ts from memory.
//
//   fc.assert(
//     fc.property(worlds(), schedules({ events: [KILLS, FAULTS] }), (options, schedule) =>
//       simulate(options, (world) => {
//         world.disk.put("/data/note", "old");                     // set-up, already durable
//         const a = world.spawn().start(replaceFile("/data/note", Buffer.from("a")));
//         world.spawn({ blocking: true, host: "far" }).start(replaceFile("/data/note", Buffer.from("b")));
//         world.play(schedule);                                    // the moves, then every task to its end
//         if (a.state === "done") expect(world.run(readFile("/data/note", 9))).toMatchObject({ stat: { size: 1 } });
//         expect(world.openDescriptors()).toEqual([]);
//       }),
//     ),
//     cases(300),
//   );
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
import { World } from "./world.js";

export { FAILURES, failure } from "./faults.js";
export { CLOCK_JUMPS, FAULTS, KILLS, POWER_CUTS, SUSPENSIONS, schedules, worlds } from "./schedule.js";
export { World };

/** Runs `story` in a new world. A failure does not count if `isExcused(world)`. */
export function simulate(options, story, isExcused) {
  const world = new World(options);
  try {
    story(world);
  } catch (error) {
    if (isExcused?.(world)) return;
    if (error instanceof Error) error.message += `\n\nThe last calls:\n${world.describeTrace()}`;
    throw error;
  }
}
