// Builds dist/. The source is bundled because Node takes longer to load a hundred small modules than to list a store.
import fs from "node:fs";
import { build } from "esbuild";

fs.rmSync("dist", { recursive: true, force: true });
await build({
  entryPoints: {
    index: "src/index.ts",
    taskflow: "src/taskflow/index.ts",
    postgres: "src/postgres/index.ts",
  },
  outdir: "dist",
  bundle: true,
  splitting: true,
  packages: "external",
  format: "esm",
  platform: "node",
  target: "node20.19",
});
