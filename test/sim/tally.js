export const tally = {
  /** How many worlds the current test has simulated. Vitest prints the sum of a run. */
  schedules: 0,
  /** What has been worked out for a set-up or a race. Mutation testing drops it whenever the code changes. */
  memo: new WeakMap(),
  /** Runs one schedule. Mutation testing replaces it, to keep each for running again. */
  run: (schedule) => schedule(),
};
