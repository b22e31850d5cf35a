import fs from "node:fs";
import path from "node:path";
import { describe, expect, test, vi } from "vitest";
import { getFlowDiagnosed, readDefineFileWithSource } from "../../../src/taskflow/index.js";
import { put } from "../../support/kit.js";
import { aFlow, aProject, failing, IS_POSIX, identityOf, NOT_FILES, putLink } from "../../support/project.js";

test("a draft comes with its real path and its folder's identity", () => {
  const { outside } = aProject();
  const filePath = put(outside("draft.md"), `\ufeffHere:\r\n\`\`\`json\r\n${JSON.stringify(aFlow("a"))}\r\n\`\`\``);
  const value = { value: aFlow("a"), filePath, sourceDirIdentity: identityOf(outside()) };
  for (const roots of [undefined, [], outside(), [outside("other"), outside()]]) {
    expect(readDefineFileWithSource(filePath, roots)).toStrictEqual({ ok: true, value });
  }
  expect(readDefineFileWithSource(path.relative(".", filePath))).toStrictEqual({ ok: true, value });
});

test("a path outside the allowed folders is refused, however it is written", () => {
  const { outside } = aProject();
  put(outside("root", "..inside.json"), {});
  const file = put(outside("root-2", "a.json"), {});
  for (const way of [file, `${outside("root")}/../root-2/a.json`]) {
    expect(readDefineFileWithSource(way, outside("root")).reason).toBe("unparseable");
  }
  for (const roots of ["", null, [7]]) expect(readDefineFileWithSource(file, roots).reason).toBe("unparseable");
  expect(readDefineFileWithSource(outside("root", "..inside.json"), outside("root")).ok).toBe(true);
});

test("only a file that is absent or forbidden is missing", () => {
  const { outside } = aProject();
  const file = put(outside("a.json"), "{");
  const reasonFor = (at) => readDefineFileWithSource(at).reason;
  expect([outside("b.json"), outside("no", "b.json"), undefined].map(reasonFor)).toEqual(Array(3).fill("missing"));
  expect([file, path.join(file, "b.json")].map(reasonFor)).toEqual(Array(2).fill("unparseable"));
  put(file, {});
  for (const [code, reason] of Object.entries({ EACCES: "missing", EMFILE: "unparseable" })) {
    const mend = failing("openSync", code);
    expect(reasonFor(file)).toBe(reason);
    mend();
  }
});

describe.runIf(IS_POSIX)("on a POSIX file system", () => {
  test.each(Object.keys(NOT_FILES))("%s is refused", (kind) => {
    const file = aProject().outside("a.json");
    NOT_FILES[kind](file);
    expect(readDefineFileWithSource(file).reason).toBe("unparseable");
  });

  test("a linked file is refused, and so is a linked folder where folders are allowed by name", () => {
    const { outside } = aProject();
    const file = put(outside("real", "a.json"), {});
    putLink(outside("link.json"), file);
    putLink(outside("link"), outside("real"));
    expect(readDefineFileWithSource(outside("link.json")).reason).toBe("unparseable");
    expect(readDefineFileWithSource(outside("link", "a.json")).value.filePath).toBe(file);
    expect(readDefineFileWithSource(outside("link", "a.json"), outside()).reason).toBe("unparseable");
  });

  function duringRead(change) {
    const { readSync } = fs;
    vi.spyOn(fs, "readSync").mockImplementationOnce((...args) => {
      change();
      return readSync(...args);
    });
  }

  function swapFolderOf(file) {
    const [folder, old] = [path.dirname(file), `${path.dirname(file)}-old`];
    fs.renameSync(folder, old);
    fs.symlinkSync(old, folder);
  }

  test.each([
    ["file", (file) => fs.appendFileSync(file, " ")],
    ["folder", swapFolderOf],
  ])("a %s that changes during the read is refused", (_, change) => {
    const file = put(aProject().outside("a.json"), {});
    duringRead(() => change(file));
    expect(readDefineFileWithSource(file).detail).toMatch(/changed while it was read/);
  });

  test("a saved flow never gets the identity of a folder that it was not read from", () => {
    const { cwd, inFlows } = aProject();
    const file = put(inFlows("flows", "a.json"), aFlow("a"));
    duringRead(() => swapFolderOf(file));
    expect(getFlowDiagnosed(cwd, "a").detail).toMatch(/changed while it was read/);
  });
});
