// Drives the dashboard in Chromium. Run it with `npm run test:browser`.
import "./views.mjs";
import "./actions.mjs";
import "./live.mjs";
import "./guards.mjs";
