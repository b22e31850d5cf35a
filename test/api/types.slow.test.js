import { fileURLToPath } from "node:url";
import ts from "typescript";
import { expect, test } from "vitest";

const here = (name) => fileURLToPath(new URL(name, import.meta.url));

test.each([false, true])("the type assertions hold with exactOptionalPropertyTypes %s", (exact) => {
  const files = [here("types/typed.ts"), here("types/first-release.ts"), here("types/worker.ts")];
  const { config } = ts.readConfigFile(here("../../tsconfig.json"), ts.sys.readFile);
  const { options } = ts.convertCompilerOptionsFromJson(config.compilerOptions, here("../.."));
  const paths = { runstore: [here("../../src/index.ts")], "runstore/*": [here("../../src/*/index.ts")] };
  const program = ts.createProgram(files, {
    ...options,
    rootDir: here("../.."),
    paths,
    exactOptionalPropertyTypes: exact,
  });
  const errors = files.flatMap((file) => program.getSemanticDiagnostics(program.getSourceFile(file)));
  expect(ts.formatDiagnostics(errors, ts.createCompilerHost(options))).toBe("");
});
