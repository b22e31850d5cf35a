// A Vitest reporter that sums up why tests were skipped, and fails the run if one does not say.
export default class Skips {
  onTestRunEnd(files) {
    const skipped = files.flatMap((file) => [...file.children.allTests("skipped")]);
    for (const [reason, tests] of Map.groupBy(skipped, (test) => test.meta().skippedBecause ?? test.result().note)) {
      console.log(`${String(tests.length).padStart(5)} skipped: ${reason ?? "no reason is given; call needs() in"}`);
      if (reason) continue;
      for (const test of tests) console.log(`        ${test.module.relativeModuleId} > ${test.fullName}`);
      process.exitCode = 1;
    }
  }
}
