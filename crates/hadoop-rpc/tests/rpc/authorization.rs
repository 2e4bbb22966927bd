//! Proxy users and service ACLs, as a cluster's files give them.

use hadoop_rpc::{
    Authorization, Call, Client, Configuration, Credentials, Engine, ErrorCode, Protection, Server,
    ServerBuilder, Target, Token, TokenOwner,
};

use crate::fixture::*;

const SHIM: &str = "example.rpc.Shim";
const ECHO: &str = "example.rpc.Fixture$Echo";
const INFO: &str = "org.apache.hadoop.ipc.ProtocolMetaInfoPB";
const REFUSED: &str = "org.apache.hadoop.security.authorize.AuthorizationException";

fn governed_by(properties: &[(&str, &str)]) -> ServerBuilder {
    let mut cluster = Configuration::default();
    let groups = "ann=ops;bob=dev,ops;eve=";
    cluster.set("hadoop.user.group.static.mapping.overrides", groups);
    for (key, value) in properties {
        cluster.set(*key, *value);
    }
    let services = [(SHIM, "security.shim.acl"), (ECHO, "security.echo.acl")];
    Server::builder().authorization(Authorization::from_configuration(&cluster, &services).unwrap())
}

async fn whoami(server: &Server, credentials: Credentials) -> Result<String, String> {
    let shim: ShimProxy = Client::new().proxy(Target::new(server.local_addr(), credentials));
    match shim.whoami(()).await {
        Ok(note) => Ok(note.text),
        failed => {
            let refusal = remote(failed);
            assert_eq!(refusal.class, REFUSED);
            Err(refusal.message)
        }
    }
}

#[tokio::test]
async fn a_proxy_user_acts_only_for_its_users_and_from_its_hosts() {
    let builder = governed_by(&[
        ("hadoop.proxyuser.hue.hosts", "127.0.0.0/8"),
        ("hadoop.proxyuser.hue.groups", "ops"),
        ("hadoop.proxyuser.far.hosts", "192.0.2.1"),
        ("hadoop.proxyuser.far.users", "*"),
        ("hadoop.proxyuser.hostless.users", "*"),
    ]);
    let owner_of = |_: &[u8]| Some(TokenOwner::new("hue", b"right"));
    let builder = builder.tokens(&[Protection::Integrity], owner_of);
    let server = start(builder.allow_simple(), router()).await;
    let acting = |real, user| whoami(&server, Credentials::user(real).on_behalf_of(user));
    assert_eq!(acting("hue", "ann").await.unwrap(), "ann SIMPLE");
    for (real, user, reason) in [
        ("hue", "eve", "User: hue is not allowed to impersonate eve"),
        ("ann", "bob", "User: ann is not allowed to impersonate bob"),
        ("hostless", "ann", "not allowed to impersonate"),
        ("far", "ann", "super-user: far from IP 127.0.0.1"),
    ] {
        assert!(acting(real, user).await.unwrap_err().contains(reason));
    }
    let token = Credentials::token(Token::new(b"id", b"right"), &[Protection::Integrity]);
    assert!(whoami(&server, token.on_behalf_of("ann")).await.is_err());
}

#[tokio::test]
async fn service_acls_apply_with_their_defaults_once_they_are_on() {
    let on = ("hadoop.security.authorization", "true");
    let ops = ("security.shim.acl", " ops");
    let default = ("security.service.authorization.default.acl", "eve");
    let cases: [(&[_], &[&str]); 8] = [
        (&[ops], &["ann", "bob", "eve"]),
        (&[on], &["ann", "bob", "eve"]),
        (&[on, default], &["eve"]),
        (&[on, default, ops], &["ann", "bob"]),
        (&[on, ops, ("security.shim.acl.blocked", " dev")], &["ann"]),
        (
            &[on, ops, ("security.shim.hosts", "127.0.0.1")],
            &["ann", "bob"],
        ),
        (&[on, ("security.shim.hosts", "192.0.2.0/24")], &[]),
        (&[on, ("security.shim.hosts.blocked", "127.0.0.1")], &[]),
    ];
    for (properties, admitted) in cases {
        let server = start(governed_by(properties), router()).await;
        for user in ["ann", "bob", "eve"] {
            let outcome = whoami(&server, Credentials::user(user)).await;
            let case = format!("{user} with {properties:?}");
            assert_eq!(outcome.is_ok(), admitted.contains(&user), "{case}");
        }
    }
}

#[tokio::test]
async fn a_connection_for_an_open_protocol_carries_no_call_to_a_closed_one() {
    let (sender, mut bodies) = tokio::sync::mpsc::unbounded_channel();
    let record = move |call: Call| {
        sender.send(call.body).unwrap();
        async { Ok(vec![0].into()) }
    };
    let recorder = start(Server::builder(), record).await;
    whoami(&recorder, Credentials::user("eve")).await.unwrap();
    let body = bodies.recv().await.unwrap();

    let properties = [
        ("hadoop.security.authorization", "true"),
        ("security.shim.acl", "ann"),
        ("security.echo.acl", "ann,eve"),
    ];
    let (server, client) = (
        start(governed_by(&properties), router()).await,
        Client::new(),
    );
    let call = async |user, protocol| {
        let target = as_user(&server, user);
        client
            .call(&target, protocol, Engine::Protobuf, &body)
            .await
    };
    call("ann", ECHO).await.unwrap();
    assert_eq!(remote(call("eve", ECHO).await).class, REFUSED);
    assert_eq!(
        remote(call("nobody", INFO).await).code,
        Some(ErrorCode::FatalUnauthorized)
    );
    assert_eq!(remote(call("ann", "unlisted").await).class, REFUSED);
}
