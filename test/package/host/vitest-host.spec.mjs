import { tryFiles } from "./scenario.cjs";

const STAMP = Date.UTC(2001, 0, 1);

// The first round loads the package under the fakes, and the second meets new ones.
test.each([1, 2])("fake timers get no timer, in round %i", { timeout: 120_000 }, async () => {
  vi.useFakeTimers({ now: STAMP });
  await tryFiles(await import("runstore"), await import("runstore/taskflow"), STAMP);
  expect(vi.getTimerCount()).toBe(0);
  vi.useRealTimers();
});
