//! How long a group of three masters grants no slots when its leader dies or gives way.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use croupier_bench::remote::Fleet;
use croupier_celeborn::client::{Connection, Error, Shuffle};
use croupier_celeborn::protocol::ShuffleKey;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use xtask::java::Sources;
use xtask::masters::MASTERS;
use xtask::peer::Peer;
use xtask::settings::Settings;

use super::group::{Group, connect, new_application};
use crate::bench::table::{Figure, Goal, millis_at};
use crate::bench::{Bench, Contender};
use crate::interop::driver::Driver;

/// Celeborn's client needs Spark's Scala and Hadoop.
pub const PEERS: &[Peer] = &[Peer::CELEBORN_0_5, Peer::SPARK_3_5];

const ROUNDS: usize = 5;
const WORKERS: u32 = 20;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(120);

pub fn run(bench: &Bench) -> Result<()> {
    let measure = |contender| measure(bench, contender);
    bench.beside(&bench.of_stock(measure)?, measure)
}

fn measure(bench: &Bench, contender: Contender) -> Result<Vec<Figure>> {
    let mut group = Group::start(bench, contender)?;
    let (mut kills, mut pauses, mut handovers) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let (leader, _fleet) = settle(bench, &group)?;
        handovers.push(time_to_grant(bench, &mut group, leader, |group| {
            group.hand_over(leader, (leader + 1) % MASTERS)
        })?);
    }
    let mut client = start_client(bench, &group.addresses)?;
    for round in 1..=ROUNDS {
        let (leader, _fleet) = settle(bench, &group)?;
        // The client has a connection to the leader, as a running driver would.
        client.send("request", &Settings::new())?;
        time_of_request(&mut client)?;
        kills.push(time_to_grant(bench, &mut group, leader, |group| {
            group.kill(leader)?;
            client.send("request", &Settings::new())
        })?);
        pauses.push(time_of_request(&mut client)?);
        if round < ROUNDS {
            group.rejoin(leader)?;
        }
    }

    let figure = |name, times: &mut [Duration], percent, goal| {
        Figure::new(name, millis_at(times, percent), goal)
    };
    #[rustfmt::skip]
    let figures = vec![
        figure("Kill to slots, median, ms", &mut kills, 50, Goal::TimesLower(3.0)),
        figure("Kill to slots, longest, ms", &mut kills, 100, Goal::AtMost(1500.0)),
        figure("A stock client's pause, median, ms", &mut pauses, 50, Goal::None),
        figure("A stock client's pause, longest, ms", &mut pauses, 100, Goal::None),
        figure("Handover to slots, median, ms", &mut handovers, 50, Goal::None),
        figure("Handover to slots, longest, ms", &mut handovers, 100, Goal::AtMost(200.0)),
    ];
    Ok(figures)
}

/// Returns the leader, once it has workers and grants slots. Those workers do not look for its
/// successor, which must therefore know them from the log.
fn settle(bench: &Bench, group: &Group) -> Result<(usize, Fleet)> {
    let leader = group.await_leader()?;
    let address = group.addresses[leader];
    bench.runtime.block_on(async {
        let fleet = Fleet::join(address, WORKERS, &[], HEARTBEAT_INTERVAL).await?;
        await_grant(connect(address).await?).await?;
        Ok((leader, fleet))
    })
}

/// The time from the start of `event` until a master other than `leader` grants slots.
fn time_to_grant(
    bench: &Bench,
    group: &mut Group,
    leader: usize,
    event: impl FnOnce(&mut Group) -> Result<()>,
) -> Result<Duration> {
    let runtime = &bench.runtime;
    let others = (0..MASTERS).filter(|&number| number != leader);
    let connections = others.map(|number| runtime.block_on(connect(group.addresses[number])));
    let mut probes = JoinSet::new();
    for connection in connections.collect::<Result<Vec<_>>>()? {
        probes.spawn_on(await_grant(connection), runtime.handle());
    }
    let start = Instant::now();
    event(group)?;
    let granted = (runtime.block_on(probes.join_next())).context("no other master")???;
    (granted.checked_duration_since(start)).context("a follower granted slots")
}

/// Asks until the master grants slots, and returns when it did.
async fn await_grant(master: Connection) -> Result<Instant> {
    let application = new_application();
    let ask = async {
        loop {
            match Shuffle::place(&master, ShuffleKey::new(&application, 0)?, 1, true).await {
                Ok(_) => return Ok(Instant::now()),
                Err(Error::Failure(_) | Error::Status { .. }) => sleep(RETRY_PAUSE).await,
                Err(error) => return Err(error.into()),
            }
        }
    };
    timeout(PATIENCE, ask).await.context("no slots")?
}

/// Celeborn's own, with no setting but the masters' addresses.
fn start_client(bench: &Bench, masters: &[SocketAddr]) -> Result<Driver> {
    let mut program = Sources::CELEBORN_CLIENT.compile(Peer::CELEBORN_0_5)?;
    if let Some(stock) = &bench.stock {
        program = program.preferring(&stock.client_jar);
    }
    let masters = Vec::from_iter(masters.iter().map(SocketAddr::to_string)).join(",");
    let mut command = program.command("croupier.interop.SlotRequester");
    command
        .env("CELEBORN_LOCAL_HOSTNAME", "127.0.0.1")
        .arg(format!("celeborn.master.endpoints={masters}"));
    Ok(Driver::new(bench.sandbox.spawn("client", &mut command)?))
}

fn time_of_request(client: &mut Driver) -> Result<Duration> {
    let reply = client.receive()?;
    let status = reply.text("status")?;
    ensure!(
        status == "SUCCESS",
        "the client's request ended with {status}"
    );
    Ok(Duration::from_micros(reply.number("micros")?))
}
