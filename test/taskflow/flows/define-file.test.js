import fs from "node:fs";
import path from "node:path";
import { expect, test } from "vitest";
import { readDefineFile } from "../../../src/taskflow/index.js";
import { put, tempDir } from "../../support/kit.js";
import { aFlow, IS_POSIX, NOT_FILES, putLink } from "../../support/project.js";

const flow = aFlow("draft", 'Say "hi" in a ```json {} ``` block, or ~~~ \\');
const json = JSON.stringify(flow, null, 2);
const fenced = (body, info = "json", fence = "```") => `${fence}${info}\n${body}\n${fence}\n`;
const readText = (text) => readDefineFile(put(path.join(tempDir(), "draft.md"), text));

test.each([
  ["bare JSON between blank lines", `\n\n${json}\n\n`],
  ["a fence in prose", `# A 5" draft\n\n${fenced(json)}\nThat is all.`],
  ["a byte-order mark and CRLF", `\uFEFF${fenced(json)}`.replaceAll("\n", "\r\n")],
  ["a fence after one in another language", fenced("[1]", "js") + fenced("2", "") + fenced(json)],
  ["a fence after one that does not parse", fenced('{"name": ...}') + fenced(json)],
  ["a fence after a mention of one", `Use a \`\`\`json block:\n${fenced(json)}`],
  ["a fence on one line", `Here: \`\`\`json ${JSON.stringify(flow)}\`\`\` done`],
  ["an indented fence", `- step\n\n${fenced(json).replace(/^/gm, "    ")}`],
  ["a fence in capitals with attributes", fenced(json, ' JSON title="draft"')],
  ["a longer fence", fenced(json, "json", "````")],
  ["a fence of tildes", fenced(json, "json", "~~~")],
  ["a fence that is never closed", `\`\`\`json\n${json}`],
])("%s gives the definition", (_what, text) => {
  expect(readText(text)).toEqual({ ok: true, value: flow });
});

test.each([
  ["a slip in JSON whose prompt holds a fence", json.replace('"draft",', '"draft"')],
  ["prose without JSON", `# a\nb${fenced("{")}`],
  ["nothing", ""],
])("%s is unparseable, in V8's words for the whole text", (_what, text) => {
  const { reason, detail } = readText(text);
  expect(reason).toBe("unparseable");
  expect(() => JSON.parse(text.trim())).toThrow(new SyntaxError(detail));
});

test("a failure names its cause and carries no escape sequence", () => {
  expect(readText("\u001b[2J").detail).not.toContain("\u001b");
  expect(readText(Buffer.from(`\uFEFF${json}`, "utf16le")).detail).toMatch(/not UTF-8/);
});

test("past a limit the file is refused with a code", () => {
  const nested = (depth) => "[".repeat(depth) + "]".repeat(depth);
  expect(readText(nested(200)).ok).toBe(true);
  for (const text of [nested(201), fenced(nested(100_000)), " ".repeat(2 ** 24 + 1), fenced("{").repeat(10_001)]) {
    expect(readText(text).detail).toMatch(/^LIMIT_EXCEEDED/);
  }
});

test.each(["`", "~~~json a", '"\\', "``` "])("a megabyte of %j is scanned to its end", (piece) => {
  expect(readText(`x${piece.repeat(2 ** 20 / piece.length)}`).reason).toBe("unparseable");
});

test("what names no file is missing", () => {
  const file = put(path.join(tempDir(), "file"), "{}");
  for (const odd of [`${file}.md`, `${file}/below`, `${file}${"n".repeat(300)}`, "", "a\0b"]) {
    expect(readDefineFile(odd)).toMatchObject({ ok: false, reason: "missing", path: odd });
  }
});

test.runIf(IS_POSIX)("a link is followed, and what is not a file is unparseable", () => {
  const at = path.join(tempDir(), "draft");
  putLink(at, put(`${at}.json`, json));
  expect(readDefineFile(at).value).toEqual(flow);
  for (const make of Object.values(NOT_FILES)) {
    make(at);
    expect(readDefineFile(at).reason).toBe("unparseable");
  }
  expect(fs.readFileSync(`${at}.json`, "utf8")).toBe(json);
});
