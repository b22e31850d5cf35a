import { expect, test } from "vitest";
import { readLines, withFile } from "../../../src/file/fs/index.ts";
import { simulate } from "../../sim/index.js";

const KIB = 1024;

/** The lines of each piece in which a file with these lines is read. */
function piecesOf(lines) {
  const pieces = [];
  function* read(file, { size }) {
    for (let piece = { next: 0 }; piece.rest === undefined; pieces.push(piece.lines))
      piece = yield* readLines(file, piece.next, size);
  }
  simulate({}, (world) => {
    world.disk.put("/data/lines", `${lines.join("\n")}\n`);
    world.run(withFile("/data/lines", read));
  });
  return pieces;
}

test("short lines are read in small pieces", () => {
  const lines = Array.from({ length: 1000 }, (_, n) => `${n}`.padEnd(255));
  const pieces = piecesOf(lines);
  expect(pieces.flat()).toEqual(lines);
  expect(Math.max(...pieces.map((piece) => piece.length))).toBe(128);
});

test.each([32 * KIB - 1, 32 * KIB, 256 * KIB - 1])("a line of %i bytes is read whole", (length) => {
  const lines = ["x".repeat(length), "a", "y".repeat(length), "z".repeat(length), "b"];
  expect(piecesOf(lines).flat()).toEqual(lines);
});

test("a line past the limit comes in fragments, and spoils no other", () => {
  const lengths = piecesOf(["a", "x".repeat(300 * KIB), "b"]).flatMap((piece) => piece.map((line) => line.length));
  expect(lengths).toEqual([1, 256 * KIB, 44 * KIB, 1]);
});
