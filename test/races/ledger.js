// What the writers were told, and whether a state of a run agrees with that.
//
// Each write has a number. A save starts the run's history anew with its number, and an update adds its own. The
// history is kept in a label, so that a listing shows it too.

export const historyOf = (run) => run?.labels.history.split(",").map(Number) ?? [];

export class Ledger {
  writes = [];
  hasForgiven = false;

  /** Runs `write(number)` and records when it began and how it ended. */
  *record(process, runId, write) {
    const earlier = this.writes.filter((other) => other.ended || other.process.state !== "alive");
    const entry = { number: this.writes.length, process, runId, earlier, ended: false, acknowledged: false };
    this.writes.push(entry);
    try {
      yield* write(entry.number);
      entry.acknowledged = true;
    } finally {
      entry.ended = true;
    }
  }

  /** A power cut may take or damage what was written in "process" mode. */
  forgive() {
    for (const write of this.writes) write.acknowledged = false;
    this.hasForgiven = true;
  }

  /** What a reader that starts now must see. */
  acknowledged() {
    return this.writes.filter((write) => write.acknowledged);
  }

  /** A write must be in the history, unless the save that starts the history can have come after it. */
  check(what, runId, run, due = this.acknowledged()) {
    const history = historyOf(run);
    if (history.some((number) => this.writes[number].runId !== runId)) throw new Error(`${what} gives another run`);
    for (const { number, earlier } of due.filter((write) => write.runId === runId)) {
      if (history.includes(number) || (run && !earlier.includes(this.writes[history[0]]))) continue;
      throw new Error(`${what} has lost the acknowledged write ${number} to "${runId}": it shows [${history}]`);
    }
  }
}
