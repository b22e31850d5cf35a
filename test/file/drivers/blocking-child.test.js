import { expect, test } from "vitest";
import { killBlocking, startBlocking, waitBlocking } from "../../../src/file/drivers/blocking-child.ts";
import { adopt, isAlive, until } from "../../support/children.js";

const LAUNCH = { cwd: process.cwd(), env: process.env };
const node = (code) => startBlocking(process.execPath, ["-e", code], LAUNCH);

test("a program's pid is known at its start, and its status and output at its end", () => {
  const child = node("process.stdout.write(String(process.pid)); process.exitCode = 3");
  expect(waitBlocking(child, 60_000)).toEqual({ status: 3, stdout: String(child.pid), stderr: "" });
  killBlocking(child);
});

test("a program that outlasts the wait goes on until it is killed", async () => {
  const child = node("setTimeout(() => {}, 600_000)");
  adopt(child.pid);
  expect([waitBlocking(child, 1), isAlive(child.pid)]).toEqual([undefined, true]);
  killBlocking(child);
  await until(() => !isAlive(child.pid));
});

test("the wait for a program that could not start throws the cause", () => {
  const child = startBlocking("no-such-program", [], LAUNCH);
  expect(() => waitBlocking(child, 60_000)).toThrow(expect.objectContaining({ code: "ENOENT" }));
  killBlocking(child);
});
