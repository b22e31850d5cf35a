// Adds dist/cjs, for loaders that cannot require an ES module, such as Jest's. Node itself gives `require` the ES modules.
// The built files are converted one by one, so that the entry points go on sharing one copy of the library's state.
import fs from "node:fs";
import { build } from "esbuild";

const chunks = {
  name: "chunks",
  setup: (bundler) =>
    bundler.onResolve({ filter: /./ }, ({ kind, path }) =>
      kind === "entry-point" ? undefined : { path: path.replace(/^(\.\/.*)\.js$/, "$1.cjs"), external: true },
    ),
};

await build({
  entryPoints: fs
    .readdirSync("dist")
    .flatMap((name) => (name.endsWith(".js") && name !== "cli.js" ? `dist/${name}` : [])),
  outdir: "dist/cjs",
  outExtension: { ".js": ".cjs" },
  bundle: true,
  format: "cjs",
  platform: "node",
  target: "node20.19",
  // Jest refuses `import()` unless Node runs with an experimental flag.
  supported: { "dynamic-import": false },
  plugins: [chunks],
});

fs.cpSync("dist/types", "dist/cjs/types", { recursive: true });
fs.writeFileSync("dist/cjs/types/package.json", '{ "type": "commonjs" }\n');
