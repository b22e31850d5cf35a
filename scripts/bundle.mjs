// Builds dist/. The source is bundled because Node takes longer to load a hundred small modules than to list a store.
import fs from "node:fs";
import path from "node:path";
import { build } from "esbuild";
import { bundlePage } from "./bundle-page.mjs";

const manifest = JSON.parse(fs.readFileSync("package.json", "utf8"));

/** "exports" is the one list of entry points. `runstore/<name>` is built from `src/<name>/index.ts`. */
const entryPoints = Object.fromEntries(
  Object.keys(manifest.exports)
    .filter((subpath) => subpath !== "./package.json")
    .map((subpath) => [subpath.slice(2) || "index", path.join("src", subpath, "index.ts")]),
);
const shared = {
  outdir: "dist",
  bundle: true,
  packages: "external",
  format: "esm",
  platform: "node",
  target: "node20.19",
};

/** Leaves the imports for which `rename` has a new name to be resolved at run time, under that name. */
function renaming(filter, rename) {
  const resolve = (found) => rename(found) && { path: rename(found), external: true };
  return { name: "renaming", setup: (bundler) => bundler.onResolve({ filter }, resolve) };
}

function builtEntry({ resolveDir, path: name }) {
  const source = path.resolve(resolveDir, name.replace(/js$/, "ts"));
  const entry = Object.keys(entryPoints).find((key) => path.resolve(entryPoints[key]) === source);
  return entry && `./${entry}.js`;
}

fs.rmSync("dist", { recursive: true, force: true });
// The main file of jsonc-parser breaks when a host bundles it. "imports" in package.json gives bundlers its ES modules.
await build({
  ...shared,
  entryPoints,
  splitting: true,
  define: await bundlePage(),
  plugins: [renaming(/^jsonc-parser$/, () => "#jsonc-parser")],
});

// The command imports the built entry points, as any user does, so it adds nothing to what they load.
await build({
  ...shared,
  entryPoints: { cli: "src/cli/index.ts" },
  define: { RUNSTORE_VERSION: JSON.stringify(manifest.version) },
  plugins: [renaming(/index\.js$/, builtEntry)],
});
