export const tally = {
  /** How many worlds the current test has simulated. Vitest prints the sum of a run. */
  schedules: 0,
  /** Runs one schedule. Mutation testing replaces it, to keep each for running again. */
  run: (schedule) => schedule(),
};
