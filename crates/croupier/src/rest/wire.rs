//! What all routes share: how input is read, and the forms of outcomes and failures.

use std::fmt::Display;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use croupier_celeborn::protocol::DecodeError;
use croupier_raft::CallError;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

/// Enough to name every worker of the largest cluster.
pub const MAX_BODY_BYTES: usize = 2 << 20;
/// A message may quote its request.
const MAX_MESSAGE_CHARS: usize = 2000;

pub type Reply<T> = Result<Json<T>, Failure>;

#[derive(Debug, Serialize, ToSchema, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    #[serde(skip)]
    status: StatusCode,
    message: String,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        let message = message
            .to_string()
            .chars()
            .take(MAX_MESSAGE_CHARS)
            .collect();
        Self { status, message }
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    pub fn too_large() -> Self {
        let message = format!("a request may have {} MiB", MAX_BODY_BYTES >> 20);
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    }
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Refused(_) => Self::bad_request(error),
            CallError::Unavailable(_) => Self::new(StatusCode::SERVICE_UNAVAILABLE, error),
        }
    }
}

impl From<DecodeError> for Failure {
    fn from(error: DecodeError) -> Self {
        Self::bad_request(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}

/// The outcome of a change.
#[derive(Serialize, ToSchema)]
pub struct HandleResponse {
    pub success: bool,
    pub message: String,
}

pub fn done(message: impl Display) -> Reply<HandleResponse> {
    Ok(Json(HandleResponse {
        success: true,
        message: message.to_string(),
    }))
}

/// A body in JSON. It has to say so, which a web page's form cannot.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self, Failure> {
        let parsed = Json::from_request(request, &()).await;
        let Json(body) = parsed.map_err(|error| rejection(error.status(), error.body_text()))?;
        Ok(Self(body))
    }
}

/// The parameters in a request's query, and in the form that is its body.
pub struct Parameters<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Parameters<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self, Failure> {
        let query = request.uri().query().unwrap_or_default().to_owned();
        // Anybody may send a GET, so its body is not kept.
        let request = match request.method().is_safe() {
            true => Request::default(),
            false => request,
        };
        let form = Bytes::from_request(request, &()).await;
        let form = form.map_err(|error| rejection(error.status(), error.body_text()))?;
        let all = [query.as_bytes(), b"&", &form].concat();
        (serde_urlencoded::from_bytes(&all).map(Self)).map_err(Failure::bad_request)
    }
}

fn rejection(status: StatusCode, reason: String) -> Failure {
    match status {
        StatusCode::PAYLOAD_TOO_LARGE => Failure::too_large(),
        StatusCode::UNPROCESSABLE_ENTITY => Failure::bad_request(reason),
        _ => Failure::new(status, reason),
    }
}

/// Celeborn's own examples put numbers in quotes.
pub fn number<'de, D: Deserializer<'de>, T: DeserializeOwned>(input: D) -> Result<T, D::Error> {
    let parsed = match Value::deserialize(input)? {
        Value::String(text) => serde_json::from_str(&text),
        other => serde_json::from_value(other),
    };
    parsed.map_err(|_| D::Error::custom("expected a whole number that fits the field"))
}

/// Generated clients write `null` for a list that was never filled.
pub fn or_empty<'de, D, T>(input: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

/// The value of the word, in any case, that a request gives for `field`.
pub fn choice<T: Copy>(field: &str, word: &str, choices: &[(&str, T)]) -> Result<T, Failure> {
    let found = choices
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(word.trim()));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let names = super::format::list(choices.iter().map(|(name, _)| name));
        Failure::bad_request(format!("{field}: expected one of {names}, found {word:?}"))
    })
}
