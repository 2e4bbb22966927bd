//! Judges each HTTP answer before the library sees it.
//!
//! The library takes any 404 for a missing object, and any XML for a listing. It also puts the
//! whole body of a refusal into its error, and S3 repeats the session token there.

use async_trait::async_trait;
use croupier_storage::remote::StoreError;
use futures_util::StreamExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService, ReqwestConnector,
};
use roxmltree::{Document, Node};

use super::causes;

/// A page of Azure's listings has 5,000 names of up to 1,024 characters.
const LARGEST_DOCUMENT: usize = 16 << 20;
const LONGEST_MESSAGE: usize = 400;
const MISSING: [&str; 3] = ["NoSuchKey", "BlobNotFound", "InvalidRange"];
/// Those that come with the status 400, or inside a success.
const DENIED: [&str; 4] = [
    "AccessDenied",
    "ExpiredToken",
    "InvalidToken",
    "TokenRefreshRequired",
];

#[derive(Debug)]
pub struct Checked;

#[derive(Debug)]
struct CheckedClient(HttpClient);

impl HttpConnector for Checked {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(CheckedClient(client)))
    }
}

#[async_trait]
impl HttpService for CheckedClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let answer = self.exchange(request).await;
        answer.map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))
    }
}

impl CheckedClient {
    async fn exchange(&self, request: HttpRequest) -> Result<HttpResponse, StoreError> {
        let (uri, expected) = (request.uri(), expected_document(request.uri().query()));
        let port = uri.port().map(|port| format!(":{port}"));
        let server = uri.host().unwrap_or_default().to_owned() + &port.unwrap_or_default();
        let broken = |error: HttpError| {
            let cause = causes(&error).last().unwrap_or(&error);
            StoreError::Failed(format!("{server}: {cause}"))
        };
        let answer = self.0.execute(request).await.map_err(broken)?;
        if answer.status().is_success() && expected.is_none() {
            return Ok(answer);
        }
        let (head, body) = answer.into_parts();
        let text = text_of(body).await.map_err(broken)?;
        let document = Document::parse(&text).ok();
        let root = document.as_ref().map(Document::root_element);
        let errors = root.into_iter().flat_map(|root| root.descendants());
        let errors = errors.filter(|node| node.has_tag_name("Error"));
        // In a batch of deletions, a key that is gone already matters least.
        let error = errors.min_by_key(|error| MISSING.contains(&field(Some(*error), "Code")));
        if error.is_some() || !head.status.is_success() {
            let region = (head.headers.get("x-amz-bucket-region"))
                .and_then(|region| region.to_str().ok())
                .filter(|_| matches!(head.status.as_u16(), 301 | 400));
            return Err(refusal(&server, head.status.as_u16(), error, region));
        }
        let lacks = |what: &str| Err(StoreError::Failed(format!("{server} answers {what}")));
        if root.map(|root| root.tag_name().name()) != expected {
            return lacks("with something other than a store's document");
        }
        if field(root, "IsTruncated") == "true" && field(root, "NextContinuationToken").is_empty() {
            return lacks("with part of a listing, and no way to go on");
        }
        Ok(HttpResponse::from_parts(head, text.into()))
    }
}

/// The root element of the answer to a request with this query.
fn expected_document(query: Option<&str>) -> Option<&'static str> {
    query?.split('&').find_map(|parameter| match parameter {
        "list-type=2" => Some("ListBucketResult"),
        "comp=list" => Some("EnumerationResults"),
        "delete" => Some("DeleteResult"),
        _ => None,
    })
}

/// Empty if it is too long.
async fn text_of(body: HttpResponseBody) -> Result<String, HttpError> {
    let (mut parts, mut bytes) = (body.bytes_stream(), Vec::new());
    while let Some(part) = parts.next().await {
        bytes.extend_from_slice(&part?);
        if bytes.len() > LARGEST_DOCUMENT {
            return Ok(String::new());
        }
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn field<'a>(parent: Option<Node<'a, '_>>, name: &str) -> &'a str {
    let child = parent.and_then(|parent| parent.children().find(|node| node.has_tag_name(name)));
    child.and_then(|child| child.text()).unwrap_or_default()
}

/// Only the store's own word makes an object missing: a 404 may be of a bucket, or from a proxy.
fn refusal(server: &str, status: u16, error: Option<Node>, region: Option<&str>) -> StoreError {
    let (code, message) = (field(error, "Code"), field(error, "Message"));
    let mut text = match (status, code) {
        (_, "") => format!("{server} answers HTTP {status}"),
        (200, _) => format!("{server} answers {code}: {message}"),
        _ => format!("{server} answers HTTP {status} {code}: {message}"),
    };
    text = Vec::from_iter(text.split_whitespace()).join(" ");
    text.truncate(text.trim_end_matches(['.', ':']).len());
    text.extend(region.map(|region| format!("; set AWS_REGION={region}")));
    text.truncate(text.floor_char_boundary(LONGEST_MESSAGE));
    match status {
        401 | 403 => StoreError::Denied(text),
        _ if DENIED.contains(&code) => StoreError::Denied(text),
        _ if status == 416 || MISSING.contains(&code) => StoreError::Missing(text),
        _ => StoreError::Failed(text),
    }
}
