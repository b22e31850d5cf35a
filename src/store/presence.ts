// Whether a folder is a store. In one that is not, a repair would take other people's JSON files for damaged runs.
import { Catalog } from "../catalog/catalog.js";
import { namesIn } from "../disk/folders.js";
import { quote, RunStoreError } from "../model/errors.js";
import { INDEX_NAME } from "../model/layout.js";
import { EVERY_RUN } from "../model/query.js";
import { listRoot } from "../runs/site.js";
import type { Op } from "../sys/op.js";
import type { Store } from "./store.js";

export function* requireStore(store: Store): Op<void> {
  const { root: path } = store;
  const { exists, hasOwn } = yield* listRoot(store);
  if (!exists) throw new RunStoreError("STORE_NOT_FOUND", `there is no store at ${quote(path)}`, { path });
  if (hasOwn) return;
  const names = yield* namesIn(path);
  if (names.length === 0 || names.includes(INDEX_NAME)) return;
  const looking = new Catalog({ ...store, readOnly: true, warn: () => undefined });
  if ((yield* looking.select(EVERY_RUN, 1, {})).length > 0) return;
  throw new RunStoreError("INVALID_ARGUMENT", `${quote(path)} is not a store: it holds other files, and no runs`, {
    path,
  });
}
