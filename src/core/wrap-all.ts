type Method = (...args: unknown[]) => never;

/** Wraps each function of a table. `T` is the type of the result, which the compiler cannot work out. */
export function wrapAll<T>(table: object, wrap: (method: Method, name: string) => (...args: never[]) => unknown): T {
  return Object.fromEntries(Object.entries(table).map(([name, method]) => [name, wrap(method, name)])) as T;
}
