//! Celeborn's REST API, its older routes, and the guard of all routes. docs/rest.md describes them.

mod applications;
mod dynamic;
mod format;
mod guard;
mod listings;
mod masters;
mod member;
mod process;
mod text;
pub mod token;
mod wire;
mod worker_data;
mod workers;

use std::io;
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::{StatusCode, Uri};
use axum::routing::get;
use axum::{Json, Router};
use croupier_celeborn::master::Master;
use croupier_celeborn::member::Member;
use hyper_util::service::TowerToHyperService;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Info, OpenApi, Ref, ResponseBuilder, Server};
use utoipa::{PartialSchema, ToSchema};
use utoipa_axum::router::OpenApiRouter;

use self::listings::Listings;
use self::wire::{Failure, MAX_BODY_BYTES};
use crate::daemon::Daemon;

/// Where a master inside a worker answers, since both roles have routes of the same names.
const EMBEDDED: &str = "/master";
const DOCUMENT: &str = "/openapi.json";

/// Routes behind the guard. The HTTP port serves nothing else, and no route can be added to them.
pub struct Guarded(Router);

impl Guarded {
    pub fn service(&self) -> TowerToHyperService<Router> {
        TowerToHyperService::new(self.0.clone())
    }
}

/// Adds the API of the daemon's role to `others`, and puts all of them behind the guard.
pub fn extend(others: Router, daemon: &Arc<Daemon>) -> io::Result<Guarded> {
    let guard = axum::middleware::from_fn_with_state(daemon.clone(), guard::guard);
    let api = match (daemon.role.member(), daemon.role.master()) {
        (None, None) => return Ok(Guarded(others.layer(guard))),
        (None, Some(master)) => of_master(daemon, master, &Listings::start()?, "/"),
        (Some(member), None) => of_worker(daemon, member, &Listings::start()?),
        (Some(member), Some(master)) => {
            let listings = &Listings::start()?;
            let embedded = of_master(daemon, master, listings, EMBEDDED);
            of_worker(daemon, member, listings).nest(EMBEDDED, embedded)
        }
    };
    let all = others.merge(api).fallback(not_found);
    let all = all.layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
    Ok(Guarded(all.layer(guard)))
}

fn of_master(daemon: &Arc<Daemon>, master: &Master, listings: &Listings, base: &str) -> Router {
    let own = (workers::routes().merge(applications::routes())).merge(text::master::routes());
    let own = listings.adopt(own).merge(masters::routes());
    let api = common(daemon).merge(own.with_state(master.clone()));
    with_document(api, "Croupier master", base)
}

fn of_worker(daemon: &Arc<Daemon>, member: &Member, listings: &Listings) -> Router {
    let own = listings.adopt(member::routes().merge(text::member::routes()));
    let api = common(daemon).merge(own.with_state(member.clone()));
    with_document(api, "Croupier worker", "/")
}

fn common(daemon: &Arc<Daemon>) -> OpenApiRouter {
    (process::routes().merge(dynamic::routes()))
        .merge(text::process::routes())
        .with_state(daemon.clone())
}

fn with_document(api: OpenApiRouter, title: &str, base: &str) -> Router {
    let (routes, mut document) = api.split_for_parts();
    document.info = Info::new(title, env!("CARGO_PKG_VERSION"));
    document.servers = Some(vec![Server::new(base)]);
    add_shared_parts(&mut document);
    routes.route(DOCUMENT, get(async move || Json(document)))
}

/// Every route can fail in the same form, and every change needs credentials.
fn add_shared_parts(document: &mut OpenApi) {
    let schemes = [
        ("bearer", HttpAuthScheme::Bearer),
        ("basic", HttpAuthScheme::Basic),
    ];
    let required = (schemes.each_ref()).map(|(name, _)| SecurityRequirement::new(*name, [""; 0]));
    let components = document.components.get_or_insert_default();
    for (name, scheme) in schemes {
        components.add_security_scheme(name, SecurityScheme::Http(Http::new(scheme)));
    }
    (components.schemas).insert(Failure::name().into(), Failure::schema());
    let body = Content::new(Some(Ref::from_schema_name(Failure::name())));
    let failure = ResponseBuilder::new().description("Why the request failed.");
    let failure = failure.content("application/json", body).build();
    for item in document.paths.paths.values_mut() {
        for change in [&mut item.post, &mut item.put].into_iter().flatten() {
            change.security = Some(required.to_vec());
        }
        for operation in [&mut item.get, &mut item.post, &mut item.put]
            .into_iter()
            .flatten()
        {
            (operation.responses.responses).insert("default".to_owned(), failure.clone().into());
        }
    }
}

async fn not_found(uri: Uri) -> Failure {
    let message = format!(
        "there is no route {}; {DOCUMENT} lists them, and a master inside a worker has its own \
         under {EMBEDDED}",
        uri.path()
    );
    Failure::new(StatusCode::NOT_FOUND, message)
}
