// A CommonJS host gets the very same modules as one that imports them.
const assert = require("node:assert/strict");

async function main() {
  for (const name of Object.keys(require("runstore/package.json").exports)) {
    // The saver needs its peers, so graph.cjs tries it.
    if (name === "./package.json" || name === "./langgraph") continue;
    const specifier = name.replace(".", "runstore");
    const [required, imported] = [require(specifier), await import(specifier)];
    assert.notDeepEqual(Object.keys(imported), []);
    assert.deepEqual({ ...required }, { ...imported });
  }
  const store = require("runstore").openStoreSync("required-runs");
  console.log(store.saveRun({ flowName: "required", status: "completed" }).flowName);
  store.close();
}

main();
