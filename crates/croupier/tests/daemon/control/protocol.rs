//! A caller that follows docs/control.md, as the YARN bridge does.

use std::fs;
use std::io::Write;
use std::net::TcpStream;

use aws_lc_rs::hmac;
use croupier_auth::sealed;
use croupier_ess::Settings;
use croupier_ess::client::Client as ShuffleClient;
use hadoop_rpc::info::{GetProtocolVersionsRequestProto, ProtocolInfoProxy};
use hadoop_rpc::refresh::{GenericRefreshProxy, GenericRefreshRequestProto};
use hadoop_rpc::{
    BlockingClient, Client, Credentials, Error, Protection, Proxy, RemoteException, Target, Token,
};

use crate::support::{Node, Service, eventually};
use declared::metric::Kind;
use declared::*;

#[path = "../../../src/control_protocol.rs"]
mod declared;

const BAD_ARGUMENT: &str = "java.lang.IllegalArgumentException";

type Remote = ControlProxy<BlockingClient>;

fn derive(node: &Node, purpose: &str) -> [u8; 32] {
    let key = hmac::Key::new(
        hmac::HMAC_SHA256,
        &fs::read(node.path("state/control.key")).unwrap(),
    );
    hmac::sign(&key, purpose.as_bytes())
        .as_ref()
        .try_into()
        .unwrap()
}

fn proxy<P: Proxy<BlockingClient>>(node: &Node, credentials: Credentials) -> P {
    let address = fs::read_to_string(node.path("state/control.address")).unwrap();
    let client = BlockingClient::new(Client::new()).unwrap();
    client.proxy(Target::new(address.trim(), credentials))
}

fn named(node: &Node, name: &str, protection: Protection) -> Remote {
    let password = derive(node, &format!("croupier control token:{name}"));
    proxy(
        node,
        Credentials::token(Token::new(name.as_bytes(), &password), &[protection]),
    )
}

/// Fetches the metrics under the bridge's name, as the bridge does every two seconds.
pub fn call_as_bridge(node: &Node) {
    let bridge = named(node, "nodemanager", Protection::Authentication);
    bridge.get_metrics(MetricsRequest {}).unwrap();
}

fn control(node: &Node) -> Remote {
    named(node, "test", Protection::Integrity)
}

#[track_caller]
fn class<T>(outcome: Result<T, Error>) -> String {
    match outcome.err() {
        Some(Error::Remote(exception)) => exception.class,
        other => panic!("expected an exception, found {other:?}"),
    }
}

fn started(node: &Node, app_id: &str, secret: &str) -> ApplicationStartedRequest {
    let key = derive(node, "croupier control seal");
    ApplicationStartedRequest {
        app_id: app_id.to_owned(),
        sealed_secret: sealed::seal(&key, app_id.as_bytes(), secret.as_bytes()).unwrap(),
        recovery_disabled: false,
    }
}

fn stopped(app_id: &str) -> ApplicationStoppedRequest {
    ApplicationStoppedRequest {
        app_id: app_id.to_owned(),
        delete_files: false,
    }
}

#[test]
fn only_a_token_made_from_the_key_is_obeyed() {
    let node = Node::new();
    let service = node.start(&[]);
    service.connect().register(&node.executor("app", "1"));

    let claim: Remote = proxy(&node, Credentials::user("root"));
    assert_eq!(
        class(claim.application_stopped(stopped("app"))),
        RemoteException::ACCESS_CONTROL
    );
    assert_eq!(
        class(claim.get_status(StatusRequest {})),
        RemoteException::ACCESS_CONTROL
    );
    let guess = Credentials::token(Token::new(b"test", &[0; 32]), &[Protection::Privacy]);
    let guess: Remote = proxy(&node, guess);
    assert!(class(guess.application_stopped(stopped("app"))).ends_with("SaslException"));
    let unprintable = named(&node, "two\nlines", Protection::Privacy);
    assert!(class(unprintable.application_stopped(stopped("app"))).ends_with("InvalidToken"));

    for protection in [
        Protection::Authentication,
        Protection::Integrity,
        Protection::Privacy,
    ] {
        let status = named(&node, "test", protection).get_status(StatusRequest {});
        assert_eq!(status.unwrap().applications, 1);
    }
}

#[test]
fn a_caller_without_a_token_may_refresh_and_ask_for_protocols() {
    let node = Node::new();
    let file = node.path("settings.conf");
    fs::write(&file, "").unwrap();
    let _service = Service::start(node.serve().arg("--properties-file").arg(&file));
    fs::write(&file, "croupier.log.level warn").unwrap();

    let admin: GenericRefreshProxy<_> = proxy(&node, Credentials::user("hdfs"));
    for (identifier, args, exit_status, level) in [
        ("nodes", vec![], 1, "info"),
        (
            "settings",
            vec!["croupier.log.level=trace".to_owned()],
            1,
            "info",
        ),
        ("settings", vec![], 0, "warn"),
    ] {
        let request = GenericRefreshRequestProto {
            identifier: Some(identifier.to_owned()),
            args,
        };
        assert_eq!(
            admin.refresh(request).unwrap().responses[0].exit_status,
            Some(exit_status)
        );
        assert_eq!(
            control(&node)
                .get_status(StatusRequest {})
                .unwrap()
                .log_level,
            level
        );
    }

    let info: ProtocolInfoProxy<_> = proxy(&node, Credentials::user("hdfs"));
    let request = GetProtocolVersionsRequestProto {
        protocol: "croupier.Control".to_owned(),
    };
    assert_eq!(
        info.get_protocol_versions(request)
            .unwrap()
            .protocol_versions[0]
            .versions,
        [1]
    );
}

#[test]
fn a_removed_executor_loses_only_the_files_that_are_not_served() {
    let node = Node::new();
    let service = node.start(&[]);
    let executor = node.executor("app", "1");
    executor.write_map(0, &[b"rows"]);
    let spill = executor.write("temp_local_1", b"spill");
    service.connect().register(&executor);

    let request = ExecutorRemovedRequest {
        app_id: "app".to_owned(),
        executor_id: "1".to_owned(),
    };
    control(&node).executor_removed(request).unwrap();
    eventually("the spill is deleted", || !spill.exists());
    assert_eq!(
        service.connect().fetch(&executor, "shuffle_0_0_0").unwrap(),
        b"rows"
    );
    assert_eq!(
        class(control(&node).executor_removed(Default::default())),
        BAD_ARGUMENT
    );
}

#[test]
fn metrics_have_the_names_and_types_of_spark_s_yarn_service() {
    let node = Node::new();
    let service = node.start(&[]);
    service.connect().register(&node.executor("app", "1"));
    let response = control(&node).get_metrics(MetricsRequest {}).unwrap();
    let find = |name: &str| {
        response
            .metrics
            .iter()
            .find(|metric| metric.name == name)
            .unwrap()
    };
    let whole = |name| (find(name).kind(), find(name).long_value);
    assert_eq!(whole("registeredExecutorsSize"), (Kind::LongGauge, 1));
    assert_eq!(
        whole("registerExecutorRequestLatencyMillis_count"),
        (Kind::Counter, 1)
    );
    assert!(find("registerExecutorRequestLatencyMillis_99thPercentile").double_value > 0.0);
    assert_eq!(
        find("blockTransferRateBytes_rate1").kind(),
        Kind::DoubleGauge
    );

    drop(service);
    let _restarted = node.start(&[]);
    let restarted = control(&node).get_metrics(MetricsRequest {}).unwrap();
    assert_ne!(restarted.started_at_ms, response.started_at_ms);
}

/// Whether the shuffle port admits `app_id` with `secret`.
fn admits(service: &Service, app_id: &str, secret: &str) -> bool {
    let mut settings = Settings::default();
    settings.set("spark.authenticate", "true");
    settings.set("spark.authenticate.secret", secret);
    let connecting = ShuffleClient::connect(service.address("shuffle"), app_id, &settings);
    tokio::runtime::Runtime::new()
        .unwrap()
        .block_on(connecting)
        .is_ok()
}

const AUTHENTICATING: &[&str] = &["spark.authenticate=true", "croupier.auth.secretWait=0"];

#[test]
fn a_secret_admits_its_application_from_its_start_to_its_stop() {
    let node = Node::new();
    let service = node.start(AUTHENTICATING);
    assert!(!admits(&service, "app", "secret"));
    control(&node)
        .application_started(started(&node, "app", "secret"))
        .unwrap();
    let forgetful = ApplicationStartedRequest {
        recovery_disabled: true,
        ..started(&node, "brief", "b")
    };
    control(&node).application_started(forgetful).unwrap();
    assert!(admits(&service, "app", "secret") && admits(&service, "brief", "b"));
    assert!(!admits(&service, "app", "b"));
    assert!(
        control(&node)
            .drain(DrainRequest::default())
            .unwrap()
            .safe_to_remove
    );

    drop(service);
    let service = node.start(AUTHENTICATING);
    assert!(admits(&service, "app", "secret") && !admits(&service, "brief", "b"));
    assert!(
        control(&node)
            .application_stopped(stopped("app"))
            .unwrap()
            .known
    );
    assert!(!admits(&service, "app", "secret"));
    assert!(
        !control(&node)
            .application_stopped(stopped("app"))
            .unwrap()
            .known
    );
}

#[test]
fn a_secret_that_is_too_long_or_sealed_for_another_application_is_refused() {
    let node = Node::new();
    let _service = node.start(AUTHENTICATING);
    let replayed = ApplicationStartedRequest {
        app_id: "other".to_owned(),
        ..started(&node, "app", "secret")
    };
    for request in [
        replayed,
        started(&node, "app", &"x".repeat(20_000)),
        started(&node, "", "secret"),
    ] {
        assert_eq!(
            class(control(&node).application_started(request)),
            BAD_ARGUMENT
        );
    }
    let listed = control(&node)
        .list_applications(ListApplicationsRequest {})
        .unwrap();
    assert_eq!(listed.applications, []);
}

#[test]
fn strangers_who_take_every_connection_do_not_keep_the_bridge_out() {
    let node = Node::new();
    let service = node.start(&[]);
    // The header, and the context of a SIMPLE caller, after which it has two minutes.
    let greeting = b"hrpc\x09\0\0\0\0\0\x0a\x08\x08\x02\x10\x00\x18\x05\x22\x00\x00";
    let strangers = Vec::from_iter((0..300).map(|_| {
        let mut stranger = TcpStream::connect(service.address("control")).unwrap();
        stranger.write_all(greeting).unwrap();
        stranger
    }));
    call_as_bridge(&node);
    drop(strangers);
}
