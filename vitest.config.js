import fs from "node:fs";
import { defineConfig } from "vitest/config";

/** `npm run test:slow`: the tests that start the command, the compiler, git or workers, and exhaustive or bulk work. */
const SLOW = ["test/**/*.slow.test.js"];

const SIMULATED = ["test/races/**/*.test.js", "test/sim/!(conformance).test.js"];

/** Files that need modules of their own, because they replace one or fill up its state. */
const ISOLATED = fs
  .readdirSync("test", { recursive: true })
  .map((name) => `test/${name.replaceAll("\\", "/")}`)
  .filter((file) => file.endsWith(".test.js") && fs.readFileSync(file, "utf8").includes("vi.mock("))
  .concat("test/taskflow/warn.test.js");

const scheduleCounter = {
  onTestRunEnd(files) {
    const tests = files.flatMap((file) => [...file.children.allTests()]);
    const count = tests.reduce((sum, test) => sum + (test.meta().schedules ?? 0), 0);
    if (count > 0) console.log(`  Simulated  ${count.toLocaleString("en")} schedules\n`);
  },
};

// The timeouts are a limit against hangs, not a measure of speed.
const SHARED = { setupFiles: ["test/support/setup.js"], testTimeout: 120_000, hookTimeout: 120_000 };

/** A project that inherited `maxWorkers` would ignore `--maxWorkers`. */
const project = (name, test) => ({ test: { name, ...SHARED, ...test } });

export default defineConfig({
  test: {
    maxWorkers: "100%",
    reporters: ["default", scheduleCounter],
    projects: [
      // Loading and warming up the source takes longer than most files' tests, so each worker does it once.
      project("real", {
        include: ["test/**/*.test.js"],
        exclude: [...SLOW, ...SIMULATED, ...ISOLATED],
        isolate: false,
      }),
      project("simulated", { include: SIMULATED, exclude: [...SLOW, ...ISOLATED], isolate: false }),
      project("isolated", { include: ISOLATED, exclude: SLOW }),
      project("slow", { include: SLOW }),
    ],
  },
});
