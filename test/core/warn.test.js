import { expect, test, vi } from "vitest";
import { monotonic } from "../../src/core/async/clock.js";
import { warn } from "../../src/core/warn.js";
import { aProject } from "../support/project.js";

vi.mock("../../src/core/async/clock.js", { spy: true });

test("a poller hears of each problem once an hour, however many there are, and in plain text", () => {
  const { warnings } = aProject();
  const clock = vi.mocked(monotonic).mockReturnValue(0);
  const poll = () => {
    for (let n = 0; n < 1500; n++) warn({ code: "DAMAGED_RUN", message: `\u001b[2J ${n}` });
  };
  poll();
  poll();
  expect(warnings).toHaveLength(1000);
  expect(warnings[0].message).toBe("\\u001b[2J 0");
  clock.mockReturnValue(3_600_001);
  poll();
  expect(warnings).toHaveLength(2000);
});
