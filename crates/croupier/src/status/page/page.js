// Shows status/json. Names and messages come from clients, so they only ever become text nodes.

import { plot } from "./plot.js";

const REFRESH_MILLIS = 2000;
const PATIENCE_MILLIS = 10000;
const MAX_TIMERS = 5;
/** @type {Record<string, string>} */
const VERDICTS = { ok: "good", healthy: "good", good: "good", available: "good", failed: "bad", hung: "bad" };

/** @type {(id: string) => HTMLElement} */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @type {(numbers: number[]) => number} */
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
/** @type {Format} */
const figure = (number) => String(number >= 100 ? Math.round(number) : Number(number.toPrecision(3)));

/** @type {Format} */
function size(bytes) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${figure(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** @type {Format} */
function time(seconds) {
  /** @type {[number, string][]} */
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"], [1e-6, "µs"]];
  const [length, name] = units.find(([length]) => seconds >= length) ?? [Infinity, "s"];
  return `${figure(seconds / length)} ${name}`;
}

/** @type {Scale} */
const RATE = { format: (bytes) => `${size(bytes)}/s`, step: 1024, least: 1024 };
/** @type {Scale} */
const COUNT = { format: (count) => String(Number(count.toFixed(2))), step: 1000, least: 1 };
/** @type {Scale} */
const MILLIS = { format: (millis) => time(millis / 1000), step: 1000, least: 1 };

/** @type {(name: string, className: string, ...children: Content[]) => HTMLElement} */
function element(name, className, ...children) {
  const node = document.createElement(name);
  if (className) node.className = className;
  node.append(...children.map((child) => (typeof child === "number" ? String(child) : child)));
  return node;
}

/** @type {(word: string) => HTMLElement} */
const verdict = (word) => element("span", VERDICTS[word] ?? "doubtful", word);

/** @type {(parts: number[], whole: number) => HTMLElement} */
function bar(parts, whole) {
  const spans = parts.map((part, number) => {
    const span = element("span", `series-${number}`);
    span.style.width = `${whole ? (100 * part) / whole : 0}%`;
    return span;
  });
  return element("div", "bar", ...spans);
}

/** @typedef {Node | string | number} Content */
/**
 * Its title, its class, and a function from a row to its cell.
 * @template Row
 * @typedef {[string, string, (row: Row) => Content]} Column
 */

/** @type {<Row>(rows: Row[], ifEmpty: string, columns: Column<Row>[]) => HTMLElement} */
function table(rows, ifEmpty, columns) {
  if (!rows.length) return element("p", "note", ifEmpty);
  const head = element("tr", "", ...columns.map(([title, kind]) => element("th", kind, title)));
  const body = rows.map((row) =>
    element("tr", "", ...columns.map(([, kind, cell]) => element("td", kind, cell(row)))));
  return element("table", "", element("thead", "", head), element("tbody", "", ...body));
}

// A series is its name, and a function from a sample to its value.
/** @type {(id: string, report: StatusReport, scale: Scale, series: [string, (sample: Sample) => number | undefined][]) => void} */
function showPlot(id, report, scale, series) {
  const lines = series.map(([, read]) => report.samples.map(read));
  const legend = series.map(([name], number) => {
    const latest = lines[number].at(-1);
    const now = element("b", "", latest === undefined ? "idle" : scale.format(latest));
    return element("li", `series-${number}`, name, now);
  });
  const svg = plot({ report, lines, scale, width: byId(id).clientWidth, title: id });
  byId(id).replaceChildren(svg, element("ul", "legend", ...legend));
}

/** @type {(report: StatusReport) => void} */
function showPlots(report) {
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

/** @type {(id: string, applications: Application[], count: number, format: Format, parts: [string, Cost][]) => void} */
function showRanking(id, applications, count, format, parts) {
  /** @type {(application: Application) => number[]} */
  const values = (application) => parts.map(([, field]) => application[field]);
  const most = Math.max(...applications.map((application) => sum(values(application))));
  byId(id).replaceChildren(table(applications, "No applications.", [
    ["Application", "text", (application) => application.id],
    ...parts.map(([title, field], number) => /** @type {Column<Application>} */ (
      [title, `number series-${number}`, (application) => format(application[field])])),
    ["", "", (application) => bar(values(application), most)],
  ]));
  if (count > applications.length) {
    byId(id).append(element("p", "note", `And ${count - applications.length} more.`));
  }
}

/** @type {(health: Health) => void} */
function showDisks({ disks, state }) {
  const rows = [
    ...disks.map((disk) => ({ ...disk, holds: "shuffle data", name: disk.roots.join(", ") || disk.name })),
    ...state.map((copy) => ({ ...copy, holds: "state", name: [copy.directory, copy.error].filter(Boolean).join(": ") })),
  ];
  byId("disks").replaceChildren(table(rows, "No disks.", [
    ["Directory", "text", (row) => row.name],
    ["Holds", "", (row) => row.holds],
    ["Health", "", (row) => verdict(row.condition)],
    ["Queued jobs", "number", (row) => row.queued ?? ""],
  ]));
}

/** @type {(memory: StatusReport["memory"]) => void} */
function showMemory({ used_bytes: used, limit_bytes: limit, used_by: shares }) {
  if (!limit) return byId("memory").replaceChildren(element("p", "note", "This role has no memory budget."));
  const total = element("div", "budget", `${size(used)} in use, of a budget of ${size(limit)}`, bar([used], limit));
  const inUse = Object.entries(shares).filter(([, bytes]) => bytes).sort((a, b) => b[1] - a[1]);
  byId("memory").replaceChildren(total, element("p", "note", inUse.map(([name, bytes]) => `${name} ${size(bytes)}`).join(" · ")));
}

/** @type {(workers: ClusterWorker[] | null) => void} */
function showWorkers(workers) {
  byId("workers").parentElement.hidden = !workers;
  byId("workers").replaceChildren(table(workers ?? [], "No workers.", [
    ["Worker", "text", (worker) => worker.id],
    ["State", "", (worker) => verdict(worker.state)],
    ["Rack", "text", (worker) => worker.rack],
    ["Disks", "number", (worker) => worker.disks],
    ["Free", "number", (worker) => size(worker.free_bytes)],
    ["Slots", "number", (worker) => worker.used_slots],
    ["Heartbeat", "number", ({ seconds_since_heartbeat: ago }) => (ago === null ? "none yet" : `${time(ago)} ago`)],
  ]));
}

/** @type {(report: StatusReport) => void} */
function show(report) {
  document.title = `Croupier ${report.role}: ${report.health.status}`;
  byId("role").textContent = report.role;
  byId("health").replaceChildren(verdict(report.health.status));
  byId("about").textContent = `${location.host} · version ${report.version} · up ${time(Math.round(report.uptime_seconds))}`;
  for (const note of document.querySelectorAll(".window")) note.textContent = `last ${time(report.window_seconds)}`;

  showPlots(report);
  const { count, by_bytes: byBytes, by_wait: byWait } = report.applications;
  showRanking("by-bytes", byBytes, count, size, [["Sent", "sent_bytes"], ["Received", "received_bytes"]]);
  showRanking("by-wait", byWait, count, time, [["Disk", "disk_wait_seconds"], ["Network", "network_wait_seconds"]]);
  showWorkers(report.workers);
  showDisks(report.health);
  showMemory(report.memory);
  byId("failures").replaceChildren(table(report.failures, "None.", [
    ["Cause", "", (failure) => failure.cause],
    ["Count", "number", (failure) => failure.count],
    ["Latest", "number", (failure) => `${time(failure.last_seconds_ago)} ago`],
    ["Its application", "text", (failure) => failure.last_application],
    ["Its message", "text", (failure) => failure.last_message],
  ]));
}

async function refresh() {
  try {
    const response = await fetch("status/json", { cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MILLIS) });
    if (!response.ok) throw new Error(`HTTP status ${response.status}`);
    show(await response.json());
    byId("stale").hidden = true;
  } catch (error) {
    document.title = "Croupier: no answer";
    byId("health").replaceChildren();
    byId("stale").textContent = `The daemon does not answer (${error.message}). What is shown is out of date.`;
    byId("stale").hidden = false;
  }
}

for (;;) {
  if (!(/** @type {HTMLInputElement} */ (byId("pause")).checked)) await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLIS));
}
