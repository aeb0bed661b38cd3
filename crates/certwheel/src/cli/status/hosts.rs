//! What `status` shows of a hub beside the certificates: its hosts, and its own faults.

use std::collections::BTreeMap;
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::fleet::{Host, HubState, Title};
use certwheel_core::time::{Timestamp, TimestampExt, relative};
use serde::Serialize;

use crate::cli::output::{Tone, plain_row, say, say_table};
use crate::state::StateStore;
use crate::state::attendance::Attendance;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HostStatus {
    name: String,
    /// The patterns that its invitation gave it.
    allowed_names: Vec<String>,
    certificate_count: usize,
    last_heard: Option<Timestamp>,
    address: Option<String>,
}

#[derive(Default)]
pub struct Fleet {
    pub hosts: Vec<HostStatus>,
    pub faults: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

impl Fleet {
    pub async fn gather(state_store: &StateStore, now: Timestamp) -> Result<Self, Problem> {
        let hub: HubState = state_store.hub_state().await?;
        let attendance: Arc<Attendance> = state_store.attendance().await;
        let mut hosts: BTreeMap<String, HostStatus> = BTreeMap::new();
        let mut add = |title: &Title, host: Result<Host, Problem>| {
            if let Some(host) = host.ok().filter(|host| host.key.is_some()) {
                hosts.insert(title.name.clone(), HostStatus::of(host, &attendance));
            }
        };
        state_store.each_host(&mut add).await?;
        let mut faults: Vec<Problem> = Vec::new();
        if hub.pin.is_some() && !attendance.is_hub_running {
            faults.push(Problem::new(
                "no `certwheel serve` answers, so no host can renew",
                "start it, and read its log",
            ));
        }
        faults.extend(attendance.fault.clone());
        faults.extend(attendance.notifier_fault.clone());
        let near = attendance.ends.iter().filter(|end| end.is_near(now));
        faults.extend(near.map(|end| end.problem()));
        Ok(Self {
            hosts: hosts.into_values().collect(),
            faults,
            warnings: hub
                .restore_warning()
                .into_iter()
                .chain(attendance.warning.clone())
                .collect(),
        })
    }
}

impl HostStatus {
    fn of(host: Host, attendance: &Attendance) -> Self {
        let title: Title = host.title();
        let kept = || {
            host.certificates
                .iter()
                .filter(|(_, it)| !it.record.retired)
        };
        let heard =
            kept().map(|(id, it)| attendance.last_heard(&title.consumer_id(id), it.heard_at));
        Self {
            certificate_count: kept().count(),
            last_heard: heard.max().flatten().map(TimestampExt::whole),
            address: host.address.map(|address| address.to_string()),
            name: host.name,
            allowed_names: host.names,
        }
    }
}

pub fn show(hosts: &[HostStatus], now: Timestamp) {
    let row = |host: &HostStatus| {
        let cells: [String; 5] = [
            host.name.clone(),
            host.last_heard.map_or("-".into(), |at| relative(at, now)),
            host.address.clone().unwrap_or_else(|| "-".into()),
            host.certificate_count.to_string(),
            host.allowed_names.join(", "),
        ];
        plain_row(cells)
    };
    let rows: Vec<Vec<(Tone, String)>> = hosts.iter().map(row).collect();
    if !rows.is_empty() {
        say("");
        say_table(
            &["HOST", "LAST HEARD", "ADDRESS", "CERTIFICATES", "MAY HAVE"],
            &rows,
        );
    }
}
