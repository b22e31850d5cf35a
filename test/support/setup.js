// Runs before every test file: seeds the property tests and keeps private records out of the real home folder.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import fc from "fast-check";
import { afterAll, afterEach, vi } from "vitest";
import { tally } from "../sim/tally.js";

fc.configureGlobal({ seed: Number(process.env.RUNSTORE_TEST_SEED ?? 20_261_225) });

afterEach(({ task }) => {
  task.meta.schedules = tally.schedules;
  tally.schedules = 0;
});

// With these, LangGraph would send traces of the tests to LangSmith.
for (const name of Object.keys(process.env)) if (/^LANG(SMITH|CHAIN)_/.test(name)) delete process.env[name];

const agentDir = fs.mkdtempSync(path.join(os.tmpdir(), "runstore-agent-"));
process.env.TASKFLOW_AGENT_DIR = agentDir;
afterAll(() => {
  // The next file may run in this same worker.
  vi.useRealTimers().restoreAllMocks().unstubAllEnvs();
  fs.rmSync(agentDir, { recursive: true, force: true });
});
