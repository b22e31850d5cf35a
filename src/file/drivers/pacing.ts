// Keeps the calls that the asynchronous driver answers in place from holding up the event loop.

import { after, monotonic, nextTurn } from "../../core/async/clock.js";
import { msWithoutCore } from "../../os/proc.js";
import type { Native } from "../sys/index.js";

/** Two slices can pass between two timer phases: one that starts at an I/O event, and one at an immediate. */
const SLICE_MS = 0.8;
/** A cached call takes microseconds. One that takes this long has waited for the disk. */
const SLOW_CALL_MS = 5;
/** More calls than one operation makes. After two slow calls this close, all use the pool until as many are quick. */
const CALLS_IN_A_ROW = 64;
/** A single slow call was most likely just descheduled, so a few quick trips to the pool end the stay there. */
const TRIPS_AFTER_LONE_CALL = 4;

/** Undefined if nothing was answered in place since the event loop's last turn. */
let sliceStart: number | undefined;
const waiting: (() => void)[] = [];
let quickCalls = CALLS_IN_A_ROW;
/** How many quick trips in a row end the time in the pool, and how many of them are still to come. */
let tripsNeeded = 0;
let tripsLeft = 0;
let lastWithoutCore = 0;

function endSlice(): void {
  sliceStart = undefined;
  // The operation that used the slice up was the first to wait, and now goes last.
  for (const resume of waiting.splice(0).reverse()) resume();
}

/**
 * The pool does not help a call that only waited for a CPU. Measuring that wait is costly, so all of it since the last
 * slow call is subtracted from this one. That can hide one stall of the disk, but not the next.
 */
function waitedForDisk(ms: number): boolean {
  if (ms <= SLOW_CALL_MS) return false;
  const before = lastWithoutCore;
  lastWithoutCore = msWithoutCore();
  return ms - Math.max(0, lastWithoutCore - before) > SLOW_CALL_MS;
}

function enterPool(): void {
  tripsNeeded = quickCalls < CALLS_IN_A_ROW ? CALLS_IN_A_ROW : TRIPS_AFTER_LONE_CALL;
  tripsLeft = tripsNeeded;
  quickCalls = 0;
}

/** A trip's time includes the host's own work. So it is slow only if it is unfinished at a poll after the limit. */
async function watchTrip<T>(trip: Promise<T>): Promise<T> {
  let isOverdue = false;
  const cancel = after(SLOW_CALL_MS, async () => {
    await nextTurn();
    isOverdue = true;
  });
  try {
    return await trip;
  } finally {
    cancel();
    tripsLeft = isOverdue ? tripsNeeded : Math.max(0, tripsLeft - 1);
  }
}

/** Makes a request in place if it and the disk are quick, and otherwise in the thread pool. */
export function paced<T>(request: Native<T>): T | Promise<T> {
  if (request.slow) return request.inPool();
  if (tripsLeft > 0) return watchTrip(request.inPool());
  const began = monotonic();
  if (sliceStart === undefined) {
    sliceStart = began;
    nextTurn().then(endSlice);
  } else if (began - sliceStart > SLICE_MS) {
    return new Promise<void>((resume) => waiting.push(resume)).then(() => paced(request));
  }
  try {
    return request.inPlace();
  } finally {
    if (waitedForDisk(monotonic() - began)) enterPool();
    else quickCalls++;
  }
}
