//! The library's whole API. This file compiles for as long as no release breaks it, so only add to it.

use std::error::Error as StdError;
use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use certwheel_rustls::{Error, Files, Reloader, Status};
use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, ServerConfig};

fn is_shareable<T: Clone + Debug + Send + Sync + 'static>() {}
fn is_an_error<T: StdError + PartialEq>() {}

#[test]
fn signatures_and_traits() {
    let _: [fn(PathBuf) -> Files; 2] = [Files::dir, Files::roots];
    let _: fn(PathBuf, PathBuf) -> Files = Files::pair;
    let _: fn(Files, PathBuf) -> Files = Files::with_roots;
    let _: fn(Files, Duration) -> Files = Files::with_poll_interval;
    let _: fn(Files, CryptoProvider) -> Result<Reloader, Error> = Files::watch;
    let _: fn(Files, Arc<CryptoProvider>) -> Result<Reloader, Error> = Files::watch;
    let _: fn(&Reloader) -> Result<ServerConfig, Error> = Reloader::server_config;
    let _: fn(&Reloader) -> Result<ServerConfig, Error> = Reloader::mutual_server_config;
    let _: fn(&Reloader) -> Result<ClientConfig, Error> = Reloader::client_config;
    let _: fn(&Reloader) -> Status = Reloader::status;
    let _ = [
        is_shareable::<Files>,
        is_shareable::<Reloader>,
        is_shareable::<Status>,
        is_shareable::<Error>,
        is_an_error::<Error>,
    ];

    let Status {
        reloads,
        errors,
        present_error,
        not_after,
        ..
    } = Status::default();
    assert_eq!(
        (reloads, errors, present_error, not_after),
        (0_u64, 0_u64, None::<Error>, None::<SystemTime>)
    );
}
