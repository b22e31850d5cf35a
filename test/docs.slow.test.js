// The TypeScript blocks of each page form one program. It must compile under strict settings, run, and print what
// its `// prints:` comments say.
import { execFile } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { transformSync } from "esbuild";
import ts from "typescript";
import { expect, test } from "vitest";
import { openStore } from "../src/index.js";
import { put, tempDir } from "./support/kit.js";
import { asyncStore } from "./support/stores.js";

const ROOT = fileURLToPath(new URL("..", import.meta.url));
const read = (...parts) => fs.readFileSync(path.join(ROOT, ...parts), "utf8");
const run = (args, cwd) => promisify(execFile)(process.execPath, args, { cwd });

const docs = fs.readdirSync(path.join(ROOT, "docs")).filter((name) => name.endsWith(".md"));
const pages = ["README.md", ...docs.map((name) => `docs/${name}`)];
const programs = pages
  .map((page) => [page, [...read(page).matchAll(/^```(?:ts|js)\n(.*?)^```$/gms)].map(([, code]) => code).join("\n")])
  .filter(([, code]) => code !== "");

/** A project that has runstore installed. */
function newProject() {
  const dir = tempDir();
  put(path.join(dir, "package.json"), { type: "module" });
  fs.mkdirSync(path.join(dir, ".pi"));
  fs.mkdirSync(path.join(dir, "node_modules"));
  fs.symlinkSync(ROOT, path.join(dir, "node_modules", "runstore"), "junction");
  fs.symlinkSync(
    path.join(ROOT, "node_modules", "@langchain"),
    path.join(dir, "node_modules", "@langchain"),
    "junction",
  );
  return dir;
}

test("the code in the docs compiles", () => {
  const dir = newProject();
  const files = programs.map(([page, code]) => put(path.join(dir, `${path.basename(page, ".md")}.ts`), code));
  const settings = {
    strict: true,
    skipLibCheck: true,
    module: "NodeNext",
    target: "ES2023",
    lib: ["ES2023", "ESNext.Disposable"],
    types: ["node"],
    typeRoots: ["./node_modules/@types"],
    paths: { runstore: ["./src/index.ts"], "runstore/*": ["./src/*/index.ts"] },
  };
  const { options } = ts.convertCompilerOptionsFromJson(settings, ROOT);
  const program = ts.createProgram(files, { ...options, pathsBasePath: ROOT });
  const errors = files.flatMap((file) => ts.getPreEmitDiagnostics(program, program.getSourceFile(file)));
  expect(
    errors.map((one) => `${one.file?.fileName}: ${ts.flattenDiagnosticMessageText(one.messageText, " ")}`),
  ).toEqual([]);
});

test.for(programs)("the code in %s runs", async ([, code], { skip }) => {
  const url = process.env.RUNSTORE_TEST_PG_URL;
  skip(code.includes("runstore/postgres") && !url, "it needs the server that `npm run test:postgres` starts");
  const dir = newProject();
  const program = transformSync(code, { loader: "ts", format: "esm", target: "node20" }).code;
  put(path.join(dir, "page.js"), `process.env.DATABASE_URL = ${JSON.stringify(url ?? "")};\n${program}`);
  const { stdout, stderr } = await run(["page.js"], dir);
  expect(stdout).toBe([...code.matchAll(/\/\/ prints: (.*)/g)].map(([, line]) => `${line}\n`).join(""));
  expect(stderr).toBe("");
});

test.each(pages)("the links in %s lead to files that the package has too", (page) => {
  const packed = ["README.md", "LICENSE", ...JSON.parse(read("package.json")).files];
  const isPacked = (file) => packed.includes(file.split("/")[0]) && fs.existsSync(path.join(ROOT, file));
  const targets = [...read(page).matchAll(/\]\((?!https?:|#)([^)#]+)/g)].map(([, target]) => target);
  expect(targets.filter((target) => !isPacked(path.posix.join(page, "..", target)))).toEqual([]);
});

test.each(pages)("the links in %s name headings that exist", (page) => {
  const anchorOf = (heading) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-");
  const anchorsIn = (file) => [...read(file).matchAll(/^#+ (.*)/gm)].map(([, heading]) => anchorOf(heading));
  const broken = [...read(page).matchAll(/\]\((?!https?:)([^)#]*)#([^)]+)/g)].filter(
    ([, file, anchor]) => !anchorsIn(file ? path.posix.join(page, "..", file) : page).includes(anchor),
  );
  expect(broken.map(([, file, anchor]) => `${file}#${anchor}`)).toEqual([]);
});

test.each([
  ["errors.ts", "ErrorCode"],
  ["problems.ts", "ProblemCode"],
  ["retention/refusals.ts", "KeepReason"],
])("every code of %s has a row in the docs", (file, type) => {
  const codes = new RegExp(`type ${type} =([^;]+);`).exec(read("src", "core", file))[1].match(/[\w-]+/g);
  const manual = pages.map((page) => read(page)).join("\n");
  expect(codes.filter((code) => !manual.includes(`\n| \`${code}\``))).toEqual([]);
});

test("the demo's pool retries, resumes a killed build, waits for approval and cancels a tree", async () => {
  const { stdout, stderr } = await run([path.join(ROOT, "examples", "demo.mjs")]);
  expect(stderr).toBe("");
  expect(stdout).toContain("a worker dies of SIGKILL");
  const resumed = "fetch done in attempt 1, compile done in attempt 2, after";
  expect(stdout).toContain(`web: ${resumed} "the registry is down"`);
  expect(stdout).toContain(`cli: ${resumed} "its worker died"`);
  expect(stdout).toMatch(/published for the release manager\n(.*\n)+ +cancelled: wrong branch/);
  expect(stdout).toMatch(/build +3 completed +7200 tokens\n +build +1 failed +1200 tokens/);
  expect(stdout).toContain("verify finds 0 problems");
});

test("the reference names every export, every member of a store and of a live run, and every error code", async () => {
  const store = await asyncStore();
  const live = await store.claimRun("job", { create: { flowName: "flow" } });
  const codes = /type ErrorCode =([^;]+);/.exec(read("src", "core", "errors.ts"))[1].match(/\w+/g);
  const names = [await import("../src/index.js"), await openStore(store.dir), live].flatMap(Object.keys);
  const reference = read("docs", "api.md");
  expect([...names, ...codes].filter((name) => !new RegExp(`\`${name}[\`(]`).test(reference))).toEqual([]);
});

test("the page on the command line names every command", async () => {
  const { stdout } = await run([path.join(ROOT, "dist", "cli.js"), "--help"]);
  const commands = stdout.split("Examples:")[0].match(/(?<=^ {2})(?!help)[a-z]+/gm);
  expect(commands).toContain("ls");
  expect(
    commands.filter((name) => !new RegExp(`\`${name}[\` ]|runstore ${name} `).test(read("docs", "cli.md"))),
  ).toEqual([]);
});
