/** Works on up to `limit` items at a time. After a failure no more are begun, and it is thrown once the rest have ended. */
export async function forEachLimit<T>(
  items: AsyncIterable<T> | Iterable<T>,
  limit: number,
  work: (item: T) => Promise<unknown>,
): Promise<void> {
  const queue = (async function* () {
    yield* items;
  })();
  const workers = Array.from({ length: limit }, async () => {
    for await (const item of queue) await work(item);
  });
  for (const worker of await Promise.allSettled(workers)) if (worker.status === "rejected") throw worker.reason;
}
