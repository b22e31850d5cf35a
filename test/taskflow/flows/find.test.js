import fs from "node:fs";
import { describe, expect, test } from "vitest";
import { getFlow, getFlowDiagnosed, listFlows, saveFlow } from "../../../src/taskflow/index.js";
import { put } from "../../support/kit.js";
import {
  aFlow,
  aProject,
  failing,
  IS_POSIX,
  identityOf,
  NOT_FILES,
  putLink,
  unprivileged,
} from "../../support/project.js";

const names = (cwd) => listFlows(cwd).map((flow) => flow.name);

test("flows are listed by name, a project's over the user's, without sidecars or other files", () => {
  const { cwd, inFlows, inUserFlows, warnings } = aProject();
  const filePath = put(inFlows("both.json"), aFlow("both", "project"));
  put(inFlows("both.meta.json"), { name: "sidecar" });
  put(inFlows("notes.txt"), "{");
  for (const name of ["Zed", "both", "alpha"]) put(inUserFlows(`${name}.json`), aFlow(name, "user"));

  expect(listFlows(cwd).map(({ name, scope }) => `${name} ${scope}`)).toEqual([
    "Zed user",
    "alpha user",
    "both project",
  ]);
  expect(getFlow(cwd, "both")).toStrictEqual({
    name: "both",
    scope: "project",
    filePath,
    def: aFlow("both", "project"),
    sourceDirIdentity: identityOf(inFlows()),
  });
  expect(getFlowDiagnosed(cwd, "alpha").value.scope).toBe("user");
  expect(getFlowDiagnosed(cwd, "both.meta").reason).toBe("missing");
  expect(warnings).toEqual([]);
});

test("the name inside a file counts, and its file's name does not", () => {
  const { cwd, inFlows, inUserFlows } = aProject();
  const filePath = put(inFlows("old.json"), aFlow("new"));
  put(inUserFlows("new.json"), aFlow("new", "user"));
  expect(getFlow(cwd, "new").filePath).toBe(filePath);
  expect(getFlowDiagnosed(cwd, "new").value.filePath).toBe(filePath);
  expect(getFlow(cwd, "old")).toBeNull();
  expect(getFlowDiagnosed(cwd, "old")).toMatchObject({ ok: false, reason: "missing", path: "old" });
  expect(getFlowDiagnosed(cwd, "old").detail).toMatch(/old\.json" is "new"/);
});

test("what was just saved wins over copies under other file names", () => {
  const { cwd, inFlows } = aProject();
  for (const copy of ["a.json", "z.json"]) put(inFlows(copy), aFlow("m", "copy"));
  saveFlow(cwd, aFlow("m", "saved"));
  expect([getFlow(cwd, "m").def, ...listFlows(cwd).map((flow) => flow.def)]).toEqual(
    Array(2).fill(aFlow("m", "saved")),
  );
});

test("a flow as an editor on Windows saves it reads like a clean one", () => {
  const { cwd, inFlows } = aProject();
  put(inFlows("a.json"), '\uFEFF// mine\r\n{\r\n\t"name": "a", /* x */\r\n\t"phases": [1,],\r\n}\r\n');
  expect(getFlow(cwd, "a").def).toStrictEqual({ name: "a", phases: [1] });
});

test.each([
  ['{\n  "name": "bad"\n  "phases": []\n}', /line 3 column 3/],
  ['{"phases": []}', /"name" is missing/],
  ['{"name": 7}', /"name"/],
  ["null", /not hold an object/],
  ["", /value expected/],
  ["\0".repeat(64), /invalid symbol/],
  [`{"name":"bad","a":${"[".repeat(200)}${"]".repeat(200)}}`, /^LIMIT_EXCEEDED/],
])("broken file %# is diagnosed, warned of once, and spoils no other", (text, detail) => {
  const { cwd, inFlows, warnings } = aProject();
  const path = put(inFlows("bad.json"), text);
  put(inFlows("good.json"), aFlow("good"));
  const failure = { ok: false, reason: "unparseable", path, detail: expect.stringMatching(detail) };
  expect(getFlowDiagnosed(cwd, "bad")).toEqual(failure);
  for (let poll = 0; poll < 3; poll++) expect([names(cwd), getFlow(cwd, "bad")]).toEqual([["good"], null]);
  expect(warnings).toEqual([{ code: "DAMAGED_FLOW", message: expect.stringContaining(path) }]);
});

test("a broken project flow is diagnosed even where the user has a namesake", () => {
  const { cwd, inFlows, inUserFlows, warnings } = aProject();
  put(inFlows("a.json"), "{");
  put(inUserFlows("a.json"), aFlow("a"));
  expect(getFlowDiagnosed(cwd, "a").reason).toBe("unparseable");
  expect(getFlow(cwd, "a")).toEqual(listFlows(cwd)[0]);
  expect(warnings).toHaveLength(1);
});

test("a file over 16 MiB is refused without being read", () => {
  const { cwd, inFlows } = aProject();
  fs.truncateSync(put(inFlows("big.json"), aFlow("big")), 16 * 2 ** 20 + 1);
  failing("readSync", "EIO");
  expect(getFlowDiagnosed(cwd, "big").detail).toMatch(/^LIMIT_EXCEEDED.*16 MiB/);
});

test.each([undefined, 7, "", "../a", "n".repeat(5000), "a\0b", "__proto__"])("odd name %# is missing", (name) => {
  const { cwd, inFlows } = aProject();
  put(inFlows("undefined.json"), aFlow("undefined"));
  put(inFlows("..", "a.json"), aFlow("../a"));
  expect([getFlow(cwd, name), getFlowDiagnosed(cwd, name).reason]).toEqual([null, "missing"]);
});

test("a file or a folder that cannot be read is not called missing", () => {
  const { cwd, inFlows, warnings } = aProject();
  put(inFlows("a.json"), aFlow("a"));
  const unreadable = { reason: "unparseable", detail: expect.stringContaining("EMFILE") };
  const mend = failing("openSync", "EMFILE", /a\.json$/);
  expect(getFlowDiagnosed(cwd, "a")).toMatchObject(unreadable);
  mend();
  failing("readdirSync", "EMFILE", /project/);
  expect(getFlowDiagnosed(cwd, "other")).toMatchObject(unreadable);
  expect(names(cwd)).toEqual([]);
  expect(warnings[0].message).toContain("EMFILE");
});

test("looking for flows creates nothing", () => {
  const { cwd, top } = aProject();
  expect([listFlows(cwd), getFlow(cwd, "a")]).toEqual([[], null]);
  expect(fs.readdirSync(top, { recursive: true })).toHaveLength(3);
});

describe.runIf(IS_POSIX)("on a POSIX file system", () => {
  test.each(Object.keys(NOT_FILES))("%s in a flow's place is unparseable and blocks nothing", (kind) => {
    const { cwd, inFlows } = aProject();
    put(inFlows("good.json"), aFlow("good"));
    NOT_FILES[kind](inFlows("odd.json"));
    expect([names(cwd), getFlowDiagnosed(cwd, "odd").reason]).toEqual([["good"], "unparseable"]);
  });

  test("a linked flow is read, and a dangling link is missing", () => {
    const { cwd, inFlows, outside } = aProject();
    putLink(inFlows("shared.json"), put(outside("shared.json"), aFlow("shared")));
    putLink(inFlows("gone.json"), outside("gone.json"));
    expect(getFlow(cwd, "shared").filePath).toBe(inFlows("shared.json"));
    expect(getFlowDiagnosed(cwd, "gone").reason).toBe("missing");
  });

  test("a read-only project lists its flows and refuses a save", () => {
    const { cwd, top } = aProject();
    saveFlow(cwd, aFlow("a"));
    unprivileged(top, "a=rX", () => {
      expect(names(cwd)).toEqual(["a"]);
      expect(() => saveFlow(cwd, aFlow("a"))).toThrow(expect.objectContaining({ code: "PERMISSION_DENIED" }));
    });
  });
});
