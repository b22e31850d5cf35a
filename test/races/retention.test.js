import fc from "fast-check";
import { expect, test } from "vitest";
import { FAULTS, KILLS, POWER_CUTS, SUSPENSIONS, simulate } from "../sim/index.js";
import { verify } from "../sim/operations.js";
import { cases } from "../support/kit.js";
import { healthyWritersAreNoProblem, onlyWhatIsProvenGoes, SWAPS } from "./retention-stories.js";
import { client, ROOT } from "./store-kit.js";

test("retention racing a save deletes nothing live or changed, whoever dies or fails", () => {
  fc.assert(onlyWhatIsProvenGoes({ events: [KILLS, FAULTS] }), cases(25));
});

test('nor in "power" mode, through power cuts', () => {
  fc.assert(onlyWhatIsProvenGoes({ events: [KILLS, POWER_CUTS], durable: true }), cases(12));
});

test("nor when the deleter is on another host, and outsleeps its lease", () => {
  fc.assert(onlyWhatIsProvenGoes({ events: [SUSPENSIONS], kinds: ["other host", "other host"] }), cases(15));
});

test("retention racing a swapped folder deletes nothing outside the store", () => {
  fc.assert(onlyWhatIsProvenGoes({ events: [SWAPS, SWAPS, KILLS], fixed: { platform: "linux" } }), cases(20));
});

test("verify finds nothing while healthy writers are at work", () => {
  fc.assert(healthyWritersAreNoProblem(), cases(30));
});

const mount = (point, type) => `30 1 0:5 / ${point} rw shared:1 - ${type} source rw\n`;

test.each([
  [mount("/data", "nfs4"), "network file system (nfs4)"],
  [mount("/data", "ext4") + mount("/data", "fuse.sshfs"), "fuse.sshfs"],
  [mount(ROOT, "9p") + mount("/data", "ext4"), "virtual machine"],
  [mount("/data", "exfat"), "exfat"],
  [mount("/data", "cifs") + mount(ROOT, "ext4"), undefined],
  [mount("/dat", "nfs") + mount("/data\\040two", "nfs") + mount("/data", "fuse.fuse-overlayfs"), undefined],
])("verify tells an unsuitable file system by the mount that holds the store (%#)", (mounts, cause) =>
  simulate({}, (world) => {
    world.disk.folder(ROOT);
    world.disk.put("/proc/self/mountinfo", mount("/", "ext4") + mounts);
    const problem = {
      code: "UNSUITABLE_FILE_SYSTEM",
      message: expect.stringContaining(cause ?? ""),
      repairable: false,
    };
    expect(world.run(verify(client(world).store)).problems).toMatchObject(cause ? [problem] : []);
  }),
);

test("verify warns of a store that a link leads into a synced folder", () =>
  simulate({ platform: "darwin" }, (world) => {
    world.disk.folder("/Users/me/Library/CloudStorage/runs");
    world.disk.symlink("/Users/me/Library/CloudStorage/runs", ROOT);
    expect(world.run(verify(client(world).store)).problems).toMatchObject([{ code: "UNSUITABLE_FILE_SYSTEM" }]);
  }));
