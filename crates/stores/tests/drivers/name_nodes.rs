//! How the HDFS driver takes what NameNodes answer, and finds the active one.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use croupier_storage::remote::{Listing, RemoteStore, StoreError};
use croupier_stores::{Access, Keytab, open};
use hadoop_rpc::{Call, RemoteException, Server};
use parking_lot::Mutex;

use crate::{ONCE, get, pairs};

#[derive(Clone, Copy)]
enum Mood {
    /// It has no files.
    Active,
    Throws(&'static str),
    Silent,
}

const STANDBY: Mood = Mood::Throws("org.apache.hadoop.ipc.StandbyException");

struct NameNode {
    mood: Arc<Mutex<Mood>>,
    server: Server,
}

impl NameNode {
    async fn start(mood: Mood) -> Self {
        let mood = Arc::new(Mutex::new(mood));
        let own = mood.clone();
        let handler = move |_: Call| {
            let mood = *own.lock();
            async move {
                match mood {
                    // The length of a reply without fields.
                    Mood::Active => Ok(Bytes::from_static(&[0])),
                    Mood::Throws(class) => Err(RemoteException::new(class, "why\n\tat Trace")),
                    Mood::Silent => std::future::pending().await,
                }
            }
        };
        let server = Server::builder().bind("127.0.0.1:0", handler).await;
        let server = server.unwrap();
        Self { mood, server }
    }

    fn address(&self) -> String {
        self.server.local_addr().to_string()
    }
}

fn of_pair(first: &str, second: &str) -> Arc<RemoteStore> {
    let hadoop = pairs(&[
        ("fs.defaultFS", "hdfs://pair"),
        ("dfs.ha.namenodes.pair", "a, b"),
        ("dfs.namenode.rpc-address.pair.a", first),
        ("dfs.namenode.rpc-address.pair.b", second),
    ]);
    let access = Access {
        hadoop,
        ..Access::default()
    };
    open("hdfs:///top", &access).unwrap()
}

#[tokio::test]
async fn a_standby_is_passed_over_within_one_try() {
    let (first, second) = (
        NameNode::start(STANDBY).await,
        NameNode::start(Mood::Active).await,
    );
    let store = of_pair(&first.address(), &second.address());
    assert_eq!(store.list("f", ONCE).await, Ok(Listing::default()));

    *second.mood.lock() = STANDBY;
    let error = store.list("f", ONCE).await.unwrap_err().to_string();
    assert!(
        error.contains(&first.address()) && error.contains(&second.address()),
        "{error}"
    );

    *first.mood.lock() = Mood::Active;
    let read = get(&store, "f/a", None).await;
    assert!(matches!(read, Err(StoreError::Missing(_))), "{read:?}");
}

#[tokio::test]
async fn so_is_one_that_closes_its_connections() {
    let closing = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, active) = (
        closing.local_addr().unwrap(),
        NameNode::start(Mood::Active).await,
    );
    std::thread::spawn(move || closing.incoming().for_each(drop));
    let store = of_pair(&address.to_string(), &active.address());
    assert_eq!(store.list("f", ONCE).await, Ok(Listing::default()));
}

#[tokio::test]
async fn one_that_falls_silent_is_left_once_a_try_has_timed_out() {
    let (first, second) = (
        NameNode::start(Mood::Active).await,
        NameNode::start(STANDBY).await,
    );
    let store = of_pair(&first.address(), &second.address());
    store.list("f", ONCE).await.unwrap();
    (*first.mood.lock(), *second.mood.lock()) = (Mood::Silent, Mood::Active);
    for _ in 0..10 {
        let listing = store.list("f", ONCE);
        if let Ok(listed) = tokio::time::timeout(Duration::from_millis(2500), listing).await {
            return assert_eq!(listed, Ok(Listing::default()));
        }
    }
    panic!("every try went to the silent one");
}

#[tokio::test]
async fn a_refusal_is_neither_a_missing_file_nor_an_empty_folder() {
    for (class, is_denial) in [
        ("org.apache.hadoop.security.AccessControlException", true),
        (
            "org.apache.hadoop.hdfs.server.namenode.SafeModeException",
            false,
        ),
    ] {
        let name_node = NameNode::start(Mood::Throws(class)).await;
        let store = open(
            &format!("hdfs://{}/top", name_node.address()),
            &Access::default(),
        );
        let store = store.unwrap();
        for error in [
            store.put("f/a", "abc".into(), ONCE).await.unwrap_err(),
            get(&store, "f/a", None).await.unwrap_err(),
            store.list("f", ONCE).await.unwrap_err(),
            store.delete("f", &[], ONCE).await.unwrap_err(),
        ] {
            match (&error, is_denial) {
                (StoreError::Denied(text), true) | (StoreError::Failed(text), false) => {
                    assert!(text.ends_with("Exception: why"), "{text}");
                }
                _ => panic!("{error:?}"),
            }
        }
    }
}

#[test]
fn a_name_service_that_lacks_an_address_is_refused() {
    let access = Access {
        hadoop: pairs(&[("dfs.ha.namenodes.pair", "a")]),
        ..Access::default()
    };
    let error = |url| open(url, &access).err().unwrap().to_string();
    assert_eq!(
        error("hdfs://pair/x"),
        "dfs.namenode.rpc-address.pair.a is not set"
    );
    assert!(error("hdfs:///x").contains("fs.defaultFS"));
}

#[tokio::test]
async fn a_name_may_stand_for_all_name_nodes() {
    let active = NameNode::start(Mood::Active).await;
    let name = format!("localhost:{}", active.server.local_addr().port());
    let hadoop = pairs(&[
        ("dfs.ha.namenodes.all", "any"),
        ("dfs.namenode.rpc-address.all.any", &name),
        ("dfs.client.failover.resolve-needed.all", "true"),
    ]);
    let access = Access {
        hadoop,
        ..Access::default()
    };
    let store = open("hdfs://all/top", &access).unwrap();
    assert_eq!(store.list("f", ONCE).await, Ok(Listing::default()));
    *active.mood.lock() = STANDBY;
    let error = store.list("f", ONCE).await.unwrap_err().to_string();
    assert!(error.contains(&active.address()), "{error}");
}

#[tokio::test]
async fn a_secure_cluster_s_name_node_is_not_asked_with_simple_authentication() {
    let insecure = NameNode::start(Mood::Active).await;
    let keytab = tempfile::NamedTempFile::new().unwrap();
    let access = Access {
        hadoop: pairs(&[("hadoop.security.authentication", "kerberos")]),
        keytab: Some(Keytab {
            principal: "croupier/one@R".to_owned(),
            path: keytab.path().display().to_string(),
        }),
        ..Access::default()
    };
    let store = open(&format!("hdfs://{}/top", insecure.address()), &access).unwrap();
    let Err(StoreError::Denied(text)) = store.list("f", ONCE).await else {
        panic!("the NameNode was not refused");
    };
    assert!(text.contains("fallback-to-simple-auth-allowed"), "{text}");
}
