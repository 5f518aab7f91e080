// What output/json.cpp writes, as far as the page reads it.

interface End {
  name: string;
  address: string;
  setup: string;
  private_data: string;
}

interface Connection {
  id: number;
  transport: string;
  service: string;
  paired_by: string;
  ends: End[];
  packets: number;
  operations: Record<string, number>;
  bytes: number;
  goodput_bits_per_second: number | null;
  latency_us: {p50: number, p99: number} | null;
  stalls: {count: number, seconds: number};
  events: Record<string, number>;
  violations: number;
  diagnosis: {frame: number, text: string}[];
}

interface Listed {
  frame: number;
  message: string;
  connection: number | null;
  rule?: string;
  quirk?: string;
  event?: string;
}

interface Finding extends Listed {
  level: string;
  name: string;
}

interface Trace {
  labels: string[];
  lanes: number[];
  left_out: number;
}

interface CheckReport {
  file: string;
  frames: number;
  seconds: number;
  roce_packets: number;
  iwarp_fpdus: number;
  violation_count: number;
  warnings: string[];
  connections: Connection[];
  violations: Listed[];
  quirks: Listed[];
  timeline: Listed[];
  trace: Trace;
}
