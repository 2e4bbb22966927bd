// What status/json holds, for the type checker. docs/status.md describes the fields.

interface StatusReport {
  version: string;
  role: string;
  uptime_seconds: number;
  window_seconds: number;
  health: Health;
  memory: { used_bytes: number; limit_bytes: number; used_by: Record<string, number> };
  store: Store | null;
  cluster: Cluster | null;
  users: { count: number; by_stored: User[] };
  applications: { count: number; ended: number; by_stored: Application[]; by_bytes: Application[]; by_wait: Application[] };
  failures: Failure[];
  workers: ClusterWorker[] | null;
  timers: Record<string, string>;
  samples: Sample[];
}

interface Health {
  status: string;
  problems: { state: string; reason: string }[];
  disks: Disk[];
  state: { directory: string; condition: string; error: string | null; damage: string | null }[];
}

interface Disk {
  name: string;
  roots: string[];
  failed_roots: string[];
  unreadable: string[];
  condition: string;
  queued: number;
  used_bytes: number | null;
  free_bytes: number | null;
}

interface Store {
  location: string;
  held_bytes: number | null;
  operations: {
    operation: string;
    condition: string;
    error: string | null;
    requests: number;
    failures: number;
    under_way: number;
    bytes: number;
    p50_millis: number | null;
    p99_millis: number | null;
  }[];
}

interface Cluster {
  masters: { name: string; role: string; address: string; lag: number | null }[];
  totals: Totals | null;
  unknown_because: string | null;
  quotas: Quota[];
  quota_count: number;
}

interface Totals {
  workers: Record<string, number>;
  applications: number;
  shuffles: number;
  files: number;
  stored_bytes: number;
  free_bytes: number;
  total_bytes: number;
  unheard_workers: number;
  workers_without_traffic: number;
}

interface Quota {
  tenant: string;
  user: string;
  stored_bytes: number;
  files: number;
  store_bytes: number;
  max_bytes: number | null;
  max_files: number | null;
  max_store_bytes: number | null;
  used_fraction: number;
}

type Cost = "sent_bytes" | "received_bytes" | "disk_wait_seconds" | "network_wait_seconds";
type Usage = { tenant: string; user: string; stored_bytes: number | null; quota: Quota | null } & Record<Cost, number>;
type User = Usage & { applications: number };
type Application = Usage & { id: string; has_ended: boolean; executors: number; shuffles: number; interruption: string };

interface Failure {
  cause: string;
  count: number;
  last_seconds_ago: number;
  last_application: string;
  last_message: string;
}

interface ClusterWorker {
  id: string;
  state: string;
  rack: string;
  disks: number;
  stored_bytes: number;
  free_bytes: number;
  used_slots: number;
  seconds_since_heartbeat: number | null;
}

interface Sample {
  uptime_seconds: number;
  sent_bytes_per_second: number;
  received_bytes_per_second: number;
  waiting_for_disk: number;
  waiting_for_network: number;
  latency: Record<string, { events: number; p99_millis: number } | undefined>;
}

type Content = Node | string | number;
/** Its title, its classes, and a function from a row to its cell. */
type Column<Row> = [string, string, (row: Row) => Content | Content[]];

type Format = (value: number) => string;

/** A plot's axis: its units are `step` apart, and it reaches at least `least`. */
interface Scale {
  format: Format;
  step: number;
  least: number;
}
