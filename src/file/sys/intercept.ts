import type { Call } from "./calls.js";
import { answerInPlace, type Op, sys } from "./op.js";

/** Makes a call that another protocol asked for. */
export const perform = ({ name, args }: Call): Op<unknown> =>
  (sys[name] as (...all: unknown[]) => Op<unknown>)(...args);

/**
 * Runs a protocol, and hands each of its calls to `handle`, which makes it. The operations of an `all` run one after
 * another, so that theirs are seen too. `around` wraps each stretch of the protocol's own code.
 */
export function* intercept<T>(
  op: Op<T>,
  handle: (call: Call) => Op<unknown>,
  around: <S>(step: () => S) => S = (step) => step(),
): Op<T> {
  let [how, value]: ["next" | "throw", unknown] = ["next", undefined];
  const resume = (): IteratorResult<Call, T> => {
    const outer = answerInPlace(undefined);
    try {
      return op[how](value);
    } finally {
      answerInPlace(outer);
    }
  };
  for (let step = around(resume); ; step = around(resume)) {
    if (step.done) return step.value;
    const call = step.value;
    try {
      if (call.name !== "all") value = yield* handle(call);
      else value = yield* inOrder(call.args[0].map((each) => intercept(each, handle, around)));
      how = "next";
    } catch (error) {
      [how, value] = ["throw", error];
    }
  }
}

function* inOrder(ops: readonly Op<unknown>[]): Op<unknown[]> {
  const results: unknown[] = [];
  for (const op of ops) results.push(yield* op);
  return results;
}
