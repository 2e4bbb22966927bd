//! Where S3's endpoint and credentials come from.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use croupier_storage::remote::{Operation, StoreError};
use croupier_stores::testing::{Fault, MockS3};
use croupier_stores::{Access, open};

use crate::{ONCE, PATIENT, pairs};

fn access(server: &MockS3, hadoop: &[(&str, &str)], variables: &[(&str, &str)]) -> Access {
    let mut all = server.variables();
    all.extend(pairs(variables));
    Access {
        hadoop: pairs(hadoop),
        variables: all,
        keytab: None,
    }
}

#[tokio::test]
async fn hadoops_keys_beat_the_variables_and_one_buckets_beat_those() {
    let (exported, server) = (MockS3::start().unwrap(), MockS3::start().unwrap());
    let address = server.endpoint().replace("http://", "");
    let hadoop = [
        ("fs.s3a.endpoint", &*address),
        ("fs.s3a.connection.ssl.enabled", "false"),
        ("fs.s3a.path.style.access", "false"),
        ("fs.s3a.endpoint.region", "north"),
        ("fs.s3a.access.key", "for-all"),
        ("fs.s3a.bucket.bucket.access.key", "own\n"),
        ("fs.s3a.secret.key", "secret"),
        ("fs.s3a.server-side-encryption-algorithm", "SSE-KMS"),
    ];
    let variables = [("AWS_REGION", "south"), ("AWS_SESSION_TOKEN", "stale")];
    let store = open("s3://bucket", &access(&exported, &hadoop, &variables)).unwrap();
    store.put("a", "abc".into(), ONCE).await.unwrap();
    let headers = server.take_seen().remove(0).headers;
    let signed = &headers["authorization"];
    assert!(
        signed.contains("=own/") && signed.contains("/north/s3/"),
        "{signed}"
    );
    assert_eq!(headers.get("x-amz-security-token"), None);
    assert_eq!(headers["x-amz-server-side-encryption"], "aws:kms");
    assert_eq!(headers["x-amz-content-sha256"], "UNSIGNED-PAYLOAD");
    assert!(exported.take_seen().is_empty());
}

#[test]
fn what_cannot_work_is_refused_at_once_and_shows_no_secret() {
    let server = MockS3::start().unwrap();
    let no_keys = [("AWS_ACCESS_KEY_ID", ""), ("AWS_SECRET_ACCESS_KEY", "")];
    let cases: [(&[_], &[_], _); 7] = [
        (&[("fs.s3a.secret.key", "hunter2")], &[], "only one of"),
        (&[], &no_keys, "there are no credentials"),
        (&[], &[("AWS_SESSION_TOKEN", "hunter2\nx")], "several lines"),
        (
            &[("fs.s3a.endpoint", "me:hunter2@127.0.0.1")],
            &[],
            "expected http",
        ),
        (
            &[("fs.s3a.endpoint", "ftp://127.0.0.1")],
            &[],
            "expected http",
        ),
        (
            &[("fs.s3a.encryption.algorithm", "CSE-KMS")],
            &[],
            "expected AES256",
        ),
        (&[], &[("AWS_CA_BUNDLE", "/dev/null/ca.pem")], "ca.pem"),
    ];
    for (hadoop, variables, wanted) in cases {
        let error = open("s3://bucket", &access(&server, hadoop, variables)).err();
        let text = error.expect(wanted).to_string();
        assert!(text.contains(wanted) && !text.contains("hunter2"), "{text}");
    }
}

#[tokio::test]
async fn credentials_that_expire_are_renewed() {
    let (server, agent) = (MockS3::start().unwrap(), MockS3::start().unwrap());
    let directory = tempfile::tempdir().unwrap();
    let token_file = directory.path().join("token");
    fs::write(&token_file, "of-the-pod").unwrap();
    let variables = [
        ("AWS_ACCESS_KEY_ID", ""),
        ("AWS_SECRET_ACCESS_KEY", ""),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &agent.endpoint()),
        (
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
            token_file.to_str().unwrap(),
        ),
        ("AWS_NO_SYSTEM_CERTIFICATES", "true"),
    ];
    let store = open("s3://bucket", &access(&server, &[], &variables)).unwrap();

    agent.interfere(|_| Some(Fault::refusal(404, "NoSuchKey")));
    let error = crate::get(&store, "a", None).await.unwrap_err();
    let is_named = |text: &str| text.contains("no credentials from the container's agent");
    assert!(
        matches!(&error, StoreError::Denied(text) if is_named(text)),
        "{error:?}"
    );

    let issued = AtomicUsize::new(0);
    agent.interfere(move |_| {
        let (token, year) = [("old", 2020), ("new", 2100)][issued.fetch_add(1, Relaxed)];
        let body = format!(
            r#"{{"AccessKeyId":"id","SecretAccessKey":"key","Token":"{token}",
                "Expiration":"{year}-01-01T00:00:00Z"}}"#
        );
        Some(Fault::Answer(200, body))
    });
    server.interfere(|seen| {
        (seen.headers["x-amz-security-token"] == "old").then(|| Fault::refusal(400, "ExpiredToken"))
    });
    for key in ["a", "b"] {
        store.put(key, "abc".into(), PATIENT).await.unwrap();
    }
    assert_eq!(store.tally(Operation::Write).failures.get(), 1);
    assert_eq!((server.objects().len(), agent.take_seen().len()), (2, 3));
}
