// Calls a dashboard's handler as its page does. The built entry point is used, since only that has the page.
import { createDashboard } from "../../dist/dashboard.js";

export const ORIGIN = "http://ops.test";
export const CHANGE_HEADERS = { origin: ORIGIN, "content-type": "application/json", "x-runstore-token": "none" };

export function addressOf(api, params = {}) {
  const fields = Object.entries({ ...params, api }).flatMap(([name, value]) =>
    [value].flat().map((each) => [name, each]),
  );
  return `${ORIGIN}/admin/runs?${new URLSearchParams(fields)}`;
}

export function mount(store, options) {
  const handler = createDashboard(store, { authorize: () => true, ...options });
  const get = (api, params) => handler(new Request(addressOf(api, params)));
  const post = (api, params, body = {}) =>
    handler(
      new Request(addressOf(api, params), { method: "POST", headers: CHANGE_HEADERS, body: JSON.stringify(body) }),
    );
  return {
    handler,
    get,
    post,
    read: async (...args) => (await get(...args)).json(),
    change: async (...args) => (await post(...args)).json(),
  };
}
