// The cluster, as its leader knows it.

import { count, counted, size, sum, time, userName } from "./format.js";
import { andMore, bytes, element, gauge, note, show, table, verdict } from "./parts.js";

/** @type {(title: string, figure: Content, ...details: Content[]) => HTMLElement} */
const tile = (title, figure, ...details) =>
  element("div", "tile", element("h3", "", title), element("b", "", figure), ...details);

/** @type {(quota: Quota) => string} */
const holder = (quota) => (quota.user ? `user ${userName(quota)}` : quota.tenant ? `tenant ${quota.tenant}` : "the cluster");

// How much is used of whichever of a quota's limits is nearest.
/** @type {(quota: Quota, whose: string) => Content[]} */
export function fullness(quota, whose) {
  /** @type {[number, number | null, Format][]} */
  const limits = [
    [quota.stored_bytes, quota.max_bytes, size],
    [quota.files, quota.max_files, (most) => counted(most, "file")],
    [quota.store_bytes, quota.max_store_bytes, (most) => `${size(most)} in the remote store`],
  ];
  const [, most, format] = limits.filter(([, most]) => most !== null)
    .reduce((nearest, other) => (other[0] * nearest[1] > nearest[0] * other[1] ? other : nearest));
  const limit = format(most);
  const text = `${Math.floor(100 * quota.used_fraction)}% of ${whose}${limit}`;
  return [element("span", quota.used_fraction >= 1 ? "bad" : "", text), gauge(quota.used_fraction)];
}

/** @type {(cluster: Cluster) => HTMLElement} */
function mastersTile({ masters }) {
  const leader = masters.find((master) => master.role === "leader");
  const answering = masters.filter((master) => master.role !== "unreachable");
  const lead = !leader ? element("span", "bad", "none leads") : masters.length > 1 ? `${leader.name} leads` : "a single master";
  return tile("Masters", masters.length ? `${answering.length} of ${masters.length} reachable` : "unknown", note(lead));
}

/** @type {(totals: Totals) => HTMLElement[]} */
function totalTiles(totals) {
  const { available = 0, ...others } = totals.workers;
  const states = Object.entries(others).map(([state, number]) => note(`${count(number)} `, verdict(state)));
  const all = available + sum(Object.values(others));
  // What is in a remote store, or can move there, takes nothing from the free space.
  const taken = Math.min(totals.stored_bytes, totals.total_bytes - totals.free_bytes);
  const room = taken + totals.free_bytes;
  return [
    tile("Workers", `${count(available)} of ${count(all)} available`, ...states),
    tile("Space", `${size(totals.stored_bytes)} stored`, gauge(room && taken / room),
      note(`in ${counted(totals.files, "file")}`),
      note(`${size(totals.free_bytes)} free for shuffles, on disks of ${size(totals.total_bytes)}`)),
    tile("Applications", `${count(totals.applications)} running`, note(`with ${counted(totals.shuffles, "shuffle")}`)),
  ];
}

/** @type {(cluster: Cluster) => void} */
function showSummary(cluster) {
  const { totals, unknown_because: reason } = cluster;
  const gaps = [
    reason && `Workers, space and applications are unknown: ${reason}.`,
    totals?.unheard_workers && `The figures lack ${counted(totals.unheard_workers, "worker")} that this leader has not heard from yet.`,
    totals?.workers_without_traffic && `Traffic and waits lack ${count(totals.workers_without_traffic)} of the workers. Celeborn’s own report only what they store.`,
  ];
  const tiles = element("div", "tiles", mastersTile(cluster), ...(totals ? totalTiles(totals) : []));
  show("cluster", tiles, ...gaps.filter(Boolean).map((gap) => element("p", "gap doubtful", gap)));
}

/** @type {(workers: ClusterWorker[], all: number) => void} */
function showWorkers(workers, all) {
  const listed = table(workers, (worker) => worker.id, "No workers.", [
    ["Worker", "text name", (worker) => worker.id],
    ["State", "state", (worker) => verdict(worker.state)],
    ["Rack", "text", (worker) => worker.rack],
    ["Disks", "number", (worker) => worker.disks],
    ["Stored", "number stored", (worker) => bytes(worker.stored_bytes)],
    ["Free", "number", (worker) => bytes(worker.free_bytes)],
    ["Slots", "number", (worker) => count(worker.used_slots)],
    ["Heartbeat", "number", ({ seconds_since_heartbeat: seconds }) => (seconds === null ? "none yet" : `${time(seconds)} ago`)],
  ]);
  const link = element("a", "", "Show all");
  link.setAttribute("href", "?workers=all");
  const rest = `And ${count(all - workers.length)} more. Those that are not available come first. `;
  show("workers", listed, all > workers.length ? note(rest, link) : "");
}

/** @type {(cluster: Cluster, workers: ClusterWorker[]) => void} */
export function showCluster(cluster, workers) {
  showSummary(cluster);
  show("masters", table(cluster.masters, (master) => master.name, "None is known.", [
    ["Master", "text name", (master) => master.name],
    ["Role", "", (master) => verdict(master.role)],
    ["Entries behind", "number", (master) => master.lag ?? "unknown"],
    ["Address", "text long", (master) => master.address || "this process"],
  ]));
  if (!cluster.totals) return;
  showWorkers(workers, sum(Object.values(cluster.totals.workers)));
  show("quotas", table(cluster.quotas, holder, "No quota is set.", [
    ["Of", "text name", holder],
    ["Stored", "number", (quota) => bytes(quota.stored_bytes)],
    ["Files", "number", (quota) => count(quota.files)],
    ["Used", "quota", (quota) => fullness(quota, "")],
  ]), andMore(cluster.quotas, cluster.quota_count));
}
