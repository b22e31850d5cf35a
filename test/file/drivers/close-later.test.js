import fs from "node:fs";
import { expect, test, vi } from "vitest";
import { closeLater } from "../../../src/file/drivers/native.ts";

test("a program that never lets the event loop turn piles up no requests, and every file is closed", async () => {
  const [inPool, inPlace] = [vi.spyOn(fs, "close"), vi.spyOn(fs, "closeSync")];
  const closeOne = () => closeLater({ fd: fs.openSync(import.meta.filename, "r") });
  for (let count = 0; count < 600; count++) closeOne();
  expect([inPool.mock.calls.length, inPlace.mock.calls.length]).toEqual([256, 344]);
  await vi.waitFor(() => {
    closeOne();
    expect(inPool).toHaveBeenCalledTimes(257);
  });
});
