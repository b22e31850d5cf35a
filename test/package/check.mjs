// Installs the package as its users do, in empty projects outside the checkout. Run it with `npm run test:package`.
// It needs the npm registry. The git install takes the last commit, and the tarball takes the working tree.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import os from "node:os";
import path from "node:path";
import { after, before, describe, test } from "node:test";
import { fileURLToPath, pathToFileURL } from "node:url";
import { buildSync } from "esbuild";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));
const HOST = fileURLToPath(new URL("host", import.meta.url));
const manifest = JSON.parse(fs.readFileSync(path.join(ROOT, "package.json"), "utf8"));
const home = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "runstore-package-")));
const env = { ...process.env, TASKFLOW_AGENT_DIR: path.join(home, "agent"), RUNSTORE_URL: "", RUNSTORE_DIR: "" };
// With these, LangGraph would send traces to LangSmith.
for (const name of Object.keys(env)) if (/^LANG(SMITH|CHAIN)_/.test(name)) delete env[name];
const tarball = path.join(home, `runstore-${manifest.version}.tgz`);

/** The drop-in saves flows with write-file-atomic, which is CommonJS. */
const COMMONJS_NAMES = `import { createRequire } from "node:module";
const require = createRequire(import.meta.url), __filename = import.meta.filename;`;

/** The kinds of file to compile under each setting of `module`. Under node16, CommonJS may not import an ES module's types. */
const TYPED = { node16: ["mts", "cts"], nodenext: ["mts", "cts"], preserve: ["ts"] };

const attempt = (cwd, program, ...args) => spawnSync(program, args, { cwd, env, encoding: "utf8" });

function run(cwd, program, ...args) {
  const { status, stdout, stderr, error } = attempt(cwd, program, ...args);
  assert.equal(status, 0, `${[program, ...args].join(" ")}\n${error ?? ""}${stdout}${stderr}`);
  return stdout;
}

const node = (cwd, ...args) => run(cwd, process.execPath, ...args);
/** By its script, since on Windows `npm` is a batch file that only a shell can start. */
const npm = (cwd, ...args) => node(cwd, process.env.npm_execpath, ...args);
const install = (cwd, ...what) => npm(cwd, "install", "--no-audit", "--no-fund", "--prefer-offline", ...what);
const tool = (name, ...args) => npm(ROOT, "exec", "--no", "--", name, ...args);
const asInDevelopment = (name) => `${name}@${manifest.devDependencies[name]}`;

function newFolder(name) {
  fs.mkdirSync(path.join(home, name));
  return path.join(home, name);
}

function compile(project, name, options) {
  const file = (end) => path.join(project, `${name}.${end}`);
  for (const end of ["mts", "cts"]) fs.copyFileSync(file("ts"), file(end));
  for (const [module, ends] of Object.entries(TYPED)) {
    const compilerOptions = { module, target: "es2022", strict: true, noEmit: true, types: ["node"], ...options };
    fs.writeFileSync(path.join(project, "tsconfig.json"), JSON.stringify({ compilerOptions, files: ends.map(file) }));
    tool("tsc", "--project", project);
  }
}

/** A server of our own that never answers, for when no real one is given. */
async function withSilentServer(body) {
  const server = net.createServer((socket) => socket.destroy()).listen(0, "127.0.0.1");
  await once(server, "listening");
  try {
    body(`postgres://user:s3cret@127.0.0.1:${server.address().port}/db`);
  } finally {
    server.close();
  }
}

before(() => npm(ROOT, "pack", "--pack-destination", home));
after(() => fs.rmSync(home, { recursive: true, force: true, maxRetries: 5 }));

test("publint finds nothing", () => void tool("publint", "run", tarball, "--strict"));

test("attw finds nothing", () => void tool("attw", tarball));

for (const [way, source] of [
  ["tarball", tarball],
  ["git URL", `git+${pathToFileURL(ROOT).href.replace(/\/$/, "")}`],
]) {
  describe(`installed from a ${way}`, () => {
    const project = newFolder(way);
    const installed = (...parts) => path.join(project, "node_modules", ...parts);
    const command = (...args) => npm(project, "exec", "--no", "--", "runstore", ...args);
    before(() => {
      fs.cpSync(HOST, project, { recursive: true });
      fs.writeFileSync(path.join(project, "package.json"), '{ "name": "host", "private": true }');
      install(project, source);
    });

    test("it holds the build and the manual but no sources, and brings none of its peers", () => {
      const files = fs.readdirSync(installed("runstore"));
      assert.deepEqual(files.sort(), [
        "CHANGELOG.md",
        "LICENSE",
        "README.md",
        "dist",
        "docs",
        "examples",
        "package.json",
      ]);
      for (const peer of Object.keys(manifest.peerDependencies)) assert.equal(fs.existsSync(installed(peer)), false);
    });

    test("the links of the README and the manual lead somewhere inside it", () => {
      const pages = fs.readdirSync(installed("runstore/docs")).filter((name) => name.endsWith(".md"));
      const targets = ["README.md", ...pages.map((name) => `docs/${name}`)].flatMap((page) => {
        const links = fs.readFileSync(installed("runstore", page), "utf8").matchAll(/\]\((?!https?:|#)([^)#]+)/g);
        return [...links].map(([, target]) => path.posix.join(page, "..", target));
      });
      assert.ok(targets.includes("docs/api.md"));
      assert.deepEqual(
        targets.filter((target) => !fs.existsSync(installed("runstore", target))),
        [],
      );
    });

    test("its features work through import", () => void node(project, "features.mjs"));

    test("every entry point works through require", () => assert.equal(node(project, "required.cjs"), "required\n"));

    test("the command is on the path", () => {
      assert.equal(command("--version"), `${manifest.version}\n`);
      assert.match(command("ls", "--dir", "required-runs"), /required +completed/);
    });

    test("the dashboard works from the command, and under a prefix in Express", () => {
      for (const name of ["preact", "playwright-core"]) assert.equal(fs.existsSync(installed(name)), false);
      install(project, asInDevelopment("express"));
      assert.equal(node(project, "dashboard.mjs"), "shown\n");
    });

    test("the library loads nothing of the dashboard, and none of the command's dependencies", () => {
      const stdin = {
        contents: 'export * from "runstore"; export * as t from "runstore/taskflow";',
        resolveDir: project,
      };
      const { metafile } = buildSync({ stdin, bundle: true, platform: "node", write: false, metafile: true });
      const loaded = Object.keys(metafile.inputs).filter((name) =>
        /commander|string-width|\/pg\/|(cli|dashboard)\.js/.test(name),
      );
      assert.deepEqual(loaded, []);
    });

    test("its types resolve, without those of pg", () => {
      install(project, asInDevelopment("@types/node"));
      compile(project, "typed");
    });

    for (const [format, file] of Object.entries({ esm: "host.mjs", cjs: "host.cjs" })) {
      test(`a host that esbuild bundles as ${format} runs with no node_modules`, () => {
        const alone = newFolder(`${way} ${format}`);
        const entryPoints = [path.join(project, "bundled.mjs")];
        const banner = format === "esm" ? { js: COMMONJS_NAMES } : undefined;
        buildSync({ entryPoints, outfile: path.join(alone, file), bundle: true, platform: "node", format, banner });
        assert.equal(node(alone, file), "7 1 bundled\n");
      });
    }

    test("a host without the drop-in is bundled as esm with no setting at all", () => {
      const alone = newFolder(`${way} plain`);
      const contents = `import { openStoreSync } from "runstore";
        const store = openStoreSync("runs");
        store.setRetention({ maxKeep: 7 });
        console.log(store.getRetention().maxKeep);`;
      const stdin = { contents, resolveDir: project };
      buildSync({ stdin, outfile: path.join(alone, "host.mjs"), bundle: true, platform: "node", format: "esm" });
      assert.equal(node(alone, "host.mjs"), "7\n");
    });

    test("without LangGraph, the saver's entry point names the package that it needs", () => {
      const { status, stderr } = attempt(project, process.execPath, "--eval", 'import("runstore/langgraph")');
      assert.equal(status, 1);
      assert.match(stderr, /Cannot find package '@langchain\/langgraph-checkpoint'/);
    });

    test("without pg, the PostgreSQL store and --url say what to install", () =>
      withSilentServer((url) => {
        assert.match(node(project, "database.mjs", url), /npm install pg/);
        const { status, stderr } = attempt(
          project,
          process.execPath,
          installed("runstore/dist/cli.js"),
          "ls",
          "--url",
          url,
        );
        assert.equal(status, 6);
        assert.match(stderr, /^runstore: .*npm install pg.*\n$/);
      }));

    test("with pg, they reach for the server", async () => {
      install(project, asInDevelopment("pg"));
      const url = process.env.RUNSTORE_TEST_PG_URL;
      if (!url)
        return withSilentServer((silent) =>
          assert.match(node(project, "database.mjs", silent), /^TIMEOUT .*the server does not answer/),
        );
      assert.equal(node(project, "database.mjs", url), "saved\n");
      const schema = `package_${process.pid}_${way}`;
      command("copy", "required-runs", url, "--schema", schema);
      assert.match(command("ls", "--url", url, "--schema", schema), /required +completed/);
    });
  });
}

describe("beside LangGraph", () => {
  const project = newFolder("langgraph");
  before(() => {
    fs.cpSync(HOST, project, { recursive: true });
    fs.writeFileSync(path.join(project, "package.json"), '{ "name": "host", "private": true }');
    install(project, tarball, ...["@langchain/langgraph", "@langchain/core", "@types/node"].map(asInDevelopment));
  });

  test("a thread goes on in a new process, through import, require and the CommonJS build", () => {
    assert.equal(node(project, "graph.cjs", "import"), "1\n");
    assert.equal(node(project, "graph.cjs", "require"), "2\n");
    assert.equal(node(project, "--no-experimental-require-module", "graph.cjs", "require"), "3\n");
  });

  // LangGraph's own declarations need more than these settings give them.
  test("the saver's types fit LangGraph's", () => compile(project, "typed-graph", { skipLibCheck: true }));

  test("the other entry points load none of it", () => {
    const others = Object.keys(manifest.exports).filter((name) => !["./langgraph", "./package.json"].includes(name));
    const contents = others.map((name, n) => `export * as e${n} from "${name.replace(".", "runstore")}";`).join("");
    const settings = { bundle: true, platform: "node", external: ["pg"], write: false, metafile: true };
    const { metafile } = buildSync({ stdin: { contents, resolveDir: project }, ...settings });
    assert.deepEqual(
      Object.keys(metafile.inputs).filter((name) => name.includes("@langchain")),
      [],
    );
  });
});

describe("inside a host", () => {
  const project = newFolder("hosts");
  const jest = (...args) => npm(project, "exec", "--no", "--", "jest", ...args);
  before(() => {
    fs.cpSync(HOST, project, { recursive: true });
    fs.writeFileSync(path.join(project, "package.json"), '{ "name": "host", "private": true }');
    install(project, tarball, asInDevelopment("pg"), "jest@30", "jest-environment-jsdom@30");
  });

  test("it works under Jest's default configuration, with and without fake timers", () => void jest("jest-host"));

  test("it works among the globals of Jest's jsdom", () => void jest("jest-host", "--env=jsdom"));

  test("it works under Vitest's fake timers", () =>
    void tool("vitest", "run", "--root", project, "--globals", "vitest-host"));

  for (const when of ["before", "after"]) {
    test(`it works under Node's fake timers, enabled ${when} it is loaded`, () =>
      void node(project, "mock-timers.mjs", when));
  }

  test("it works when the host has replaced or removed globals", () => void node(project, "other-globals.cjs"));

  test("two bundled copies, one in a vm context, share their locks and recognise each other's errors", () => {
    const stdin = { contents: 'export * from "runstore";', resolveDir: project };
    for (const copy of ["one.cjs", "two.cjs"]) {
      buildSync({ stdin, outfile: path.join(project, copy), bundle: true, platform: "node", minify: true });
    }
    node(project, "two-copies.cjs");
  });
});
