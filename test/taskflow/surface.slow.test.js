import fs from "node:fs";
import { fileURLToPath } from "node:url";
import ts from "typescript";
import { expect, test } from "vitest";
import { DROP_IN } from "../support/project.js";

const here = (relative) => fileURLToPath(new URL(relative, import.meta.url));
const words = (text) => text.trim().split(/\s+/);

const VALUES = words(`
  findProjectFlowsDir runsDir cacheDir safeFlowDirName traceFilePath getAgentDir setAgentDir detachedControlDir
  validateRunId newRunId saveRun loadRun loadRunDiagnosed listRuns extractIndexEntry
  DEFAULT_KEPT_RUNS DEFAULT_RUN_AGE_DAYS
  withLock writeFileAtomic hashInput probeProcess isProcessAlive describeLoadFailure
  saveFlow saveFlowWithMeta listFlows getFlow getFlowDiagnosed readDefineFile readDefineFileWithSource
  sidecarPathFor readMeta readMetaNextTo bumpReuseInSidecar`);
const TYPES = words(
  "RunState PhaseState PhaseStatus RunIndexEntry SavedFlow LoadResult LoadedDefineFile ProcessLiveness",
);

test("the built drop-in exports taskflow's functions and constants, and no others", async () => {
  expect(Object.keys(await import(DROP_IN)).sort()).toEqual(VALUES.toSorted());
});

test("its types compile as taskflow uses them, and none is exported that could clash", () => {
  const entry = here("../../src/taskflow/index.ts");
  const { config } = ts.readConfigFile(here("../../tsconfig.json"), ts.sys.readFile);
  const { options } = ts.convertCompilerOptionsFromJson(config.compilerOptions, here("../.."));
  const paths = { "runstore/taskflow": [entry] };
  const program = ts.createProgram([here("consumer.ts")], { ...options, rootDir: here("../.."), paths });
  const errors = program.getSemanticDiagnostics(program.getSourceFile(here("consumer.ts")));
  expect(errors.map((error) => ts.flattenDiagnosticMessageText(error.messageText, "\n"))).toEqual([]);

  const checker = program.getTypeChecker();
  const exported = checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(entry)));
  expect(exported.map((symbol) => symbol.name).sort()).toEqual([...VALUES, ...TYPES].sort());
});

test("only the drop-in loads the library that patches `process`", () => {
  const built = fs.readdirSync(here("../../dist")).filter((file) => file.endsWith(".js"));
  const loads = (file) => fs.readFileSync(here(`../../dist/${file}`), "utf8").includes('"write-file-atomic"');
  expect(built.filter(loads)).toEqual(["taskflow.js"]);
});
