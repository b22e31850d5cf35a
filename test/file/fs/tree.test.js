import fs from "node:fs";
import path from "node:path";
import { describe, expect, test } from "vitest";
import { runAsync } from "../../../src/file/drivers/async.ts";
import { runSync } from "../../../src/file/drivers/sync.ts";
import { withFolder } from "../../../src/file/fs/folder-handle.ts";
import { removeTree, sizeOfTree } from "../../../src/file/fs/tree.ts";
import { simulate } from "../../sim/index.js";
import { put, tempDir } from "../../support/kit.js";

const remove = (root) => withFolder(root, [], (parent) => removeTree(parent, "tree"));
const size = (root) => withFolder(root, [], (parent) => sizeOfTree(parent, "tree", expect.unreachable));
const onLinux = test.runIf(process.platform === "linux");

describe.each([
  ["synchronously", runSync],
  ["asynchronously", runAsync],
])("%s", (_, run) => {
  test("links are neither followed nor counted, and a shared file keeps its mode", async () => {
    const root = tempDir();
    const outside = put(path.join(root, "outside/file"), "precious");
    fs.chmodSync(outside, 0o400);
    put(path.join(root, "tree/a/own"), "12345");
    fs.symlinkSync(path.dirname(outside), path.join(root, "tree/a/link"));
    fs.linkSync(outside, path.join(root, "tree/shared"));
    fs.chmodSync(path.join(root, "tree/a"), 0o500);
    expect(await run(size(root))).toBe(5);
    await run(remove(root));
    expect(fs.readdirSync(root)).toEqual(["outside"]);
    expect(fs.statSync(outside).mode & 0o777).toBe(0o400);
  });

  test("a tree that is already gone is done", async () => {
    const root = tempDir();
    await run(remove(root));
    expect(await run(size(root))).toBe(0);
  });

  onLinux("names that are not UTF-8 go too", async () => {
    const root = tempDir();
    const odd = Buffer.concat([Buffer.from(`${root}/tree/`), Buffer.from([0xff, 0xfe])]);
    fs.mkdirSync(odd, { recursive: true });
    fs.writeFileSync(Buffer.concat([odd, Buffer.from([0x2f, 0xe9])]), "x");
    await run(remove(root));
    expect(fs.readdirSync(root)).toEqual([]);
  });

  onLinux("a tree deeper than any path can name is measured and removed", async () => {
    const root = tempDir();
    put(`${root}/tree/file`, "x");
    for (let depth = 0; depth < 50; depth++) {
      put(`${root}/next/side/file`, "x");
      fs.renameSync(`${root}/tree`, `${root}/next/${"long".repeat(50)}`);
      fs.renameSync(`${root}/next`, `${root}/tree`);
    }
    expect(await run(size(root))).toBe(51);
    await run(remove(root));
    expect(fs.readdirSync(root)).toEqual([]);
  });
});

test("a walk holds few descriptors, however deep the tree", () =>
  simulate({ platform: "linux" }, (world) => {
    world.disk.put(`/data/tree${"/d".repeat(100)}/file`, "abc");
    let most = 0;
    world.watch(() => {
      most = Math.max(most, world.openDescriptors().length);
    });
    expect(world.run(size("/data"))).toBe(3);
    world.run(remove("/data"));
    expect([world.disk.tree("/data"), world.openDescriptors()]).toEqual([[], []]);
    expect(most).toBeLessThan(20);
  }));

test("folders that may not be written or read are removed", () =>
  simulate({ platform: "linux" }, (world) => {
    world.disk.put("/data/tree/read-only/closed/file", "x");
    world.disk.find("/data/tree/read-only/closed").mode = 0;
    world.disk.find("/data/tree/read-only").mode = 0o555;
    world.run(remove("/data"));
    expect(world.disk.tree("/data")).toEqual([]);
  }));

test.each([false, true])("a mount is neither entered nor counted, and all around it goes (bind: %s)", (bind) =>
  simulate({ platform: "linux" }, (world) => {
    world.disk.put("/data/tree/z", "x");
    world.disk.mount("/data/tree/volume", { bind }).mode = 0o555;
    world.disk.put("/data/tree/volume/file", "precious");
    expect(world.run(size("/data"))).toBe(1);
    expect(world.spawn().start(remove("/data")).finish().error).toMatchObject({ path: "/data/tree/volume" });
    expect(world.disk.tree("/data/tree")).toEqual(["/data/tree/volume", "/data/tree/volume/file"]);
    expect(world.disk.find("/data/tree/volume").mode).toBe(0o555);
  }),
);
