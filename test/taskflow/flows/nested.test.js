// Flows below the `flows` folder of a scope.
import fs from "node:fs";
import path from "node:path";
import { expect, test, vi } from "vitest";
import * as store from "../../../src/taskflow/index.js";
import { codeOf, put } from "../../support/kit.js";
import { aFlow, aProject, failing, IS_POSIX, identityOf, putLink } from "../../support/project.js";

const names = (cwd) => store.listFlows(cwd).map((flow) => flow.name);

test("they are found at any depth in both scopes, without hidden, compiled or other folders' files", () => {
  const { cwd, inFlows, inUserFlows, warnings } = aProject();
  const filePath = put(inFlows("flows", ...Array(20).fill("d"), "any.json"), aFlow("deep"));
  put(inUserFlows("flows", "mine.json"), aFlow("mine"));
  const skipped = ["flows/.a.json", "flows/.d/a.json", "flows/a.flowir.json", "flows/a.meta.json", "runs/a.json"];
  for (const file of skipped) put(inFlows(file), aFlow(file));
  expect(names(cwd)).toEqual(["deep", "mine"]);
  expect(store.getFlow(cwd, "deep")).toMatchObject({ filePath, sourceDirIdentity: identityOf(path.dirname(filePath)) });
  expect(store.getFlowDiagnosed(cwd, "mine").value.scope).toBe("user");
  expect(warnings).toEqual([]);
});

test("of several with one name the top level wins, and then the first path by code point, with a warning", () => {
  const { cwd, inFlows, inUserFlows, warnings } = aProject();
  const order = ["z.json", "flows/B.json", "flows/a.json", "flows/a/x.json", "flows/\uff5e.json", "flows/😀.json"];
  const files = [...order.map((file) => inFlows(file)), inUserFlows("x.json")].map((file) => put(file, aFlow("x")));
  for (const file of files) {
    const found = [store.listFlows(cwd)[0], store.getFlow(cwd, "x"), store.getFlowDiagnosed(cwd, "x").value];
    expect(found.map((flow) => flow.filePath)).toEqual([file, file, file]);
    fs.rmSync(file);
  }
  expect(new Set(warnings.map(({ code }) => code))).toEqual(new Set(["NAME_CONFLICT"]));
});

test("a save rewrites a known flow where it lies, under that file's lock and with its sidecar beside it", () => {
  const { cwd, inFlows } = aProject();
  const filePath = put(inFlows("flows", "team", "old.json"), aFlow("a"));
  const metaPath = inFlows("flows", "team", "old.meta.json");
  expect(store.saveFlowWithMeta(cwd, aFlow("a", "new"), { reuseCount: 4 })).toEqual({ filePath, metaPath });
  expect([store.getFlow(cwd, "a").def, store.bumpReuseInSidecar(cwd, "a")]).toEqual([aFlow("a", "new"), 5]);
  expect(store.readMeta(cwd, "a").value.reuseCount).toBe(5);
  expect(fs.readdirSync(inFlows())).toEqual(["flows"]);
  expect(store.withLock(`${filePath}.lock`, () => codeOf(() => store.saveFlow(cwd, aFlow("a"))))).toBe("LOCK_DEADLOCK");
  expect(store.sidecarPathFor(cwd, "a")).toBe(inFlows("a.meta.json"));
  expect(store.saveFlow(cwd, aFlow("old")).filePath).toBe(inFlows("old.json"));
});

test("a file that is given to another flow just before the save has its lock is not overwritten", () => {
  const { cwd, inFlows } = aProject();
  const file = put(inFlows("flows", "a.json"), aFlow("a"));
  const { linkSync } = fs;
  vi.spyOn(fs, "linkSync").mockImplementation((...args) => put(file, aFlow("b")) && linkSync(...args));
  expect(store.saveFlow(cwd, aFlow("a")).filePath).toBe(inFlows("a.json"));
  expect(names(cwd)).toEqual(["a", "b"]);
});

test("a broken file or folder is diagnosed only if no valid flow has the name", () => {
  const { cwd, inFlows, inUserFlows } = aProject();
  const broken = put(inFlows("flows", "team", "a_b.json"), "{");
  expect(store.getFlowDiagnosed(cwd, "a b")).toMatchObject({ reason: "unparseable", path: broken });
  expect(store.getFlowDiagnosed(cwd, "other").reason).toBe("missing");
  put(inUserFlows("a_b.json"), aFlow("a b"));
  put(inFlows("c.json"), "{");
  put(inFlows("flows", "c.json"), aFlow("c"));
  failing("readdirSync", "EACCES", /team$/);
  expect(["a b", "c"].map((name) => store.getFlowDiagnosed(cwd, name).ok)).toEqual([true, true]);
  expect(store.getFlowDiagnosed(cwd, "other")).toMatchObject({ reason: "unparseable", path: path.dirname(broken) });
});

test.runIf(IS_POSIX)("a linked file is read, a linked folder is not entered, and paths are real", () => {
  const { cwd, top, inFlows, outside } = aProject();
  putLink(inFlows("flows", "shared.json"), put(outside("shared.json"), aFlow("shared")));
  const filePath = put(outside("agent", "taskflows", "mine.json"), aFlow("mine"));
  put(outside("more", "hidden.json"), aFlow("hidden"));
  putLink(inFlows("flows", "more"), outside("more"));
  putLink(inFlows("flows", "loop"), inFlows("flows"));
  putLink(path.join(top, "agent"), outside("agent"));
  expect(names(cwd)).toEqual(["mine", "shared"]);
  expect(store.getFlow(cwd, "mine")).toMatchObject({ filePath, sourceDirIdentity: identityOf(path.dirname(filePath)) });
});
