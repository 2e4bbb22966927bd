//! S3's API, and each way in which it fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use croupier_storage::remote::{Listing, Operation, RemoteStore, StoreError};
use croupier_stores::testing::{Fault, MockS3};
use croupier_stores::{Access, open};
use tokio::sync::Notify;

use crate::{ONCE, PATIENT, get, pairs};

fn start_at(url: &str) -> (MockS3, Arc<RemoteStore>) {
    let server = MockS3::start().unwrap();
    let access = Access {
        variables: server.variables(),
        ..Access::default()
    };
    (server, open(url, &access).unwrap())
}

fn start() -> (MockS3, Arc<RemoteStore>) {
    start_at("s3a://bucket/top/")
}

/// Writes, reads, lists and deletes, once each.
async fn errors(store: &RemoteStore) -> [StoreError; 4] {
    [
        store.put("f/a", "abc".into(), ONCE).await.unwrap_err(),
        get(store, "f/a", None).await.unwrap_err(),
        store.list("f", ONCE).await.unwrap_err(),
        store.delete("f", &["a".into()], ONCE).await.unwrap_err(),
    ]
}

async fn keeps_the_contract(server: &MockS3, store: &RemoteStore) {
    for (key, content) in [("f/a", "abcdef"), ("f/empty", ""), ("f/g/b", "b")] {
        store.put(key, content.into(), ONCE).await.unwrap();
        assert_eq!(get(store, key, None).await.unwrap(), content);
    }
    assert_eq!(server.objects()["top/f/a"], b"abcdef");
    assert_eq!(get(store, "f/a", Some(1..3)).await.unwrap(), "bc");
    assert_eq!(get(store, "f/a", Some(4..99)).await.unwrap(), "ef");
    for (key, range) in [("f/a", Some(6..9)), ("f/empty", Some(0..1)), ("f/b", None)] {
        let outcome = get(store, key, range).await;
        assert!(
            matches!(outcome, Err(StoreError::Missing(_))),
            "{outcome:?}"
        );
    }

    let others = ["top/f/", "top/f2/c", "top2/f/d"];
    (server.objects()).extend(others.map(|key| (key.to_owned(), Vec::new())));
    let listing = Listing {
        folders: vec!["g".into()],
        objects: vec![("a".into(), 6), ("empty".into(), 0)],
    };
    assert_eq!(store.list("f", ONCE).await.unwrap(), listing);
    assert_eq!(store.list("", ONCE).await.unwrap().folders, ["f", "f2"]);
    assert_eq!(store.list("h", ONCE).await.unwrap(), Listing::default());

    let names = ["a", "never", "empty"].map(String::from);
    store.delete("f", &names, ONCE).await.unwrap();
    store.delete("f/g", &[], ONCE).await.unwrap();
    let left = Vec::from_iter(server.objects().keys().cloned());
    assert_eq!(left, ["top/f/", "top/f/g/b", "top/f2/c", "top2/f/d"]);
}

#[tokio::test]
async fn objects_are_written_read_listed_and_deleted_under_the_url() {
    let (server, store) = start();
    keeps_the_contract(&server, &store).await;
}

#[tokio::test]
async fn so_they_are_through_googles_client() {
    let server = MockS3::start().unwrap();
    let variables = pairs(&[
        ("GOOGLE_BASE_URL", &server.endpoint()),
        ("GOOGLE_ALLOW_HTTP", "true"),
        ("GOOGLE_DISABLE_BULK_DELETE", "true"),
        ("GOOGLE_NO_SYSTEM_CERTIFICATES", "true"),
        (
            "GOOGLE_SERVICE_ACCOUNT_KEY",
            r#"{"private_key":"","private_key_id":"","client_email":"","disable_oauth":true}"#,
        ),
    ]);
    let access = Access {
        variables,
        ..Access::default()
    };
    keeps_the_contract(&server, &open("gs://bucket/top", &access).unwrap()).await;
}

#[tokio::test]
async fn long_listings_come_in_pages_and_deletions_go_in_batches() {
    let (server, store) = start();
    let names = Vec::from_iter((0..2500).map(|number| format!("{number:04}")));
    (server.objects()).extend(names.iter().map(|name| (format!("top/f/{name}"), vec![1])));
    let listed = store.list("f", ONCE).await.unwrap().objects;
    assert!(listed.iter().map(|(name, _)| name).eq(&names));
    assert_eq!(server.take_seen().len(), 3);

    server.interfere(|seen| {
        (seen.target.contains("continuation-token")).then(|| Fault::refusal(500, "InternalError"))
    });
    assert!(store.list("f", ONCE).await.is_err());
    server.take_seen();

    store.delete("f", &names, ONCE).await.unwrap();
    assert_eq!((server.objects().len(), server.take_seen().len()), (0, 3));
}

#[tokio::test]
async fn one_key_that_is_not_deleted_fails_its_batch() {
    let (server, store) = start();
    let refuse = |codes: &[&str]| {
        let error = |code| format!("<Error><Key>unasked</Key><Code>{code}</Code></Error>");
        let errors = String::from_iter(codes.iter().map(error));
        let body = format!("<DeleteResult><Deleted><Key>a</Key></Deleted>{errors}</DeleteResult>");
        server.interfere(move |_| Some(Fault::Answer(200, body.clone())));
        async { store.delete("f", &["a".into(), "b".into()], ONCE).await }
    };
    assert_eq!(refuse(&["NoSuchKey"]).await, Ok(()));
    let denied = refuse(&["NoSuchKey", "AccessDenied"]).await;
    assert!(matches!(denied, Err(StoreError::Denied(_))), "{denied:?}");
    let failed = refuse(&["InternalError"]).await;
    assert!(matches!(failed, Err(StoreError::Failed(_))), "{failed:?}");
}

#[tokio::test]
async fn what_may_pass_is_tried_again_and_each_try_is_counted() {
    let faults: [fn() -> Fault; 5] = [
        || Fault::refusal(503, "SlowDown"),
        || Fault::refusal(500, "InternalError"),
        || Fault::refusal(400, "RequestTimeout"),
        || Fault::Answer(429, String::new()),
        || Fault::Cut,
    ];
    for fault in faults {
        let ((server, store), count) = (start(), AtomicUsize::new(0));
        server.interfere(move |_| (count.fetch_add(1, Relaxed) % 3 < 2).then(fault));
        store.put("f/a", "abc".into(), PATIENT).await.unwrap();
        assert_eq!(store.get("f/a", None, PATIENT, Ok).await.unwrap(), "abc");
        assert_eq!(store.list("f", PATIENT).await.unwrap().objects.len(), 1);
        store.delete("f", &["a".into()], PATIENT).await.unwrap();
        for operation in Operation::ALL {
            let tally = store.tally(operation);
            assert_eq!((tally.requests.get(), tally.failures.get()), (3, 2));
        }
        assert_eq!((server.objects().len(), server.take_seen().len()), (0, 12));
    }
}

#[tokio::test]
async fn a_short_body_is_a_failure() {
    let (server, store) = start();
    store
        .put("f/a", vec![7; 100_000].into(), ONCE)
        .await
        .unwrap();
    let faults: [fn() -> Fault; 2] = [|| Fault::Short, || Fault::Shrunk];
    for fault in faults {
        server.interfere(move |_| Some(fault()));
        let read = get(&store, "f/a", Some(10..90_000)).await;
        assert!(matches!(read, Err(StoreError::Failed(_))), "{read:?}");
        let listed = store.list("f", ONCE).await;
        assert!(matches!(listed, Err(StoreError::Failed(_))), "{listed:?}");
    }
}

#[tokio::test]
async fn a_request_that_is_given_up_closes_its_connection_and_delays_no_other() {
    let (server, store) = start();
    let events = Arc::new([Notify::new(), Notify::new()]);
    let own = events.clone();
    server.interfere(move |seen| {
        let own = own.clone();
        seen.target.ends_with("silent").then(|| {
            own[0].notify_one();
            Fault::Silent(Box::new(move || own[1].notify_one()))
        })
    });
    let meanwhile = async {
        events[0].notified().await;
        get(&store, "f/other", None).await
    };
    tokio::select! {
        read = get(&store, "f/silent", None) => panic!("{read:?}"),
        read = meanwhile => assert!(matches!(read, Err(StoreError::Missing(_))), "{read:?}"),
    }
    events[1].notified().await;
}

#[tokio::test]
async fn a_missing_bucket_is_neither_a_missing_object_nor_an_empty_folder() {
    let (_server, store) = start_at("s3://other");
    for error in errors(&store).await {
        let is_named = matches!(&error, StoreError::Failed(text) if text.contains("NoSuchBucket"));
        assert!(is_named, "{error:?}");
    }
}

#[tokio::test]
async fn nor_is_the_answer_of_something_that_is_no_store() {
    let (server, store) = start();
    server.interfere(|_| Some(Fault::Answer(404, "<html>Not found</html>".into())));
    for error in errors(&store).await {
        assert!(matches!(error, StoreError::Failed(_)), "{error:?}");
    }
    for body in [
        "",
        "<html><body>Welcome</body></html>",
        "<Error><Code>InternalError</Code></Error>",
        "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>",
    ] {
        server.interfere(move |_| Some(Fault::Answer(200, body.into())));
        let listed = store.list("f", ONCE).await;
        assert!(matches!(listed, Err(StoreError::Failed(_))), "{listed:?}");
    }
}

#[tokio::test]
async fn a_denial_names_its_cause_and_repeats_no_token() {
    for (status, code) in [(403, "AccessDenied"), (400, "ExpiredToken")] {
        let (server, store) = start();
        let body = format!("<Error><Code>{code}</Code><Token-0>hunter2</Token-0></Error>");
        server.interfere(move |_| Some(Fault::Answer(status, body.clone())));
        for error in errors(&store).await {
            let text = error.to_string();
            assert!(matches!(error, StoreError::Denied(_)), "{error:?}");
            assert!(text.contains(code) && !text.contains("hunter2"), "{text}");
        }
    }
}
