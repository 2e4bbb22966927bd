// What status/json holds, for the type checker. docs/status.md describes the fields.

interface StatusReport {
  version: string;
  role: string;
  uptime_seconds: number;
  window_seconds: number;
  health: Health;
  memory: { used_bytes: number; limit_bytes: number; used_by: Record<string, number> };
  applications: { count: number; by_bytes: Application[]; by_wait: Application[] };
  failures: Failure[];
  workers: ClusterWorker[] | null;
  timers: Record<string, string>;
  samples: Sample[];
}

interface Health {
  status: string;
  disks: { name: string; roots: string[]; condition: string; queued: number }[];
  state: { directory: string; condition: string; error: string | null; queued?: undefined }[];
}

type Cost = "sent_bytes" | "received_bytes" | "disk_wait_seconds" | "network_wait_seconds";
type Application = { id: string } & Record<Cost, number>;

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

type Format = (value: number) => string;

/** A plot's axis: its units are `step` apart, and it reaches at least `least`. */
interface Scale {
  format: Format;
  step: number;
  least: number;
}
