//! The counterpart of `KerberosPeer.java`, which describes the commands. It has a process of its
//! own because the Kerberos library takes its settings from the environment.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use hadoop_rpc::kerberos::{Acceptor, Login};
use hadoop_rpc::writable::Text;
use hadoop_rpc::{Authorization, Client, Configuration, Credentials, Error, Server, Target};

use crate::echo::{self, ProtobufProxy, WritableProxy};

const PRINCIPAL: &str = "echo.principal";
const ACL: &str = "security.echo.protocol.acl";

type Arguments<'a> = BTreeMap<&'a str, &'a str>;

/// Obeys its input until that ends.
pub fn run() -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let (mut servers, mut clients) = (Vec::new(), HashMap::new());
    for line in io::stdin().lines() {
        let line = line?;
        let pairs = line.split('\t').filter_map(|word| word.split_once('='));
        let arguments = Arguments::from_iter(pairs);
        let files = ["core-site.xml", "hadoop-policy.xml"];
        let cluster = Configuration::read(arguments["conf"], &files)?;
        if line.starts_with("serve") {
            let server = runtime.block_on(serve(&cluster))?;
            println!("@reply address={}", server.local_addr());
            servers.push(server);
        } else {
            let client = Client::builder().idle_timeout(Duration::from_secs(600));
            let session = arguments["session"].to_owned();
            let client = clients.entry(session).or_insert_with(|| client.build());
            let target = target(&cluster, &arguments)?;
            let outcome = runtime.block_on(call(client, target, &arguments));
            let outcome = outcome.unwrap_or_else(describe);
            println!("@reply outcome={}", outcome.replace(['\n', '\t'], " "));
        }
    }
    Ok(())
}

async fn serve(cluster: &Configuration) -> Result<Server> {
    let value = |key| cluster.get(key).context(key);
    let acceptor = Acceptor::new(&value(PRINCIPAL)?, value("echo.keytab")?)?;
    let services = [(echo::PROTOBUF, ACL), (echo::WRITABLE, ACL)];
    let builder = Server::builder()
        .kerberos(&cluster.protections()?, acceptor.with_rules_of(cluster)?)
        .authorization(Authorization::from_configuration(cluster, &services)?);
    Ok(builder.bind("127.0.0.1:0", echo::router()).await?)
}

fn target(cluster: &Configuration, arguments: &Arguments) -> Result<Target> {
    let login = match arguments.get("cache") {
        Some(cache) => Login::ticket_cache_at(*cache),
        None => Login::keytab(arguments["principal"], arguments["keytab"]),
    };
    let mut credentials = Credentials::from_configuration(cluster, login, PRINCIPAL)?;
    if let Some(user) = arguments.get("impersonate") {
        credentials = credentials.on_behalf_of(*user);
    }
    Ok(Target::new(arguments["address"], credentials))
}

async fn call(client: &Client, target: Target, arguments: &Arguments<'_>) -> Result<String, Error> {
    let protobuf: ProtobufProxy = client.proxy(target.clone());
    let writable: WritableProxy = client.proxy(target);
    match (arguments["step"], arguments["engine"]) {
        ("large", _) => {
            let text = "é€😀".repeat(25_000);
            let is_same = protobuf.echo(text.clone()).await? == text;
            Ok(if is_same { "same" } else { "different" }.to_owned())
        }
        (action, "Protobuf") => protobuf.act(action.into()).await,
        (action, _) => Ok(writable.act(Text(action.into())).await?.0),
    }
}

fn describe(error: Error) -> String {
    match error {
        Error::Remote(remote) => format!("{}: {}", remote.class, remote.message),
        Error::Authentication(cause) => format!("refused to authenticate: {cause}"),
        other => other.to_string(),
    }
}
