// Builds the dashboard's page into two texts, so that the package has no file to find at run time.
import fs from "node:fs";
import { build } from "esbuild";

async function bundled(entry, options) {
  const { outputFiles } = await build({
    entryPoints: [`src/dashboard/page/${entry}`],
    bundle: true,
    minify: true,
    write: false,
    ...options,
  });
  return JSON.stringify(outputFiles[0].text);
}

/** Returns what src/dashboard/document.ts declares, for esbuild's `define`. */
export async function bundlePage() {
  const licence = fs.readFileSync("node_modules/preact/LICENSE", "utf8");
  // A browser turns CRLF into LF before it checks the script's hash.
  const banner = { js: `/* This script includes Preact.\n\n${licence.replaceAll("\r", "")}*/` };
  return {
    PAGE_SCRIPT: await bundled("main.tsx", { format: "esm", target: "es2023", banner }),
    PAGE_STYLE: await bundled("styles/index.css"),
  };
}
