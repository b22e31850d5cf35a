// The rules that keep every protocol within the simulator's reach.
import path from "node:path";
import { build } from "esbuild";
import ts from "typescript";
import { expect, test } from "vitest";

const SRC = path.resolve(import.meta.dirname, "../src");

/** The parts of each back end, in their one order. */
const FILE = [
  "manifest",
  "runs",
  "interop",
  "index",
  "store",
  "run-locks",
  "claims",
  "messages",
  "outputs",
  "events",
  "workspaces",
  "state",
  "queue",
  "retention",
  "queries",
  "maintenance",
  "verify",
];

const POSTGRES = [
  "connection",
  "rows",
  "dead-owners",
  "routines",
  "migrations",
  "store",
  "runs",
  "blobs",
  "outputs",
  "events",
  "changes",
  "claims",
  "queue",
  "retention",
];

/** A file imports only from its own row and the rows above it. It belongs to the longest name that leads to it. */
const LAYERS = [
  ["core"],
  ["api", "copy", "os"],
  ["file/sys"],
  ["file/fs"],
  ["file/process"],
  ["file/lock"],
  [
    "file/layout",
    "file/known-runs",
    "file/context",
    "file/create-root",
    "file/gitignore",
    "file/names",
    "file/reserve",
    "file/resources",
    "file/format",
    "file/settings",
    "file/trash",
  ],
  ...FILE.map((part) => [`file/${part}`]),
  ["file/drivers"],
  ["file"],
  ["taskflow"],
  ...POSTGRES.map((part) => [`postgres/${part}`]),
  ["postgres"],
  ["index"],
  ["admin"],
  ["dashboard", "worker"],
  ["cli", "langgraph"],
];
/** These import from outside themselves only what is named here. */
const NARROWER = {
  "file/drivers": /^(core|os|file\/sys)\//,
  langgraph: /^(index|core\/async\/(clock|keyed-mutex))$/,
  admin: /^index$/,
  dashboard: /^(index|admin\/.*|core\/async\/(clock|sleep))$/,
  worker: /^(index|core\/async\/(clock|sleep))$/,
  cli: /^(((taskflow|postgres|dashboard)\/)?index|admin\/.*)$/,
};
/** The folders that others enter by their `index.ts` alone. */
const DOORS = ["file/sys", "file/fs", "file/lock", "file/interop"];
const SYSTEM_MODULE = /^(node:)?(fs|child_process|module)(\/|$)|^write-file-atomic$/;

const nameOf = (file) =>
  path
    .relative(SRC, file)
    .replaceAll(path.sep, "/")
    .replace(/\.[jt]s$/, "");
const folderOf = (file) =>
  LAYERS.flat()
    .filter((folder) => `${nameOf(file)}/`.startsWith(`${folder}/`))
    .sort((a, b) => b.length - a.length)[0];
const rowOf = (folder) => LAYERS.findIndex((row) => row.includes(folder));

/** A file that breaks each rule, so that a check which has stopped working cannot pass for a clean source. */
const PLANTED = path.join(SRC, "file", "lock", "planted.ts");
const PLANTED_TEXT = `
  import "node:fs/promises";
  import "../store.js";
  import "./planted.js";
  import { type Op, sys } from "../sys/index.js";
  const maybe = (): Op<void> | undefined => undefined;
  export function* planted(): Op<unknown> {
    process.getBuiltinModule("node:child_process");
    process.kill(process.pid, 0);
    setTimeout(() => process.nextTick(() => performance.now()), 1);
    process.getBuiltinModule("node:timers/promises");
    if (structuredClone(crypto.randomUUID()) instanceof Map) AbortSignal.any([]);
    sys.unlink("a statement");
    maybe() ?? sys.unlink("an operand");
    if (sys.lstat("a condition")) yield* sys.yieldToLoop();
    ["a callback"].forEach((name) => sys.unlink(name));
    await sys.unlink("awaited");
    yield sys.unlink("without the star");
    return sys.unlink("returned from a generator");
  }`;

const configPath = path.join(SRC, "../tsconfig.json");
const config = ts.getParsedCommandLineOfConfigFile(configPath, {}, ts.sys);
const host = ts.createCompilerHost(config.options);
host.readFile = (file) => (path.resolve(file) === PLANTED ? PLANTED_TEXT : ts.sys.readFile(file));
const program = ts.createProgram([...config.fileNames, PLANTED], config.options, host);
const checker = program.getTypeChecker();

/** The places where `isBroken(node, folder)`, as text. */
function offences(isBroken) {
  const found = { source: [], planted: [] };
  for (const file of program.getRootFileNames().map((name) => program.getSourceFile(name))) {
    const [name, folder] = [path.resolve(file.fileName), folderOf(file.fileName)];
    const visit = (node) => {
      if (isBroken(node, folder, name)) {
        const { line } = file.getLineAndCharacterOfPosition(node.getStart());
        found[name === PLANTED ? "planted" : "source"].push(
          `${path.relative(SRC, name)}:${line + 1} ${node.getText()}`,
        );
      }
      ts.forEachChild(node, visit);
    };
    visit(file);
  }
  return found;
}

/** The module that a node loads, if it loads one. A name that is computed counts as the file system. */
function moduleOf(node) {
  if (ts.isImportDeclaration(node) || ts.isExportDeclaration(node)) return node.moduleSpecifier?.text;
  if (!ts.isCallExpression(node) || !/^(import|require|.*getBuiltinModule)$/.test(node.expression.getText())) return;
  return ts.isStringLiteralLike(node.arguments[0]) ? node.arguments[0].text : "node:fs";
}

test("a folder imports only from the rows above it", () => {
  const { source, planted } = offences((node, folder, file) => {
    if (ts.isSourceFile(node)) return rowOf(folder) < 0;
    const name = moduleOf(node);
    if (!name?.startsWith(".")) return false;
    const imported = path.resolve(path.dirname(file), name);
    const target = folderOf(imported);
    if (target === folder) return false;
    // The simulator cannot answer what is asked of `os` directly. Cron patterns lie there only to be loaded late.
    if (target === "os" && nameOf(imported) !== "os/cron" && !/^(file\/drivers|taskflow|postgres)/.test(folder))
      return true;
    if (folder.startsWith("postgres") && !/^(core|api|os|postgres)/.test(target)) return true;
    if (DOORS.includes(target) && nameOf(imported) !== `${target}/index`) return true;
    return !(NARROWER[folder]?.test(nameOf(imported)) ?? rowOf(target) <= rowOf(folder));
  });
  expect(source).toEqual([]);
  expect(planted).toHaveLength(1);
});

test("no files import each other in a circle, not even for types", () => {
  const imports = new Map();
  offences((node, _, file) => {
    const name = moduleOf(node);
    if (!imports.has(nameOf(file))) imports.set(nameOf(file), []);
    if (name?.startsWith(".")) imports.get(nameOf(file)).push(nameOf(path.resolve(path.dirname(file), name)));
  });
  const [circles, done] = [[], new Set()];
  function visit(name, trail) {
    if (trail.includes(name)) circles.push([...trail.slice(trail.indexOf(name)), name].join(" > "));
    else if (!done.has(name)) for (const next of imports.get(name)) visit(next, [...trail, name]);
    done.add(name);
  }
  for (const name of imports.keys()) visit(name, []);
  expect(circles).toEqual(["file/lock/planted > file/lock/planted"]);
});

test("`runstore/postgres` loads nothing of the file back end", async () => {
  const options = { bundle: true, write: false, metafile: true, platform: "node", packages: "external", format: "esm" };
  const { metafile } = await build({ ...options, entryPoints: [path.join(SRC, "postgres", "index.ts")] });
  const folders = Object.keys(metafile.inputs).map((file) => folderOf(path.resolve(file)).split("/")[0]);
  expect(new Set(folders)).toEqual(new Set(["core", "api", "copy", "os", "postgres"]));
});

test.each([
  ["api/facade", "getUsage:", ["api/async-store", "file/open"]],
  ["api/async-store", "watchRuns:", ["api/async-store"]],
  ["api/sync-store", "claimRun:", ["file/open"]],
  ["file/workspaces/methods", "trackProcess:", ["file/open"]],
  ["file/backend", "prune,", ["file/backend"]],
  ["postgres/backend", "prune,", ["postgres/backend"]],
])("a method that is misspelt in %s fails the compiler", (name, method, failing) => {
  // A shorthand property keeps its value, so that only the name is wrong.
  const misspelt = method.endsWith(",") ? `x${method.replace(",", ":")} ${method}` : `x${method}`;
  const misspelling = ts.createCompilerHost(config.options);
  misspelling.getSourceFile = (file, version) => {
    const original = program.getSourceFile(file);
    return nameOf(file) === name
      ? ts.createSourceFile(file, original.text.replace(method, misspelt), version)
      : original;
  };
  const changed = ts.createProgram(config.fileNames, config.options, misspelling);
  for (const each of failing) {
    const file = config.fileNames.find((candidate) => nameOf(candidate) === each);
    expect(changed.getSemanticDiagnostics(changed.getSourceFile(file)), each).not.toEqual([]);
  }
});

test("only the drivers and `os` touch files, start programs or send signals", () => {
  const { source, planted } = offences((node, folder) => {
    if (["file/drivers", "os"].includes(folder) || node.importClause?.isTypeOnly) return false;
    if (ts.isPropertyAccessExpression(node)) return /\bprocess\.kill$/.test(node.getText());
    return SYSTEM_MODULE.test(moduleOf(node) ?? "");
  });
  expect(source).toEqual([]);
  expect(planted).toHaveLength(3);
});

const FAKED_GLOBAL = /^((set|clear)(Timeout|Interval|Immediate)|queueMicrotask|performance)$/;
const FAKED_MEMBER = /^(process\.(nextTick|hrtime)|AbortSignal\.timeout)$/;

// The command has its process to itself.
test("the library takes its timers from core/async/clock, which fake timers do not reach", () => {
  const { source, planted } = offences((node, folder, file) => {
    if (folder === "cli" || nameOf(file) === "core/async/clock") return false;
    if (ts.isIdentifier(node)) {
      const isMember = node.parent.name === node && node.parent.expression?.getText() !== "globalThis";
      return FAKED_GLOBAL.test(node.text) && !isMember;
    }
    if (ts.isPropertyAccessExpression(node)) return FAKED_MEMBER.test(node.getText());
    return /^(node:)?(timers|perf_hooks)/.test(moduleOf(node) ?? "");
  });
  expect(source).toEqual([]);
  expect(planted).toHaveLength(4);
});

const MISSING_GLOBAL = /^(crypto|structuredClone|Text(En|De)coder|fetch)$/;
const isGlobal = (node) =>
  checker.getSymbolAtLocation(node)?.declarations?.every((each) => each.getSourceFile().isDeclarationFile);

// A value from a `vm` context has classes of its own, and a DOM for tests takes some of Node's globals away.
test("the library tests no value against a built-in class, and needs no global that a host may lack", () => {
  const { source, planted } = offences((node, folder) => {
    if (folder === "cli") return false;
    if (ts.isPropertyAccessExpression(node)) return node.getText() === "AbortSignal.any";
    if (!ts.isIdentifier(node) || node.parent.name === node) return false;
    const isClassTested = node.parent.right === node && node.parent.operatorToken?.getText() === "instanceof";
    return (isClassTested || MISSING_GLOBAL.test(node.text)) && isGlobal(node);
  });
  expect(source).toEqual([]);
  expect(planted).toHaveLength(4);
});

function isOp(type) {
  if (type.isUnion()) return type.types.some(isOp);
  return type.symbol?.name === "Generator" && checker.getTypeArguments(type)[0]?.aliasSymbol?.name === "Call";
}

/** Whether the value of this expression goes where nothing will run it. */
function isDropped(node) {
  const { parent } = node;
  const { SyntaxKind } = ts;
  if (ts.isParenthesizedExpression(parent) || ts.isAsExpression(parent)) return isDropped(parent);
  if (ts.isConditionalExpression(parent)) return parent.condition === node || isDropped(parent);
  if (ts.isBinaryExpression(parent)) {
    const { kind } = parent.operatorToken;
    if (kind >= SyntaxKind.FirstAssignment && kind <= SyntaxKind.LastAssignment) return false;
    const passesOn = kind === SyntaxKind.QuestionQuestionToken || kind === SyntaxKind.BarBarToken;
    return !(passesOn || (kind === SyntaxKind.AmpersandAmpersandToken && parent.right === node)) || isDropped(parent);
  }
  if (ts.isYieldExpression(parent)) return !parent.asteriskToken;
  if (ts.isReturnStatement(parent) || ts.isArrowFunction(parent)) {
    const owner = ts.findAncestor(parent, ts.isFunctionLike);
    const wanted =
      ts.isExpression(owner) && checker.getContextualType(owner)?.getNonNullableType().getCallSignatures()[0];
    return owner.asteriskToken !== undefined || (wanted && (wanted.getReturnType().flags & ts.TypeFlags.Void) !== 0);
  }
  return [
    ts.isExpressionStatement,
    ts.isVoidExpression,
    ts.isAwaitExpression,
    ts.isPrefixUnaryExpression,
    ts.isIfStatement,
    ts.isWhileStatement,
    ts.isDoStatement,
    ts.isForStatement,
    ts.isTemplateSpan,
  ].some((is) => is(parent));
}

// One that is put in a variable and forgotten is caught by the compiler's `noUnusedLocals`.
test("no operation is made and then dropped, as by a forgotten `yield*`", () => {
  const { source, planted } = offences(
    (node) => ts.isCallExpression(node) && isDropped(node) && isOp(checker.getTypeAtLocation(node)),
  );
  expect(source).toEqual([]);
  expect(planted).toHaveLength(8);
});
