//! Hadoop's Java client echoing 100 bytes over one connection, against each server.

use std::env;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use xtask::java::{Program, Sources};
use xtask::peer::Peer;
use xtask::process::Process;
use xtask::settings::Settings;

use super::table::{Figure, Goal};
use super::{Bench, Contender, usage};
use crate::interop::driver::Driver;

const MAIN_CLASS: &str = "croupier.interop.RpcPeer";
/// How many call at a time, and how many times less CPU than Hadoop's server is the goal.
const LOADS: [(u32, f64); 2] = [(8, 6.0), (1, 2.5)];
/// Either goal will do.
const NEAR_FLOOR: Goal = Goal::AtMost(1.2);
/// The crate and the floor take turns, since the machine's speed drifts by more than they differ.
const TURNS: u32 = 5;

struct Server {
    process: Process,
    address: String,
}

#[derive(Clone, Copy, Default)]
struct Cost {
    cpu: Duration,
    calls: u64,
}

impl Cost {
    fn micros_per_call(self) -> f64 {
        self.cpu.as_secs_f64() * 1e6 / self.calls as f64
    }
}

pub fn run(bench: &Bench) -> Result<()> {
    let program = Sources::HADOOP_RPC.compile(Peer::HADOOP_3_5)?;
    let mut client = Driver::new(start_jvm(bench, &program, "client")?);
    bench.compare("Hadoop", |contender| {
        let servers = match contender == Contender::Peer {
            true => vec![start_hadoop(bench, &program)?],
            false => vec![start(bench, "echo-server")?, start(bench, "bare-echo")?],
        };
        let mut figures = Vec::new();
        for engine in ["Protobuf", "Writable"] {
            for server in &servers {
                load(&mut client, server, (engine, 8), bench.warm_up)?;
            }
            for (callers, times) in LOADS {
                let costs = measure(&mut client, &servers, (engine, callers), bench.length)?;
                let mut add = |unit, value, goal| {
                    let name = format!("{engine}, {callers} at a time: {unit}");
                    figures.push(Figure::new(name, value, goal));
                };
                let micros = costs[0].micros_per_call();
                add("CPU per call, µs", micros, Goal::TimesLower(times));
                if let Some(floor) = costs.get(1).map(|cost| cost.micros_per_call()) {
                    add("a bare echo's CPU per call, µs", floor, Goal::None);
                    add(
                        "CPU against the bare echo, times",
                        micros / floor,
                        NEAR_FLOOR,
                    );
                }
                let rate = costs[0].calls as f64 / bench.length.as_secs_f64();
                add("calls/s", rate, Goal::None);
            }
        }
        let peak = usage::peak_mib(&servers[0].process)?;
        figures.push(Figure::new("Peak memory, MiB", peak, Goal::None));
        Ok(figures)
    })?;
    Ok(())
}

/// Each server is loaded for `length` in all.
fn measure(
    client: &mut Driver,
    servers: &[Server],
    shape: (&str, u32),
    length: Duration,
) -> Result<Vec<Cost>> {
    let cpu = |server: &Server| usage::cpu(&server.process);
    let before = servers.iter().map(cpu).collect::<Result<Vec<_>>>()?;
    let mut costs = vec![Cost::default(); servers.len()];
    for _ in 0..TURNS {
        for (server, cost) in servers.iter().zip(&mut costs) {
            cost.calls += load(client, server, shape, length / TURNS)?;
        }
    }
    for ((server, cost), before) in servers.iter().zip(&mut costs).zip(before) {
        cost.cpu = cpu(server)? - before;
    }
    Ok(costs)
}

/// Returns the number of calls.
fn load(
    client: &mut Driver,
    server: &Server,
    (engine, callers): (&str, u32),
    length: Duration,
) -> Result<u64> {
    let load = Settings::new()
        .with("address", &server.address)
        .with("engine", engine)
        .with("callers", callers)
        .with("millis", length.as_millis());
    client.call("load", &load)?.number("calls")
}

fn start_jvm(bench: &Bench, program: &Program, name: &str) -> Result<Process> {
    bench.sandbox.spawn(
        name,
        &mut program.command_with(&bench.jvm_flags, MAIN_CLASS),
    )
}

fn start_hadoop(bench: &Bench, program: &Program) -> Result<Server> {
    let mut process = start_jvm(bench, program, "hadoop")?;
    process.send_line("serve")?;
    let address = process.wait_for_line("@reply address=")?;
    Ok(Server { process, address })
}

/// A process of its own, so that all its CPU is the server's.
fn start(bench: &Bench, task: &str) -> Result<Server> {
    let mut command = Command::new(env::current_exe()?);
    let mut process = bench.sandbox.spawn(task, command.arg(task))?;
    let address = process.wait_for_line("listening on")?;
    Ok(Server { process, address })
}
