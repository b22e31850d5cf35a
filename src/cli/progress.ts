// What long work shows on a terminal. Short work shows nothing, so that nothing flickers.

import { count, duration } from "../admin/format.js";
import type { Progress } from "../index.js";
import { canDrawOnStderr, setStatusLine } from "./terminal.js";

const DELAY_MS = 400;
const FRAME_MS = 100;
const BAR_WIDTH = 20;

function describe(progress: Progress | undefined, elapsedMs: number): string {
  if (!progress?.total) return duration(elapsedMs);
  const { done, total } = progress;
  const bar = "█".repeat(Math.floor((Math.min(done, total) / total) * BAR_WIDTH)).padEnd(BAR_WIDTH, "░");
  return `${bar} ${count(done)} of ${count(total)}, ${duration(elapsedMs)}`;
}

export async function withProgress<T>(
  label: string,
  work: (onProgress?: (progress: Progress) => void) => Promise<T>,
): Promise<T> {
  if (!canDrawOnStderr) return work();
  const began = performance.now();
  let latest: Progress | undefined;
  const timer = setInterval(() => {
    const elapsedMs = performance.now() - began;
    const room = (process.stderr.columns || 80) - 1;
    if (elapsedMs > DELAY_MS) setStatusLine(`${label} ${describe(latest, elapsedMs)}`.slice(0, room));
  }, FRAME_MS);
  try {
    return await work((progress) => {
      latest = progress;
    });
  } finally {
    clearInterval(timer);
    setStatusLine("");
  }
}
