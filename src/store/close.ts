import { type Fault, faultOf } from "../sys/failure.js";
import type { Op } from "../sys/op.js";
import type { Session } from "./session.js";
import type { Store } from "./store.js";
import { beforeClose } from "./upkeep.js";

/** Releases every claim, even if one of them fails, and leaves `index.json` current for taskflow. */
export function* closeStore(store: Store, sessions: ReadonlySet<Session>): Op<void> {
  let first: Fault | undefined;
  for (const session of [...sessions]) {
    const fault = yield* faultOf(session.release());
    first ??= fault;
  }
  yield* beforeClose(store);
  if (first) throw first;
}
