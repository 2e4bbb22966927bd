//! What a Kerberos client decides before it needs a ticket. The rest needs a KDC, and is in
//! `cargo xtask interop`.

use hadoop_rpc::kerberos::{KerberosError, Login};
use hadoop_rpc::{
    Client, Configuration, Credentials, Error, ErrorCode, Protection, Server, Target,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::fixture::*;
use crate::raw::{self, Request, Response};

fn credentials(server: &str) -> Credentials {
    let login = Login::keytab("ann@R", "/nonexistent");
    Credentials::kerberos(login, server, &[Protection::Privacy])
}

#[tokio::test]
async fn a_server_without_kerberos_is_sent_no_call() {
    let with_tokens = || Server::builder().tokens(&[Protection::Privacy], |_| None);
    for (builder, reason) in [
        (Server::builder(), "fallback-to-simple-auth-allowed is off"),
        (
            with_tokens().allow_simple(),
            "fallback-to-simple-auth-allowed is off",
        ),
        (with_tokens(), "does not offer KERBEROS"),
    ] {
        let server = start(builder, router()).await;
        let target = Target::new(server.local_addr(), credentials("rm/one@R"));
        let error = Client::new().proxy::<ShimProxy>(target).whoami(()).await;
        let error = error.unwrap_err();
        assert!(matches!(error, Error::Authentication(_)), "{error}");
        assert!(error.to_string().contains(reason), "{error}");
    }
}

#[tokio::test]
async fn a_server_with_another_principal_is_shown_no_ticket() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let target = Target::new(listener.local_addr().unwrap(), credentials("rm/one@R"));
    let call = spawn_call(&Client::new(), &target, "");
    let (mut socket, _) = listener.accept().await.unwrap();
    socket.read_exact(&mut [0; 7]).await.unwrap();
    raw::read_frame::<Request>(&mut socket).await;
    let offer = b"\x1f\x10\x01\x22\x1b\x0a\x08KERBEROS\x12\x06GSSAPI\x1a\x02nm\x22\x03one";
    let reply = raw::frame(&Response::default(), offer);
    socket.write_all(&reply).await.unwrap();

    let error = call.await.unwrap().unwrap_err();
    let Error::Kerberos(KerberosError::WrongPrincipal(text)) = &error else {
        panic!("{error}");
    };
    assert!(
        text.contains("nm/one") && text.contains("rm/one@R"),
        "{text}"
    );
    assert_eq!(raw::rest(&mut socket).await, b"");
}

#[test]
fn a_value_that_could_turn_a_protection_off_must_be_spelt_right() {
    let with = |key: &str, value: &str| {
        let mut cluster = Configuration::default();
        cluster.set("rm.principal", "rm/_HOST@R");
        cluster.set(key, value);
        let read = Credentials::from_configuration(&cluster, Login::ticket_cache(), "rm.principal");
        read.and(cluster.uses_kerberos())
    };
    assert!(with("hadoop.security.authentication", " Kerberos\n").unwrap());
    assert!(!with("hadoop.rpc.protection", "privacy, INTEGRITY").unwrap());
    for (key, value) in [
        ("hadoop.security.authentication", "kerberised"),
        ("hadoop.rpc.protection", "privacy,auth-conf"),
        ("ipc.client.fallback-to-simple-auth-allowed", "yes"),
        ("rm.principal", " "),
    ] {
        assert!(with(key, value).unwrap_err().to_string().starts_with(key));
    }
}

#[tokio::test]
async fn an_error_in_the_handshake_does_not_pass_for_the_answer_to_a_call() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let target = Target::new(listener.local_addr().unwrap(), credentials("rm/one@R"));
    let call = spawn_call(&Client::new(), &target, "");
    let (mut socket, _) = listener.accept().await.unwrap();
    let thrown = Response {
        status: 1,
        code: Some(ErrorCode::Application.into()),
        ..Default::default()
    };
    socket.write_all(&raw::frame(&thrown, b"")).await.unwrap();
    let refusal = remote(call.await.unwrap());
    assert_eq!(refusal.code, Some(ErrorCode::FatalUnauthorized));
}

#[test]
fn a_pattern_without_a_realm_takes_that_of_the_principal() {
    let mut cluster = Configuration::default();
    cluster.set("nn.principal", "nn/_HOST@FAR");
    cluster.set("nn.principal.pattern", "*");
    let read = Credentials::from_configuration(&cluster, Login::ticket_cache(), "nn.principal");
    let levels = [Protection::Authentication];
    let expected = Credentials::kerberos(Login::ticket_cache(), "*@FAR", &levels);
    assert_eq!(read.unwrap(), expected);
}
