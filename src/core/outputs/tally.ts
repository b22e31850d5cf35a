// Checking a run's quota without looking at each of its outputs.
//
// A run with many outputs has a tally: an upper bound on their number and their bytes, uploads included. A writer raises
// it before anything grows, and nothing lowers it but a recount. So a write that fits the tally fits the quota, and only
// a recount can refuse one.

import { checkQuota, type OutputLimits, type OutputUsage } from "./rules.js";

export interface Tally {
  readonly count: number;
  readonly bytes: number;
  /**
   * Until the next recount, which takes in what earlier versions wrote without raising the tally. One recount of n
   * outputs in n writes keeps the mean cost of a write constant.
   */
  readonly writesLeft: number;
}

/** An output, or an upload, that is about to get a new size. */
export interface Resize {
  readonly name: string;
  /** Undefined if it is new. */
  readonly from: number | undefined;
  readonly to: number;
  readonly isUpload?: boolean;
}

export const grows = ({ from, to }: Resize): boolean => from === undefined || to > from;

/** Undefined if the tally cannot show that there is room. */
export function raise(tally: Tally | undefined, { from, to }: Resize, limits: OutputLimits): Tally | undefined {
  if (!tally?.writesLeft || (from === undefined && tally.count >= limits.maxCount)) return undefined;
  const bytes = tally.bytes + to - (from ?? 0);
  const count = tally.count + Number(from === undefined);
  return bytes > limits.maxRunBytes ? undefined : { count, bytes, writesLeft: tally.writesLeft - 1 };
}

/** The tally after the resize. Throws if there is no room. `usage` leaves out the upload that is being resized. */
export function recount(usage: OutputUsage, { name, to, isUpload }: Resize, limits: OutputLimits): Tally {
  checkQuota(usage, name, to, limits);
  const others = [...usage.outputs.filter((output) => isUpload || output.name !== name), ...usage.pending];
  const count = others.length + 1;
  return { count, bytes: others.reduce((sum, { bytes }) => sum + bytes, to), writesLeft: count };
}

/** Always of one length, so that it can be written over its forerunner. */
export const formatTally = ({ count, bytes, writesLeft }: Tally): string =>
  [count, bytes, writesLeft].map((number) => String(number).padStart(16, "0")).join(" ");

export function parseTally(text = ""): Tally | undefined {
  if (!/^\d{16} \d{16} \d{16}$/.test(text)) return undefined;
  const [count, bytes, writesLeft] = text.split(" ").map(Number) as [number, number, number];
  return { count, bytes, writesLeft };
}
