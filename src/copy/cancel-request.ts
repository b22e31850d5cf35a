// Copying a pending request of `requestCancel`. Without it, a run that was asked to stop would go on in the target.

import { transferOf } from "../api/transfer.js";
import type { Part } from "./route.js";

export const cancelRequestPart: Part = async ({ from, to, wait }, id) => {
  const request = transferOf(from) && (await from.getCancelRequest(id, wait));
  // A request of `cancelRun` travels in the run, which arrives as cancelled.
  if (!request || request.final) return undefined;
  return async () => {
    if (await to.getCancelRequest(id, wait)) return false;
    await to.requestCancel(id, request.reason, wait);
    return true;
  };
};
