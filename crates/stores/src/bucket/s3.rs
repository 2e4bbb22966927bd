//! An S3 client, set up from AWS's variables and from the keys of Hadoop's S3A.

use std::fs;
use std::sync::Arc;

use async_trait::async_trait;
use croupier_storage::remote::StoreError;
use object_store::aws::{
    AmazonS3, AmazonS3Builder as Builder, AmazonS3ConfigKey as Key, AwsCredential,
    AwsCredentialProvider,
};
use object_store::{Certificate, ClientOptions, CredentialProvider};
use url::Url;

use super::{Checked, client_options, failure, one_try};
use crate::{Access, Location, OpenError};

const ENDPOINT: &str = "endpoint";
const REGION: &str = "endpoint.region";
const USES_TLS: &str = "connection.ssl.enabled";
const PATH_STYLE: &str = "path.style.access";
const KEY_ID: &str = "access.key";
const SECRET_KEY: &str = "secret.key";
const TOKEN: &str = "session.token";
/// Each with its older name.
const ENCRYPTION: [&str; 2] = ["encryption.algorithm", "server-side-encryption-algorithm"];
const ENCRYPTION_KEY: [&str; 2] = ["encryption.key", "server-side-encryption.key"];

pub fn reads_hadoop_key(location: &Location, key: &str) -> bool {
    let plain = [
        ENDPOINT, REGION, USES_TLS, PATH_STYLE, KEY_ID, SECRET_KEY, TOKEN,
    ];
    let names = plain.into_iter().chain(ENCRYPTION).chain(ENCRYPTION_KEY);
    (names.flat_map(|name| spellings(location, name))).any(|known| known == key)
}

/// One bucket's key beats that for all.
fn spellings(location: &Location, name: &str) -> [String; 2] {
    let bucket = location.host();
    [
        format!("fs.s3a.bucket.{bucket}.{name}"),
        format!("fs.s3a.{name}"),
    ]
}

struct Setup<'a> {
    location: &'a Location,
    access: &'a Access,
}

pub fn client(location: &Location, access: &Access) -> Result<AmazonS3, OpenError> {
    let setup = Setup { location, access };
    let (endpoint, keys) = (setup.endpoint()?, setup.keys()?);
    let is_plain = endpoint.as_ref().is_some_and(|url| url.scheme() == "http");
    // The library wants the system's certificates even for a client that never uses TLS.
    let options = (setup.trusting(client_options())?.with_allow_http(is_plain))
        .with_no_system_certificates(is_plain && keys.is_some());
    // SHA-256 would be most of what a write costs, and objects have checksums of their own.
    let mut builder = Builder::new()
        .with_client_options(options)
        .with_unsigned_payload(true);
    for (key, text) in access.options("AWS_") {
        builder = builder.with_config(key, text);
    }
    builder = setup.encrypting(builder)?;
    if let Some(region) = setup.property(REGION) {
        builder = builder.with_region(region);
    }
    if let Some(endpoint) = endpoint {
        builder = setup.addressing(builder, endpoint);
    }
    builder = (builder.with_bucket_name(location.host()))
        .with_retry(one_try())
        .with_http_connector(Checked);
    let credentials: AwsCredentialProvider = match keys {
        Some(keys) => Arc::new(object_store::StaticCredentialProvider::new(keys)),
        None => Arc::new(Temporary {
            source: setup.source_of_credentials()?,
            provider: builder.clone().build()?.credentials().clone(),
        }),
    };
    Ok(builder.with_credentials(credentials).build()?)
}

impl Setup<'_> {
    fn property(&self, name: &str) -> Option<&str> {
        let spellings = spellings(self.location, name);
        spellings.iter().find_map(|key| self.access.property(key))
    }

    fn is_off(&self, name: &str) -> bool {
        (self.property(name)).is_some_and(|text| text.eq_ignore_ascii_case("false"))
    }

    /// `None` stands for Amazon's own.
    fn endpoint(&self) -> Result<Option<Url>, OpenError> {
        let variables = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
        let exported = || variables.iter().find_map(|name| self.access.variable(name));
        let Some(text) = self.property(ENDPOINT).or_else(exported) else {
            return Ok(None);
        };
        let scheme = match (text.contains("://"), self.is_off(USES_TLS)) {
            (true, _) => "",
            (false, true) => "http://",
            (false, false) => "https://",
        };
        let is_usable = |url: &Url| {
            let has_more = url.authority().contains('@') || url.query().is_some();
            matches!(url.scheme(), "http" | "https") && !has_more
        };
        let url = Url::parse(&format!("{scheme}{text}")).ok();
        url.filter(is_usable).map(Some).ok_or_else(|| {
            wrong("fs.s3a.endpoint or AWS_ENDPOINT_URL: expected http[s]://HOST[:PORT]")
        })
    }

    /// The bucket goes in the path, which nearly every server allows, unless that is turned off.
    fn addressing(&self, builder: Builder, mut endpoint: Url) -> Builder {
        let domain = endpoint.domain().filter(|_| self.is_off(PATH_STYLE));
        let host = domain.map(|domain| format!("{}.{domain}", self.location.host()));
        let is_in_host = host.is_some_and(|host| endpoint.set_host(Some(&host)).is_ok());
        (builder.with_config(Key::S3Endpoint, endpoint.as_str().trim_end_matches('/')))
            .with_virtual_hosted_style_request(is_in_host)
    }

    /// All three come from one place, since a token is good only with its own keys.
    fn keys(&self) -> Result<Option<AwsCredential>, OpenError> {
        let variables = [
            "AWS_ACCESS_KEY_ID",
            "AWS_SECRET_ACCESS_KEY",
            "AWS_SESSION_TOKEN",
        ];
        let sources = [
            (
                "fs.s3a.access.key and fs.s3a.secret.key",
                [KEY_ID, SECRET_KEY, TOKEN].map(|name| self.property(name)),
            ),
            (
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
                variables.map(|name| self.access.variable(name)),
            ),
        ];
        for (names, values) in sources {
            // They become headers, and the library panics at other characters.
            if !(values.iter().flatten()).all(|text| text.chars().all(|c| !c.is_control())) {
                return Err(wrong(&format!("{names} cannot have several lines")));
            }
            match values {
                [None, None, _] => {}
                [Some(key_id), Some(secret_key), token] => {
                    return Ok(Some(AwsCredential {
                        key_id: key_id.to_owned(),
                        secret_key: secret_key.to_owned(),
                        token: token.map(str::to_owned),
                    }));
                }
                _ => return Err(wrong(&format!("only one of {names} is set"))),
            }
        }
        Ok(None)
    }

    /// The one that the library takes if there are no keys.
    fn source_of_credentials(&self) -> Result<&'static str, OpenError> {
        let has = |name| self.access.variable(name).is_some();
        let is_disabled = self.access.variable("AWS_EC2_METADATA_DISABLED");
        if has("AWS_WEB_IDENTITY_TOKEN_FILE") && has("AWS_ROLE_ARN") {
            Ok("STS")
        } else if has("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
            || has("AWS_CONTAINER_CREDENTIALS_FULL_URI")
                && has("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")
        {
            Ok("the container's agent")
        } else if is_disabled.is_some_and(|text| text.eq_ignore_ascii_case("true")) {
            Err(wrong(
                "there are no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            ))
        } else {
            Ok("EC2's metadata service, which is asked because AWS_ACCESS_KEY_ID is not set")
        }
    }

    fn trusting(&self, options: ClientOptions) -> Result<ClientOptions, OpenError> {
        let Some(path) = self.access.variable("AWS_CA_BUNDLE") else {
            return Ok(options);
        };
        let unusable = |cause: String| wrong(&format!("AWS_CA_BUNDLE: {path}: {cause}"));
        let pem = fs::read(path).map_err(|error| unusable(error.to_string()))?;
        let roots = Certificate::from_pem_bundle(&pem);
        let roots = roots.map_err(|error| unusable(failure(error).to_string()))?;
        Ok((roots.into_iter()).fold(options, ClientOptions::with_root_certificate))
    }

    /// A kind that cannot be given is refused, lest data lie there in the clear.
    fn encrypting(&self, builder: Builder) -> Result<Builder, OpenError> {
        let either = |names: [&str; 2]| names.into_iter().find_map(|name| self.property(name));
        Ok(match (either(ENCRYPTION), either(ENCRYPTION_KEY)) {
            (None, _) => builder,
            (Some("SSE-KMS"), Some(key)) => builder.with_sse_kms_encryption(key),
            (Some("DSSE-KMS"), Some(key)) => builder.with_dsse_kms_encryption(key),
            (Some("SSE-C"), Some(key)) => builder.with_ssec_encryption(key),
            (Some(algorithm), _) => {
                let header = match algorithm {
                    "AES256" => "AES256",
                    "SSE-KMS" => "aws:kms",
                    "DSSE-KMS" => "aws:kms:dsse",
                    _ => {
                        return Err(wrong(
                            "fs.s3a.encryption.algorithm: expected AES256, SSE-KMS, DSSE-KMS, or \
                             SSE-C with a key",
                        ));
                    }
                };
                builder.with_config("aws_server_side_encryption".parse()?, header)
            }
        })
    }
}

fn wrong(problem: &str) -> OpenError {
    OpenError::Access(problem.to_owned())
}

/// Credentials that the library renews five minutes before they expire.
#[derive(Debug)]
struct Temporary {
    source: &'static str,
    provider: AwsCredentialProvider,
}

#[async_trait]
impl CredentialProvider for Temporary {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        self.provider.get_credential().await.map_err(|error| {
            let text = format!("no credentials from {}: {}", self.source, failure(error));
            object_store::Error::Generic {
                store: "S3",
                source: Box::new(StoreError::Denied(text)),
            }
        })
    }
}
