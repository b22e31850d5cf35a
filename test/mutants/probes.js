// What instrumented code calls. At most one mutant is switched on at a time.

export class Probes {
  /** The mutants that would have changed something, had they been on. No other can fail the test. */
  reached = new Set();
  hits = 0;

  /** The probe after the first `limit` throws, and so does each later one. */
  constructor(mutant = -1, limit = Number.MAX_SAFE_INTEGER) {
    this.mutant = mutant;
    this.limit = limit;
  }

  get wasStopped() {
    return this.hits > this.limit;
  }

  keeps(id) {
    return this.answers(id, false, true);
  }

  answers(id, forced, value) {
    if (++this.hits > this.limit) throw new Error("the mutant loops");
    if (Boolean(value) === forced) return value;
    if (this.mutant === -1) this.reached.add(id);
    return id === this.mutant ? forced : value;
  }
}
