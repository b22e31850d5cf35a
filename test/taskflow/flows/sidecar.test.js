import { execFile } from "node:child_process";
import fs from "node:fs";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import * as store from "../../../src/taskflow/index.js";
import { codeOf, put } from "../../support/kit.js";
import { aFlow, aProject, DROP_IN, failing, IS_POSIX, NOT_FILES } from "../../support/project.js";

const SAMPLE = new URL("../../fixtures/taskflow-sample/dot-pi/taskflows/release-notes.meta.json", import.meta.url);

test("a sidecar lies beside its flow, and the project's is read before the user's", () => {
  const { cwd, inFlows, inUserFlows } = aProject();
  expect(store.readMeta(cwd, "a b")).toMatchObject({ ok: false, reason: "missing", path: "a b" });
  const user = store.saveFlowWithMeta(cwd, aFlow("a b"), { from: "user" }, "user");
  expect(store.readMeta(cwd, "a b")).toEqual({ ok: true, value: { from: "user" } });
  const project = store.saveFlowWithMeta(cwd, aFlow("a b"), { from: "project" });
  expect(store.readMeta(cwd, "a b").value).toEqual({ from: "project" });
  expect(store.readMetaNextTo(user.filePath).value).toEqual({ from: "user" });

  expect(project).toEqual({ filePath: inFlows("a_b.json"), metaPath: inFlows("a_b.meta.json") });
  expect(store.sidecarPathFor(cwd, "a b")).toBe(project.metaPath);
  expect(store.sidecarPathFor(cwd, "a b", "user")).toBe(inUserFlows("a_b.meta.json"));
});

test("a sidecar is read without its flow, but never for another flow that shares its file name", () => {
  const { cwd } = aProject();
  put(store.sidecarPathFor(cwd, "alone"), '\uFEFF{"version": 2}\r\n');
  store.saveFlowWithMeta(cwd, aFlow("发布"), {});
  expect(store.readMeta(cwd, "alone").value).toEqual({ version: 2 });
  expect(store.readMeta(cwd, "检查").reason).toBe("missing");
});

test("the first reuse writes the sidecar that taskflow would", () => {
  const { cwd } = aProject();
  expect(store.bumpReuseInSidecar(cwd, "a")).toBeNull();
  store.saveFlow(cwd, aFlow("a"));
  expect(store.bumpReuseInSidecar(cwd, "a")).toBe(1);
  const timeless = (file) => fs.readFileSync(file, "utf8").replace(/\d{13}/g, "0");
  expect(timeless(store.sidecarPathFor(cwd, "a"))).toBe(timeless(SAMPLE));
});

test("a reuse changes only the count and the time, in the flow's own scope and under any file name", () => {
  const { cwd, inUserFlows } = aProject();
  put(inUserFlows("renamed.json"), aFlow("a"));
  put(inUserFlows("renamed.meta.json"), { reuseCount: 4, lastUsedAt: null, tags: ["x"] });
  expect(store.bumpReuseInSidecar(cwd, "a")).toBe(5);
  expect(store.readMeta(cwd, "a").value).toEqual({ reuseCount: 5, lastUsedAt: expect.any(Number), tags: ["x"] });
});

test("a damaged sidecar is reported and kept, and an unreadable one is left alone", () => {
  const { cwd, inFlows, warnings } = aProject();
  const name = "n".repeat(232);
  const { metaPath } = store.saveFlowWithMeta(cwd, aFlow(name), { reuseCount: 8 });
  const mend = failing("openSync", "EMFILE", /meta\.json$/);
  expect(store.readMeta(cwd, name).reason).toBe("unparseable");
  expect(codeOf(() => store.bumpReuseInSidecar(cwd, name))).toBe("IO_ERROR");
  mend();
  expect(store.bumpReuseInSidecar(cwd, name)).toBe(9);

  put(metaPath, '{"purpose": "mine');
  expect(store.readMeta(cwd, name)).toMatchObject({ reason: "unparseable", path: metaPath });
  expect(store.bumpReuseInSidecar(cwd, name)).toBe(1);
  const kept = fs.readdirSync(inFlows()).find((file) => file.endsWith(".bad"));
  expect([fs.readFileSync(inFlows(kept), "utf8"), warnings.length]).toEqual(['{"purpose": "mine', 1]);
});

test.runIf(IS_POSIX).each(Object.keys(NOT_FILES))(
  "%s in a sidecar's place is unparseable and blocks nothing",
  (kind) => {
    const { cwd } = aProject();
    store.saveFlow(cwd, aFlow("a"));
    NOT_FILES[kind](store.sidecarPathFor(cwd, "a"));
    expect(store.readMeta(cwd, "a").reason).toBe("unparseable");
    expect(codeOf(() => store.bumpReuseInSidecar(cwd, "a"))).toBe(
      kind === "a folder" ? "UNSAFE_PATH" : "nothing was thrown",
    );
  },
);

test("processes that count at once lose no reuse", async () => {
  const { cwd } = aProject();
  store.saveFlow(cwd, aFlow("a"));
  const source = `import * as store from ${JSON.stringify(DROP_IN)};
    for (let n = 0; n < 25; n++) store.bumpReuseInSidecar(".", "a");`;
  const count = () => promisify(execFile)(process.execPath, ["--input-type=module", "-e", source], { cwd });
  await Promise.all([count(), count(), count()]);
  expect(store.readMeta(cwd, "a").value.reuseCount).toBe(75);
});
