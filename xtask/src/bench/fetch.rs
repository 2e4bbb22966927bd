//! What a fetched block costs the service when the page cache is warm.

use std::fs;

use anyhow::Result;
use croupier_bench::{Fixture, Reducers, Shuffle};
use rustix::process::geteuid;
use xtask::network::Pair;
use xtask::settings::Settings;

use super::cost::Cost;
use super::floor::{Floor, Mode};
use super::routes::Routes;
use super::runs::Comparison;
use super::service::Setup;
use super::table::{Figure, Goal};
use super::{Bench, Contender, device};

const WITH_FLOOR: [Contender; 3] = [Contender::Peer, Contender::Croupier, Contender::Floor];
const NEAR_FLOOR: f64 = 1.15;

struct Load {
    name: String,
    reducers: Reducers,
    cpu_goal: Goal,
    rate_goal: Goal,
}

impl Load {
    fn new(name: impl Into<String>, reducers: Reducers, cpu_goal: Goal) -> Self {
        Self {
            name: name.into(),
            reducers,
            cpu_goal,
            rate_goal: Goal::None,
        }
    }

    fn figures(&self, route: &str, cost: &Cost) -> Vec<Figure> {
        let name = |measure| format!("{}, {route}: {measure}", self.name);
        let [cpu, machine_cpu] = cost.micros_per_block();
        vec![
            Figure::new(name("CPU per block, µs"), cpu, self.cpu_goal),
            Figure::new(name("machine's CPU per block, µs"), machine_cpu, Goal::None),
            Figure::new(name("blocks/s"), cost.blocks_per_second(), self.rate_goal),
        ]
    }
}

/// Loads that one process of each service takes, one after another.
struct Series {
    loads: Vec<Load>,
    contenders: Vec<Contender>,
    setup: Setup,
    mode: Mode,
    /// The name and the goal of its peak memory.
    memory: (String, Goal),
}

impl Series {
    fn new(loads: Vec<Load>) -> Self {
        Self {
            loads,
            contenders: WITH_FLOOR.into(),
            setup: Setup::default(),
            mode: Mode::Plain,
            memory: ("Peak resident memory, MiB".to_owned(), Goal::None),
        }
    }

    fn compare(mut self, bench: &Bench, routes: &Routes, fixture: &Fixture) -> Result<Comparison> {
        self.setup.host = routes.server;
        // The floor has a process for each load, so its side keeps none.
        let mut sides = bench.start_sides(&self.contenders, |contender| {
            let serve = || bench.serve(contender, &self.setup, fixture);
            (contender != Contender::Floor).then(serve).transpose()
        })?;
        let mut table = Comparison::default();
        for load in &self.loads {
            for service in sides.iter_mut().flatten() {
                service.warm(load.reducers.clone())?;
            }
            let start = || Floor::start(bench, routes.server, fixture, &load.reducers, self.mode);
            let floor = (self.contenders.contains(&Contender::Floor))
                .then(start)
                .transpose()?;
            for route in &routes.all {
                table.extend(bench.alternate(&mut sides, |service, _| {
                    device::touch(fixture.all_paths(&load.reducers.shuffle))?;
                    let cost = route.client.enter(|| match (service, &floor) {
                        (Some(service), _) => service.measure(load.reducers.clone(), bench.length),
                        (None, Some(floor)) => floor.measure(bench.length),
                        (None, None) => unreachable!("only the floor's side has no service"),
                    })?;
                    Ok(load.figures(route.name, &cost))
                })?);
            }
        }
        let (name, goal) = &self.memory;
        table.extend(sides.once(|service| {
            let peaks = service.iter().map(|service| service.peak_mib());
            peaks
                .map(|mib| Ok(Figure::new(name, mib?, *goal)))
                .collect()
        })?);
        Ok(table)
    }
}

pub fn small_blocks() -> Reducers {
    Reducers::new(&Shuffle::new(0, 1000, 200, 1 << 10), 200)
}

fn medium_blocks() -> Reducers {
    Reducers::new(&Shuffle::new(1, 1000, 8, 32 << 10), 200)
}

fn large_blocks() -> Reducers {
    Reducers::new(&Shuffle::new(2, 50, 8, 1 << 20), 10)
}

pub fn sizes(bench: &Bench) -> Result<()> {
    let large = Load {
        rate_goal: Goal::TimesHigher(1.0),
        ..Load::new("1 MiB", large_blocks(), Goal::NearFloor(NEAR_FLOOR))
    };
    let mut series = Series::new(bench.chosen([
        (
            "1k",
            Load::new("1 KiB", small_blocks(), Goal::TimesLower(15.0)),
        ),
        (
            "32k",
            Load::new("32 KiB", medium_blocks(), Goal::TimesLower(3.0)),
        ),
        ("1m", large),
    ])?);
    series.memory.1 = Goal::AtMost(50.0);
    if geteuid().is_root() {
        series.contenders.push(Contender::Unprivileged);
    } else {
        println!("Not run as a user who does not own the files: that needs root.\n");
    }
    let fixture = bench.write(series.loads.iter().map(|load| &load.reducers.shuffle))?;
    (series.compare(bench, &Routes::new(bench)?, &fixture)?).print("Spark");
    Ok(())
}

pub fn many_files(bench: &Bench) -> Result<()> {
    let shuffle = Shuffle::new(0, 50_000, 4, 1 << 10);
    let fixture = bench.write([&shuffle])?;
    let reducers = Reducers::new(&shuffle, 200);
    let load = Load::new("50,000 files", reducers, Goal::TimesLower(5.0));
    let mut series = Series::new(vec![load]);
    series.contenders = Contender::BOTH.into();
    series.setup.wrapper = vec!["prlimit".to_owned(), "--nofile=4096:4096".to_owned()];
    (series.compare(bench, &Routes::new(bench)?, &fixture)?).print("Spark");
    Ok(())
}

pub fn encrypted(bench: &Bench) -> Result<()> {
    let modes = bench.chosen([
        ("ctr", ("AES-CTR", Mode::Ctr, aes("AES/CTR/NoPadding"))),
        ("gcm", ("AES-GCM", Mode::Gcm, aes("AES/GCM/NoPadding"))),
        ("tls", ("TLS", Mode::Tls, tls(bench)?)),
    ])?;
    let (medium, large) = (medium_blocks(), large_blocks());
    let fixture = bench.write([&medium.shuffle, &large.shuffle])?;
    let (routes, mut table) = (Routes::new(bench)?, Comparison::default());
    let outcome = modes.into_iter().try_for_each(|(name, mode, settings)| {
        let large_goal = Goal::LowerOrNearFloor(2.0, NEAR_FLOOR);
        let mut series = Series::new(vec![
            Load::new(
                format!("{name}, 32 KiB"),
                medium.clone(),
                Goal::TimesLower(2.0),
            ),
            Load::new(format!("{name}, 1 MiB"), large.clone(), large_goal),
        ]);
        (series.mode, series.setup.settings) = (mode, settings);
        series.memory.0 = format!("{name}: peak resident memory, MiB");
        table.extend(series.compare(bench, &routes, &fixture)?);
        Ok(())
    });
    table.print("Spark");
    outcome
}

fn authenticated() -> Settings {
    Settings::new()
        .with("spark.authenticate", true)
        .with("spark.authenticate.secret", "a secret for one benchmark")
}

fn aes(cipher: &str) -> Settings {
    authenticated()
        .with("spark.network.crypto.enabled", true)
        .with("spark.network.crypto.authEngineVersion", 2)
        .with("spark.network.crypto.cipher", cipher)
}

/// From PEM files, with which Spark uses BoringSSL and not the JDK's TLS.
pub fn tls(bench: &Bench) -> Result<Settings> {
    let identity =
        rcgen::generate_simple_self_signed(["127.0.0.1".to_owned(), Pair::SERVER.to_string()])?;
    let [key, certificate] =
        ["key.pem", "certificate.pem"].map(|name| bench.sandbox.path().join(name));
    fs::write(&key, identity.signing_key.serialize_pem())?;
    fs::write(&certificate, identity.cert.pem())?;
    Ok(authenticated()
        .with("spark.ssl.rpc.enabled", true)
        .with("spark.ssl.rpc.openSslEnabled", true)
        .with("spark.ssl.rpc.privateKey", key.display())
        .with("spark.ssl.rpc.certChain", certificate.display()))
}
