export { createDashboard, type Dashboard, type DashboardOptions } from "./handler.js";
export { type ServedDashboard, type ServeOptions, serveDashboard } from "./serve.js";
