//! Hosts under one CA. The hub and each host have a site, and so a state folder, of their own.

mod absence;
mod commands;
mod devices;
mod etcd;
mod invitations;
mod kills;
mod moves;
mod refusals;
mod restore;
mod sources;
mod systemd;
pub mod turns;

use std::ops::Deref;

use serde_json::Value;

use crate::support::{Client, Running, Site, Traffic, free_port, wait_for};

/// With no bridge, which would hide a broken gate.
const QUICK: &str = "{ca: {settle: 0s, bridge: false}}";
/// Flags for a certificate that nothing has to load.
const IDLE: &str = "--out tls --min-proof assumed";

pub struct Hub {
    process: Option<Running>,
    listen: String,
    metrics: u16,
    site: Site,
}

impl Hub {
    pub fn new() -> Self {
        Self::with(Site::new(), QUICK)
    }

    pub fn with(site: Site, source: &str) -> Self {
        let listen = site.address();
        Self::at(site, &listen, source)
    }

    pub fn at(site: Site, listen: &str, source: &str) -> Self {
        let notify = "notify: [{exec: {command: 'cat >>told; echo >>told'}}]";
        site.write(
            "hub.yaml",
            format!("version: 1\nsource: {source}\n{notify}\n"),
        );
        let mut hub = Self {
            process: None,
            listen: listen.into(),
            metrics: free_port(),
            site,
        };
        hub.start_again();
        hub
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn start_again(&mut self) {
        self.kill();
        let process = self.site.start(&format!(
            "certwheel serve --listen {} --config hub.yaml --metrics 127.0.0.1:{}",
            self.listen, self.metrics
        ));
        process.wait_for_log("the hub is at");
        self.process = Some(process);
    }

    pub fn process(&self) -> &Running {
        self.process.as_ref().unwrap()
    }

    #[track_caller]
    pub fn invite(&self, arguments: &str) -> String {
        let printed = self.certwheel(&format!("invite {arguments}")).ok();
        assert_eq!(printed.stderr, "");
        printed.stdout.trim_end().into()
    }

    /// A new machine that has joined, and may have `names`.
    #[track_caller]
    pub fn host(&self, name: &str, names: &str) -> Site {
        let site = Site::new();
        let string = self.invite(&format!("{name} --names '{names}'"));
        site.certwheel(&format!("join {string}")).ok();
        site
    }

    /// One that keeps a certificate for its own name, which the hub has heard of.
    #[track_caller]
    pub fn idle_host(&self, name: &str) -> (Running, Site) {
        let site = self.host(name, name);
        let daemon = site.daemon(&format!("{name} {IDLE}"));
        self.wait_for_state(&format!("{name}/{name}"), "ok");
        (daemon, site)
    }

    /// `Null` if `status --json` does not have it.
    pub fn entry(&self, name: &str) -> Value {
        let status = self.certwheel("status --json").json();
        let mut all = status["certificates"].as_array().into_iter().flatten();
        all.find(|it| it["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_state(&self, name: &str, state: &str) -> Value {
        let mut entry = Value::Null;
        wait_for(&format!("{name} to be {state}"), || {
            entry = self.entry(name);
            entry["state"] == state
        });
        entry
    }

    /// Waits until exactly these hold the stage, and the hub itself has said so of the first.
    #[track_caller]
    pub fn wait_for_blockers(&self, stage: &str, names: &[&str]) {
        wait_for(&format!("{names:?} to hold {stage}"), || {
            let status = self.certwheel("ca status --json").json();
            let blockers = status["blockers"].as_array().into_iter().flatten();
            status["stage"] == stage && blockers.map(|it| &it["name"]).eq(names)
        });
        self.process()
            .wait_for_log(&format!("{}: holds the CA in {stage}", names[0]));
    }

    #[track_caller]
    pub fn wait_for_stage(&self, stage: &str) {
        wait_for(stage, || {
            self.certwheel("ca status --json").json()["stage"] == stage
        });
    }

    #[track_caller]
    pub fn wait_for_metric(&self, line: &str) {
        wait_for(line, || self.site.metrics(self.metrics).contains(line));
    }

    pub fn signed(&self) -> Vec<Value> {
        let log = self.read("state/signed.log");
        log.lines()
            .map(|it| serde_json::from_str(it).unwrap())
            .collect()
    }
}

impl Deref for Hub {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

/// The example of mutual TLS on two hosts: nginx on `web`, and its client on `app`.
pub struct Pair {
    /// Of `web` and of `app`.
    pub daemons: [Option<Running>; 2],
    _nginx: Running,
    pub web: Site,
    pub app: Site,
}

impl Pair {
    /// `names` is the server's name, and the client's.
    pub fn start(hub: &Hub, [server, client]: [&str; 2]) -> Self {
        let (web, app) = (hub.host("web", server), hub.host("app", client));
        for (site, file) in [(&web, "server.yaml"), (&app, "client.yaml")] {
            site.add_example("mutual-tls");
            site.edit(file, "    source: {ca: {settle: 2s, bridge: true}}\n", "");
            site.write("certwheel.yaml", site.read(file));
        }
        web.edit("certwheel.yaml", "localhost, 127.0.0.1", server);
        app.edit(
            "certwheel.yaml",
            "subject: CN=client",
            &format!("names: [{client}]"),
        );
        let daemons = [&web, &app].map(|site| Some(site.daemon("--config certwheel.yaml")));
        let nginx = web.nginx();
        wait_for("proof", || hub.entry("web/server")["proof"] == "verified");
        hub.wait_until_well();
        Self {
            daemons,
            _nginx: nginx,
            web,
            app,
        }
    }

    /// With the files of `app`. The oracle is the hub's `status`.
    pub fn client(&self, hub: &Hub, name: &str) -> Client {
        Client::new(&self.app, "client-tls/ca.crt")
            .with_identity(self.app.path("client-tls/tls-combined.pem"))
            .by_name(&self.web.address(), name)
            .judged_by(hub, &[])
    }

    pub fn under_traffic(hub: &Hub) -> (Traffic, Self) {
        let pair = Self::start(hub, ["localhost", "client"]);
        (pair.client(hub, "localhost").keep_calling(), pair)
    }

    pub fn restart(&mut self, index: usize) {
        self.daemons[index] = None;
        let site = [&self.web, &self.app][index];
        self.daemons[index] = Some(site.start("certwheel run --config certwheel.yaml"));
    }
}
