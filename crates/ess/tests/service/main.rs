//! The service as its callers meet it: through the handler's API and over real sockets.

mod api;
mod bad_input;
mod bounds;
mod cleanup;
mod crowds;
mod fetch;
mod footprints;
mod isolation;
mod local_dirs;
mod merge;
mod read_ahead;
mod security;
mod stale_files;
mod substitutes;
mod support;
mod unreadable;
