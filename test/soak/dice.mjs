import { createHash } from "node:crypto";

/** Gives whole numbers below a bound, the same ones for the same seed. */
export function createDice(seed) {
  let throws = 0;
  return (bound) => createHash("sha256").update(`${seed} ${throws++}`).digest().readUInt32LE() % bound;
}
