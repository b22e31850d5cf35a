// The runs that every contender stores. They are shaped like taskflow's, and the same for the same number.
export const FLOWS = Array.from({ length: 8 }, (_, n) => `flow-${n}`);
const STATUSES = ["completed", "completed", "completed", "failed", "completed", "paused", "completed"];
const TEXT = "The agent read the module, found two callers that ignore the result, and proposed a fix for each. ";
const EPOCH = 1_790_000_000_000;

/** About 1.3 KB as JSON. */
export function aPhase(n) {
  const usage = { input: 1200 + n, output: 400, cacheRead: 0, cacheWrite: 0, cost: 0.002, turns: 3 };
  const output = TEXT.repeat(11);
  return { id: `phase-${n}`, status: "done", output, usage, startedAt: EPOCH + n, endedAt: EPOCH + n + 900 };
}

export const idOf = (n) => `${FLOWS[n % FLOWS.length]}-${(EPOCH + n).toString(36)}-${(n % 0xffffff).toString(16)}`;

const phasesByCount = new Map();

/** Six phases make a file of 9 KB, 35 one of 50 KB and 720 one of 1 MB. */
export function aRun(n, phaseCount = 6, cwd = "/home/dev/project") {
  if (!phasesByCount.has(phaseCount)) {
    const phases = Array.from({ length: phaseCount }, (_, k) => [`phase-${k}`, aPhase(k)]);
    phasesByCount.set(phaseCount, Object.fromEntries(phases));
  }
  return {
    runId: idOf(n),
    flowName: FLOWS[n % FLOWS.length],
    status: STATUSES[n % STATUSES.length],
    phases: phasesByCount.get(phaseCount),
    createdAt: EPOCH + n,
    updatedAt: EPOCH + n,
    cwd,
  };
}

/** Visits the numbers below `size` in a scattered order, so that no cache is favoured. */
export const scattered = (step, size) => (step * 7919 + 13) % size;
