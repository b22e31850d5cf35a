import { expect, test } from "vitest";
import { adopted } from "../../src/core/retention/adoption.ts";

test.each([
  ["goes to the deleted run's parent", "gone", "above", "above"],
  ["stays with another parent, whatever the index said", "other", "above", "other"],
  ["becomes a root if the deleted run was its own parent", "gone", "gone", undefined],
  ["does not become its own parent", "gone", "child", undefined],
])("a child %s", (_, parentRunId, newParent, expected) => {
  expect(adopted({ runId: "child", parentRunId }, "gone", newParent).parentRunId).toBe(expected);
});
