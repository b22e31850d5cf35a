// Named situations that a search must reach, so that a property cannot pass by never getting there.

/** A call as one line: its name, the paths that it names, and "ok" or the code of its failure. */
function lineOf({ call, error }) {
  const paths = call.args.flat().map((arg) => (typeof arg === "string" ? arg : arg?.path));
  return [call.name, ...paths.filter((path) => path?.startsWith("/")), error?.code ?? "ok"].join(" ");
}

/**
 * A window is a list of `[role, pattern]`: calls that must come in this order, with any others in between. The same
 * role is the same task, and different roles are different ones. A pattern is tested on a line such as
 * "rename /data/a /data/b ok" or "link /data/a /data/b EEXIST". A window with an empty list is reached when the story
 * says `world.reach(name)`.
 *
 *   new Windows({ "a read falls between two writes": [["writer", /^write/], ["reader", /^read/], ["writer", /^write/]] })
 */
export class Windows {
  #unreached;

  constructor(windows) {
    this.#unreached = new Map(Object.entries(windows));
  }

  watch = (world) => {
    world.reach = (name) => this.#unreached.delete(name);
    const attempts = [...this.#unreached].flatMap(([name, calls]) => (calls.length > 0 ? { name, calls, at: 0 } : []));
    if (attempts.length === 0) return;
    world.watch((event) => {
      if (this.#unreached.size === 0) return;
      const [line, { root }] = [lineOf(event), event.task];
      for (const attempt of [...attempts]) {
        const { name, calls, at, cast = {} } = attempt;
        const [role, pattern] = calls[at];
        const fits = role in cast ? cast[role] === root : !Object.values(cast).includes(root);
        if (!fits || attempt.tried?.has(root) || !pattern.test(line)) continue;
        attempt.tried = (attempt.tried ?? new Set()).add(root);
        if (at + 1 === calls.length) this.#unreached.delete(name);
        else attempts.push({ name, calls, at: at + 1, cast: { ...cast, [role]: root } });
      }
    });
  };

  expectReached() {
    const names = [...this.#unreached.keys()];
    if (names.length > 0) throw new Error(`no schedule reached these windows:\n  ${names.join("\n  ")}`);
  }
}
