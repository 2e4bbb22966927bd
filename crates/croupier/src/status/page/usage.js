// Who stores, moves and waits most, and the plots.

import { fullness } from "./cluster.js";
import { count, size, sum, time, userName } from "./format.js";
import { andMore, bar, byId, bytes, element, show, table } from "./parts.js";
import { plot } from "./plot.js";

const MAX_TIMERS = 5;
/** @type {Scale} */
const RATE = { format: (rate) => `${size(rate)}/s`, step: 1024, least: 1024 };
/** @type {Scale} */
const COUNT = { format: (number) => String(Number(number.toFixed(2))), step: 1000, least: 1 };
/** @type {Scale} */
const MILLIS = { format: (millis) => time(millis / 1000), step: 1000, least: 1 };

// A series is its name, and a function from a sample to its value.
/** @type {(id: string, report: StatusReport, scale: Scale, series: [string, (sample: Sample) => number | undefined][]) => void} */
function showPlot(id, report, scale, series) {
  const lines = series.map(([, read]) => report.samples.map(read));
  const legend = series.map(([name], number) => {
    const latest = lines[number].at(-1);
    const now = element("b", "", latest === undefined ? "idle" : scale.format(latest));
    return element("li", `series-${number}`, name, now);
  });
  const svg = plot({ report, lines, scale, width: byId(id).clientWidth || 300, title: id });
  show(id, svg, element("ul", "legend", ...legend));
}

/** @type {(report: StatusReport) => void} */
export function showPlots(report) {
  show("whose", report.role === "master" ? "of all workers" : "");
  showPlot("throughput", report, RATE, [
    ["Sent", (sample) => sample.sent_bytes_per_second],
    ["Received", (sample) => sample.received_bytes_per_second],
  ]);
  showPlot("waiting", report, COUNT, [
    ["Jobs waiting for a disk", (sample) => sample.waiting_for_disk],
    ["Connections waiting for the network", (sample) => sample.waiting_for_network],
  ]);
  /** @type {(name: string) => number} */
  const events = (name) => sum(report.samples.map((sample) => sample.latency[name]?.events ?? 0));
  const busiest = Object.keys(report.timers).filter(events).sort((a, b) => events(b) - events(a));
  showPlot("latency", report, MILLIS, busiest.slice(0, MAX_TIMERS).sort().map((name) => [
    report.timers[name].replace(/\.$/, ""),
    (sample) => sample.latency[name]?.p99_millis,
  ]));
}

/** @type {(report: StatusReport) => Column<Application>} */
function nameColumn({ role }) {
  // A worker cannot tell whether an application has ended.
  const gone = role === "worker" ? "left" : "ended";
  return ["Application", "text name", (one) => [one.id, one.has_ended ? element("span", "tag", gone) : ""]];
}

/** @type {(report: StatusReport) => Column<{quota: Quota | null, interruption?: string}>[]} */
function quotaColumns({ role, cluster }) {
  if (role !== "master" || !cluster.quota_count) return [];
  return [["Nearest quota", "quota", ({ quota, interruption }) => [
    ...(quota ? fullness(quota, `the ${quota.user ? "user" : quota.tenant ? "tenant" : "cluster"}’s `) : ["none"]),
    interruption ? element("p", "bad", `Interrupted: ${interruption}`) : "",
  ]]];
}

/** @type {(report: StatusReport) => void} */
function showStored(report) {
  const { by_stored: applications, count: running, ended } = report.applications;
  const most = Math.max(...applications.map((one) => one.stored_bytes ?? 0));
  /** @type {Column<Application>[]} */
  const user = report.users.count ? [["User", "text long", userName]] : [];
  /** @type {Column<Application>} */
  const parts = report.role === "serve"
    ? ["Executors", "number", (one) => count(one.executors)]
    : ["Shuffles", "number", (one) => count(one.shuffles)];
  show("by-stored", table(applications, (one) => one.id, "No applications.", [
    nameColumn(report),
    ...user,
    parts,
    ["Stored", "number stored", (one) => bytes(one.stored_bytes)],
    ["", "share", (one) => bar([one.stored_bytes ?? 0], most)],
    ...quotaColumns(report),
  ]), andMore(applications, running + ended));
}

/** @type {(report: StatusReport) => void} */
function showUsers(report) {
  const { by_stored: users, count: all } = report.users;
  show("users", table(users, (one) => JSON.stringify([one.tenant, one.user]), "None.", [
    ["User", "text name", (one) => userName(one) || "others"],
    ["Applications", "number", (one) => count(one.applications)],
    ["Stored", "number stored", (one) => bytes(one.stored_bytes)],
    ["Sent", "number", (one) => bytes(one.sent_bytes)],
    ["Received", "number", (one) => bytes(one.received_bytes)],
    ["Disk wait", "number", (one) => time(one.disk_wait_seconds)],
    ["Network wait", "number", (one) => time(one.network_wait_seconds)],
    ...quotaColumns(report),
  ]), andMore(users, all));
}

/** @type {(id: string, report: StatusReport, applications: Application[], format: (value: number) => Content, parts: [string, Cost][]) => void} */
function showRanking(id, report, applications, format, parts) {
  /** @type {(application: Application) => number[]} */
  const values = (application) => parts.map(([, field]) => application[field]);
  const most = Math.max(...applications.map((application) => sum(values(application))));
  show(id, table(applications, (one) => one.id, "No applications.", [
    nameColumn(report),
    ...parts.map(([title, field], number) => /** @type {Column<Application>} */ (
      [title, `number series-${number}`, (application) => format(application[field])])),
    ["", "share", (application) => bar(values(application), most)],
  ]), andMore(applications, report.applications.count + report.applications.ended));
}

/** @type {(report: StatusReport) => void} */
export function showUsage(report) {
  const { by_bytes: byBytes, by_wait: byWait } = report.applications;
  showStored(report);
  showUsers(report);
  showRanking("by-bytes", report, byBytes, bytes, [["Sent", "sent_bytes"], ["Received", "received_bytes"]]);
  showRanking("by-wait", report, byWait, time, [["Disk", "disk_wait_seconds"], ["Network", "network_wait_seconds"]]);
}
