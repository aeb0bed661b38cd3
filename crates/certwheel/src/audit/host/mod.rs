//! A read-only look at this machine: what its listeners serve, against the files on its disks.

mod chains;
mod config;
mod disk;
mod file;
mod judge;
mod named_files;
mod program;
mod renewers;
mod served;
mod sockets;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::pki::Fingerprint;
use certwheel_core::time::Timestamp;
use futures_util::future::join_all;
use serde::Serialize;

use self::disk::Disk;
use self::judge::{Judge, Service};
use self::program::Program;
use self::sockets::Listener;
use super::{Progress, Report};
use crate::os::files::{problem, shown};

const USUAL_PLACES: [&str; 2] = ["/etc", "/usr/local/etc"];

/// What only the audit of a host reports.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Host {
    /// How many hold a certificate or a key.
    pub files: usize,
    pub listeners: Vec<Serving>,
    /// The leaves that nothing is known to renew, by their files.
    pub unrenewed: Vec<String>,
    /// For `certwheel run`. `None` if no listener serves a file that it could follow.
    pub config: Option<String>,
}

/// One certificate at one address.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Serving {
    pub address: SocketAddr,
    pub process: Option<String>,
    pub pid: Option<i32>,
    pub subject: String,
    pub fingerprint: Fingerprint,
    /// Where it is read from, or where its successor is.
    pub file: Option<String>,
    pub renewed_by: Option<String>,
}

/// With no `paths` it searches the usual places. The files that a server's settings name always count.
pub async fn run(paths: Vec<PathBuf>, progress: Progress<'_>) -> Result<Report, Problem> {
    for path in &paths {
        path.metadata()
            .map_err(|error| problem("read", path, &error))?;
    }
    let mut report: Report = Report::new(None);
    let mut disk = Disk::default();
    let (listeners, programs): (Vec<Listener>, Vec<Program>) =
        sockets::find(&mut disk, &mut report)?;
    progress("files", 0);
    let search = tokio::task::spawn_blocking(move || {
        let usual = USUAL_PLACES
            .iter()
            .map(PathBuf::from)
            .filter(|_| paths.is_empty());
        for path in usual.chain(paths.clone()) {
            disk.search(&path);
        }
        disk
    });
    // A port that stays silent takes its whole time, so the first handshakes run beside the search.
    let first = join_all(listeners.iter().map(served::first_look));
    let (disk, first) = tokio::join!(search, first);
    let disk: Arc<Disk> = Arc::new(disk.map_err(Problem::internal)?);
    report.unseen.extend(disk.unseen());

    progress("handshakes", 0);
    // An RSA key takes as long to read as a handshake, so they too run side by side.
    let shared: Arc<Disk> = disk.clone();
    tokio::task::spawn_blocking(move || {
        for file in shared.files.iter().filter(|file| file.is_named) {
            file.key_fingerprint();
        }
    });
    let looks = listeners.iter().zip(first).map(|(listener, first)| {
        let program: Option<&Program> = listener.program.map(|index| &programs[index]);
        served::look_further(listener, program, first, &disk)
    });
    let answers: Vec<served::Answers<'_>> = join_all(looks).await;
    let services: Vec<Service<'_>> = Judge::new(&disk, &mut report).judge(&answers);
    report.host = Some(Host::new(&services, &disk, report.at));
    Ok(report.finish())
}

impl Serving {
    /// For a table.
    pub fn cells(&self) -> [String; 5] {
        let or_dash = |text: &Option<String>| text.clone().unwrap_or_else(|| "-".into());
        [
            self.address.to_string(),
            or_dash(&self.process),
            self.subject.clone(),
            or_dash(&self.file),
            or_dash(&self.renewed_by),
        ]
    }
}

impl Host {
    fn new(services: &[Service<'_>], disk: &Disk, now: Timestamp) -> Self {
        let renewers = renewers::Renewers::read();
        let serving = |service: &Service<'_>| Serving {
            address: service.listener.address,
            process: service.program.map(|it| it.name.clone()),
            pid: service.program.map(|it| it.pid),
            subject: service.sight.chain[0].title(),
            fingerprint: service.sight.chain[0].fingerprint(),
            file: service.file.map(|file| shown(&file.path)),
            renewed_by: service.file.and_then(|file| renewers.of(&file.path)),
        };
        let is_unrenewed =
            |copies: &Vec<&file::File>| copies.iter().all(|file| renewers.of(&file.path).is_none());
        let unrenewed = disk.present_leaves(now).into_iter().filter(is_unrenewed);
        Self {
            files: disk.files.len(),
            listeners: services.iter().map(serving).collect(),
            unrenewed: unrenewed.map(|copies| shown(&copies[0].path)).collect(),
            config: config::render(services),
        }
    }
}
