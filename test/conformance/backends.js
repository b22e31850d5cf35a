// The stores that must behave alike. Awaiting a synchronous store's results does no harm.
import { newSchema, PG_URL, postgresStore } from "../support/postgres.js";
import { asyncStore, failureOf, newRunsDir, syncStore } from "../support/stores.js";

function backend(name, newPlace, openAt) {
  /** Makes room for an empty store, and gives the function that opens it, any number of times. */
  function place() {
    const where = newPlace();
    return async (options) => openAt(where, options);
  }
  return { name, place, open: (options) => place()(options) };
}

export const ASYNCHRONOUS = [
  backend("openStore", newRunsDir, asyncStore),
  ...(PG_URL ? [backend("openPostgresStore", () => newSchema(), postgresStore)] : []),
];

export const BACKENDS = [...ASYNCHRONOUS, backend("openStoreSync", newRunsDir, syncStore)];

export const codeOf = async (action) => (await failureOf(action)).code;
