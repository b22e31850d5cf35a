/** How many worlds the current test has simulated. Vitest prints the sum of a run. */
export const tally = { schedules: 0 };
