// Mutation testing is not part of the gate, so nothing else would notice that a file which it names was renamed.
import { expect, test } from "vitest";
import { filesIn, PROTOCOLS } from "./protocols.js";

test.each(Object.entries(PROTOCOLS))("every source and test that %s names exists", (_, { sources, tests }) => {
  expect(filesIn("src", sources, ".ts").length).toBeGreaterThanOrEqual(sources.length);
  expect(filesIn("test", tests, ".test.js").length).toBeGreaterThanOrEqual(tests.length);
});
