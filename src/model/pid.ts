/** To the kernel, 0 and negative numbers mean whole groups of processes. They must never reach a probe or a signal. */
export function isPid(value: unknown): value is number {
  return typeof value === "number" && Number.isInteger(value) && value >= 1 && value < 2 ** 31;
}
