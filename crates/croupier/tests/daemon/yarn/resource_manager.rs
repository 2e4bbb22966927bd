//! What the daemon makes of a ResourceManager's answers.

use std::collections::HashMap;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hadoop_rpc::{Context, RemoteException, Router, Server};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};

use self::messages::*;
use super::{app_id, executor, serve};
use crate::control::protocol::call_as_bridge;
use crate::support::{Node, Service, eventually};

#[path = "../../../src/yarn/messages.rs"]
mod messages;

const RUNNING: i32 = 5;
const FAILURES: &str = "resourceManagerPollFailures";

/// For each application's number, its state or the class of an exception.
type Answers = HashMap<i32, Result<i32, &'static str>>;

#[derive(Clone, Default)]
struct Script {
    answers: Arc<Mutex<Answers>>,
    asked: Arc<Mutex<Vec<i32>>>,
}

impl ResourceManager for Script {
    async fn get_application_report(
        &self,
        _: &Context,
        request: ReportRequest,
    ) -> Result<ReportResponse, RemoteException> {
        let ApplicationId {
            id,
            cluster_timestamp,
        } = request.application_id.unwrap();
        assert_eq!(cluster_timestamp, 1_700_000_000_000);
        self.asked.lock().push(id);
        match self
            .answers
            .lock()
            .get(&id)
            .copied()
            .unwrap_or(Err(NOT_FOUND))
        {
            Ok(state) => Ok(ReportResponse {
                report: Some(Report { state }),
            }),
            Err(class) => Err(RemoteException::new(class, "scripted")),
        }
    }
}

struct Mock {
    script: Script,
    server: Server,
    _runtime: Runtime,
}

impl Mock {
    fn start(answers: impl Into<Answers>) -> Self {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let script = Script::default();
        *script.answers.lock() = answers.into();
        let router = Router::new().with(script.clone().into_service());
        let server = runtime
            .block_on(Server::builder().bind("127.0.0.1:0", router))
            .unwrap();
        Self {
            script,
            server,
            _runtime: runtime,
        }
    }

    fn address(&self) -> String {
        self.server.local_addr().to_string()
    }

    /// Returns once a whole round has begun and ended since the call.
    fn await_round(&self, number: i32) {
        self.script.asked.lock().clear();
        eventually("a round", || {
            self.script
                .asked
                .lock()
                .iter()
                .filter(|&&id| id == number)
                .count()
                >= 3
        });
    }
}

fn start(node: &Node, first: &str, second: &str, applications: i32) -> Service {
    let service = Service::start(&mut serve(
        node,
        &[
            ("croupier.cleanup.interval", "20ms"),
            ("yarn.resourcemanager.ha.enabled", "true"),
            ("yarn.resourcemanager.ha.rm-ids", "a,b"),
            ("yarn.resourcemanager.address.a", first),
            ("yarn.resourcemanager.address.b", second),
        ],
    ));
    for number in 1..=applications {
        service.connect().register(&executor(node, &app_id(number)));
    }
    service
}

#[test]
fn only_a_final_state_removes_an_application() {
    let standby = Mock::start(
        (1..=7)
            .map(|id| (id, Err(RemoteException::STANDBY)))
            .collect::<Answers>(),
    );
    let troubled = (1, Err("java.lang.NullPointerException"));
    let active = Mock::start([
        troubled,
        (2, Ok(6)),
        (3, Ok(7)),
        (4, Ok(8)),
        (5, Ok(RUNNING)),
        (6, Ok(99)),
    ]);
    let node = Node::new();
    let service = start(&node, &standby.address(), &active.address(), 7);
    let finished = executor(&node, &app_id(5));
    let file = finished.write_map(0, &[b"rows"]);
    active.await_round(7);

    assert_eq!(service.metric("applicationsFinishedAtResourceManager"), 3);
    for number in 1..=7 {
        let known = service
            .connect()
            .fetch(&executor(&node, &app_id(number)), "shuffle_0_0_0");
        let is_forgotten = known.is_err_and(|error| error.contains("not registered"));
        assert_eq!(
            is_forgotten,
            (2..=4).contains(&number),
            "application {number}"
        );
    }
    assert!(service.metric(FAILURES) > 0);

    active.script.answers.lock().insert(5, Ok(6));
    eventually("the removal", || {
        service.metric("registeredExecutorsSize") == 3
    });
    service.stop();
    assert!(file.exists(), "the files are the NodeManager's to delete");
}

#[test]
fn silence_removes_nothing_and_is_logged_once() {
    let hangs_up = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = hangs_up.local_addr().unwrap().to_string();
    let node = Node::new();
    let mut service = start(&node, &address, &address, 1);
    while service.metric(FAILURES) < 3 {
        drop(hangs_up.accept());
    }
    assert_eq!(service.metric("registeredExecutorsSize"), 1);
    service.process.signal(rustix::process::Signal::TERM);
    service.process.wait();
    let warnings = service
        .process
        .log
        .iter()
        .filter(|line| line.contains("ResourceManager"));
    assert_eq!(warnings.count(), 1);
}

#[test]
fn questions_wait_until_the_bridge_falls_silent() {
    let active = Mock::start([(1, Ok(6))]);
    let node = Node::new();
    let service = start(&node, &active.address(), &active.address(), 0);
    let before_the_call = Instant::now();
    call_as_bridge(&node);
    service.connect().register(&executor(&node, &app_id(1)));
    eventually("a question", || !active.script.asked.lock().is_empty());
    assert!(before_the_call.elapsed() >= Duration::from_secs(10));
    eventually("the removal", || {
        service.metric("registeredExecutorsSize") == 0
    });
}
