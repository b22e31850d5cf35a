/**
 * A generator that is waiting gets to its `return` or `throw` only after its next item, which may never come. This
 * calls `interrupt` first, which must end the wait.
 */
export function leavable<T>(generator: AsyncGenerator<T>, interrupt: () => void): AsyncGenerator<T> {
  const leave = generator.return.bind(generator);
  generator.return = (value) => {
    interrupt();
    return leave(value);
  };
  generator.throw = async (error) => {
    await generator.return(undefined);
    throw error;
  };
  return generator;
}
