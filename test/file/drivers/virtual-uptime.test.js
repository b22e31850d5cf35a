// In an LXC container the uptime counts from the container's start, while start times count from the machine's.
import fs from "node:fs";
import os from "node:os";
import { afterEach, expect, test, vi } from "vitest";
import { runSync } from "../../../src/file/drivers/sync.ts";
import { sys } from "../../../src/file/sys/op.ts";
import { sleeper } from "../../support/children.js";

afterEach(() => vi.restoreAllMocks());

test.runIf(process.platform === "linux").each([
  ["the machine's", (line) => line],
  ["virtual too", () => `btime ${Math.floor(Date.now() / 1000)}`],
  ["hidden", () => ""],
])("a virtual uptime does not move start times, where the boot time is %s", async (_, btime) => {
  const { pid } = await sleeper();
  const startTimes = () => [runSync(sys.probe(pid)), runSync(sys.processes(false)).find((each) => each.pid === pid)];
  const [{ startedAt }] = startTimes();
  const { readFileSync } = fs;
  vi.spyOn(os, "uptime").mockReturnValue(1);
  vi.spyOn(fs, "readFileSync").mockImplementation((file, ...rest) =>
    file === "/proc/stat" ? readFileSync(file, "utf8").replace(/^btime.*/m, btime) : readFileSync(file, ...rest),
  );
  for (const each of startTimes()) expect(Math.abs(each.startedAt - startedAt)).toBeLessThan(5000);
});
