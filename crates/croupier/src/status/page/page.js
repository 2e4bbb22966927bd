// Asks for status/json, and shows it.

import { showCluster } from "./cluster.js";
import { count, counted, size, time, words } from "./format.js";
import { byId, bytes, element, gauge, keyed, note, show, showInAll, table, verdict } from "./parts.js";
import { showPlots, showUsage } from "./usage.js";

const REFRESH_MILLIS = 2000;
const PATIENCE_MILLIS = 10000;
const WORKERS_LISTED = 20;

/** @type {Date | undefined} */
let answeredAt;

/** @type {(health: Health) => void} */
function showHealth({ status, problems }) {
  const warnings = status === "ok" && problems.length ? element("span", "doubtful", `, with ${counted(problems.length, "warning")}`) : "";
  show("health", verdict(status), warnings);
  byId("problems").className = status;
  show("problems", ...problems.map(({ state, reason }, index) => {
    const repeats = problems.slice(0, index).filter((earlier) => earlier.state === state).length;
    return keyed(`${state} ${repeats}`, element("li", "", element("b", "", words(state)), " ", reason));
  }));
}

/** @type {(health: Health) => void} */
function showDisks({ disks, state }) {
  const data = table(disks, (disk) => disk.name, "", [
    ["Directory", "text name", (disk) => [
      disk.roots.join(", ") || disk.name,
      ...disk.failed_roots.map((root) => element("p", "bad", `Out of service: ${root}`)),
      ...disk.unreadable.map((path) => element("p", "bad", `Cannot be read: ${path}`)),
    ]],
    ["Holds", "", () => "shuffle data"],
    ["Health", "", (disk) => verdict(disk.condition)],
    ["Queued jobs", "number", (disk) => count(disk.queued)],
    ["Used", "number used", (disk) => bytes(disk.used_bytes)],
    ["Free", "number free", (disk) => bytes(disk.free_bytes)],
    ["", "share", ({ used_bytes: used, free_bytes: free }) => (used || free ? gauge(used / (used + free)) : "")],
  ]);
  const copies = table(state, (copy) => copy.directory, "", [
    ["Directory", "text name", (copy) => copy.directory],
    ["Holds", "", () => "state"],
    ["Health", "", (copy) => verdict(copy.damage && copy.condition === "good" ? "damaged" : copy.condition)],
    ["What is wrong", "text long", (copy) => [copy.error, copy.damage].filter(Boolean).join("; ") || "nothing"],
  ]);
  show("disks", disks.length ? data : "", copies);
}

/** @type {(store: Store) => void} */
function showStore({ location, held_bytes: held, operations }) {
  /** @type {(millis: number | null) => string} */
  const latency = (millis) => (millis === null ? "unknown" : time(millis / 1000));
  const place = element("p", "text", location, ...(held === null ? [] : [" holds ", bytes(held)]));
  show("store", place, table(operations, (one) => one.operation, "", [
    ["Request", "text name", (one) => one.operation],
    ["Health", "", (one) => verdict(one.condition)],
    ["Count", "number", (one) => count(one.requests)],
    ["Failed", "number", (one) => count(one.failures)],
    ["Under way", "number", (one) => count(one.under_way)],
    ["Bytes", "number", (one) => bytes(one.bytes)],
    ["Median", "number", (one) => latency(one.p50_millis)],
    ["99th percentile", "number", (one) => latency(one.p99_millis)],
    ["What is wrong", "text long", (one) => one.error ?? "nothing"],
  ]));
}

/** @type {(memory: StatusReport["memory"]) => void} */
function showMemory({ used_bytes: used, limit_bytes: limit, used_by: shares }) {
  const total = element("div", "budget", `${size(used)} in use, of a budget of ${size(limit)}`, gauge(limit && used / limit));
  const inUse = Object.entries(shares).filter(([, taken]) => taken).sort((a, b) => b[1] - a[1]);
  show("memory", total, note(inUse.map(([name, taken]) => `${name} ${size(taken)}`).join(" · ")));
}

/** @type {(failures: Failure[]) => void} */
function showFailures(failures) {
  show("failures", table(failures, (failure) => failure.cause, "None.", [
    ["Cause", "text name", (failure) => failure.cause],
    ["Count", "number", (failure) => count(failure.count)],
    ["Latest", "number", (failure) => `${time(failure.last_seconds_ago)} ago`],
    ["Its application", "text long", (failure) => failure.last_application],
    ["Its message", "text long", (failure) => failure.last_message],
  ]));
}

// A master that reaches no leader knows no usage, which must not read as none.
/** @type {(report: StatusReport) => void} */
function chooseSections({ role, cluster, users, memory, store }) {
  const sections = {
    "of-cluster": cluster,
    "of-leader": cluster?.totals,
    "of-usage": role !== "master" || cluster.totals,
    "of-users": users.count,
    "of-store": store,
    "of-budget": memory.limit_bytes,
  };
  for (const [className, applies] of Object.entries(sections)) {
    for (const section of document.getElementsByClassName(className)) section.toggleAttribute("hidden", !applies);
  }
  document.querySelector("main").hidden = false;
}

/** @type {(report: StatusReport) => void} */
function showReport(report) {
  const worst = report.health.problems.at(0);
  document.title = `Croupier ${report.role}: ${worst ? words(worst.state) : report.health.status}`;
  show("role", report.role);
  show("about", location.host, ` · version ${report.version}`, ` · up ${time(Math.round(report.uptime_seconds))}`);
  showInAll("window", `last ${time(report.window_seconds)}`);
  chooseSections(report);
  showHealth(report.health);
  if (report.cluster) showCluster(report.cluster, report.workers);
  showUsage(report);
  showPlots(report);
  showFailures(report.failures);
  showDisks(report.health);
  if (report.store) showStore(report.store);
  showMemory(report.memory);
}

function showAge() {
  if (!answeredAt) return;
  const moment = element("time", "", answeredAt.toLocaleTimeString());
  moment.setAttribute("datetime", answeredAt.toISOString());
  show("answered", "Last answered at ", moment, `, ${time(Math.floor((Date.now() - answeredAt.getTime()) / 1000))} ago`);
}

async function refresh() {
  const query = new URLSearchParams(location.search).get("workers") === "all" ? "" : `?workers=${WORKERS_LISTED}`;
  // An address that has a user and a password in it cannot be fetched, nor can one relative to it.
  const address = new URL(`status/json${query}`, location.origin + location.pathname);
  let report;
  try {
    const response = await fetch(address, { cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MILLIS) });
    if (!response.ok) throw new Error(`HTTP status ${response.status}`);
    report = await response.json();
  } catch (error) {
    document.title = "Croupier: no answer";
    show("health");
    show("stale", `The daemon does not answer (${error.message}). What is shown is out of date.`);
    byId("stale").hidden = false;
    return;
  }
  answeredAt = new Date();
  byId("stale").hidden = true;
  showReport(report);
  showAge();
}

async function keepRefreshing() {
  try {
    if (!(/** @type {HTMLInputElement} */ (byId("pause")).checked)) await refresh();
  } finally {
    setTimeout(keepRefreshing, REFRESH_MILLIS);
  }
}

setInterval(showAge, 1000);
await keepRefreshing();
