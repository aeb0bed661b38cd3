//! A folder in which a test plays the user.

use std::fs::{self, Permissions};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use certwheel_core::pki::{Cert, CertSet, Pair, pem};
use certwheel_core::time::Timestamp;
use serde_json::Value;
use tempfile::TempDir;

use super::{CERTWHEEL, Ran, Running, free_port, project, wait_for};

pub struct Site {
    folder: TempDir,
    pub port: u16,
    logs: AtomicUsize,
}

impl Site {
    pub fn new() -> Self {
        super::seats::take_seat();
        let folder = tempfile::Builder::new()
            .prefix("certwheel-")
            .permissions(Permissions::from_mode(0o755))
            .tempdir()
            .unwrap();
        Self {
            folder,
            port: free_port(),
            logs: AtomicUsize::new(0),
        }
    }

    /// A copy of a folder under `examples/`, on a port of its own.
    pub fn from_example(name: &str) -> Self {
        let site = Self::new();
        site.add_example(name);
        site
    }

    /// Makes it stand for a checkout, with a `target` of its own.
    pub fn link_checkout(&self, names: &[&str]) {
        for name in names {
            std::os::unix::fs::symlink(project(name), self.path(name)).unwrap();
        }
    }

    pub fn add_example(&self, name: &str) {
        let example = project("examples").join(name);
        let mut folders = vec![example.clone()];
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder)
                .unwrap()
                .map(|entry| entry.unwrap().path())
            {
                // Someone may have tried the example in place.
                if path.ends_with("hooks") {
                    folders.push(path);
                } else if path.is_file()
                    && path
                        .extension()
                        .is_none_or(|ending| ending != "pid" && ending != "log")
                {
                    let port = format!(":{}", self.port);
                    let text = fs::read_to_string(&path)
                        .unwrap()
                        .replace(":8443", &port)
                        .replace(":5432", &port)
                        .replace(":443", &port);
                    self.write(path.strip_prefix(&example).unwrap().to_str().unwrap(), text);
                }
            }
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    #[track_caller]
    pub fn edit(&self, name: &str, from: &str, to: &str) {
        assert!(self.read(name).contains(from), "{from:?} is not in {name}");
        self.write(name, self.read(name).replace(from, to));
    }

    /// A gate's patience counts from this time, which in a fixture is the day that it was made.
    pub fn set_start_of_stage(&self, start: Timestamp) {
        let ca: Value = serde_json::from_str(&self.read("state/ca.json")).unwrap();
        let since = ca["since"].as_str().unwrap();
        self.edit(
            "state/ca.json",
            &format!(r#""since":"{since}""#),
            &format!(r#""since":"{start}""#),
        );
    }

    /// Writes `certwheel.yaml` with one certificate, `web`, from one line for each key.
    pub fn config(&self, lines: &[&str]) {
        self.write(
            "certwheel.yaml",
            format!(
                "version: 1\ncertificates:\n  web:\n    {}\n",
                lines.join("\n    ")
            ),
        );
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let path = format!(
            "{}:{}:/usr/sbin",
            Path::new(CERTWHEEL).parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        );
        command
            .current_dir(self.folder.path())
            .env("STATE_DIRECTORY", self.path("state"))
            .env("PATH", path)
            .env("no_proxy", "*");
        // No test may find a cluster of the user's.
        command
            .env("KUBECONFIG", self.path("admin"))
            .env("KUBECACHEDIR", self.path("cache"))
            .env_remove("KUBERNETES_SERVICE_HOST");
        // It stands in for the system's roots.
        let system = self.path("system-roots.pem");
        if system.exists() {
            command
                .env("SSL_CERT_FILE", &system)
                .env("CURL_CA_BUNDLE", &system)
                .env("REQUESTS_CA_BUNDLE", &system)
                .env_remove("SSL_CERT_DIR");
        }
        command
    }

    /// Runs a shell line, in which `certwheel` is the one under test.
    pub fn sh(&self, line: &str) -> Ran {
        Ran::of(self.command("sh").args(["-c", line]))
    }

    pub fn certwheel(&self, arguments: &str) -> Ran {
        self.sh(&format!("exec certwheel {arguments}"))
    }

    pub fn once(&self) -> Ran {
        self.certwheel("run --config certwheel.yaml --once")
    }

    pub fn start(&self, line: &str) -> Running {
        // Under nohup a shell could not trap HUP.
        let log = self.path(&format!(
            "{}.log",
            self.logs.fetch_add(1, Ordering::Relaxed)
        ));
        Running::start(
            self.command("sh")
                .args(["-c", &format!("exec env --default-signal {line}")]),
            &log,
        )
    }

    /// Starts `certwheel run`, and waits until it has stored a certificate.
    pub fn daemon(&self, arguments: &str) -> Running {
        self.daemon_with("", arguments)
    }

    /// `variables` are set for it, as in `A=1 B=2`.
    pub fn daemon_with(&self, variables: &str, arguments: &str) -> Running {
        let daemon = self.start(&format!("{variables} certwheel run {arguments}"));
        daemon.wait_for_log("is valid until");
        daemon
    }

    /// Starts a server, and waits until it listens.
    pub fn serve(&self, line: &str) -> Running {
        let server = self.start(line);
        wait_for(line, || TcpStream::connect(self.address()).is_ok());
        server
    }

    /// Starts `server.py`. Its log tells that it listens, since another may share the port.
    pub fn python_server(&self, arguments: &str) -> Running {
        self.write("server.py", include_str!("../fixtures/servers/server.py"));
        let server = self.start(&format!("python3 server.py {} {arguments}", self.port));
        server.wait_for_log("listening");
        server
    }

    pub fn nginx(&self) -> Running {
        self.serve("nginx -p . -c nginx.conf -e stderr")
    }

    /// One of PostgreSQL's, which Debian keeps out of `PATH`.
    pub fn postgres_program(&self, name: &str) -> String {
        let newest = self.sh("ls -d /usr/lib/postgresql/*/bin | tail -1").ok();
        format!("{}/{name}", newest.stdout.trim())
    }

    /// Makes `data` with these files in its config, and returns the command that serves it.
    pub fn prepare_postgres(&self, configs: &str) -> String {
        let as_postgres = "setpriv --reuid postgres --regid postgres --clear-groups";
        let [initdb, postgres] = ["initdb", "postgres"].map(|it| self.postgres_program(it));
        self.sh(&format!(
            "install -d -o postgres data && {as_postgres} {initdb} --no-sync -A trust data \
             && cat {configs} >>data/postgresql.conf"
        ))
        .ok();
        format!("{as_postgres} {postgres} -D data -k ''")
    }

    /// The first certificate of `status --json`.
    /// Null until there is a record, so that it can be waited on.
    pub fn status(&self) -> Value {
        self.certwheel("status --json").json()["certificates"][0].clone()
    }

    #[track_caller]
    pub fn wait_for_status(&self, key: &str, value: &str) -> Value {
        let mut status = Value::Null;
        wait_for(&format!("{key} to be {value}"), || {
            status = self.status();
            status[key] == value
        });
        status
    }

    #[track_caller]
    pub fn wait_until_well(&self) {
        wait_for("all to be well", || {
            self.certwheel("status").code == Some(0)
        });
    }

    #[track_caller]
    pub fn wait_for_fault(&self, cause: &str) {
        wait_for(cause, || {
            self.status()["faults"].to_string().contains(cause)
        });
    }

    /// Of a `run` with `--metrics 127.0.0.1:PORT`.
    pub fn metrics(&self, port: u16) -> String {
        self.sh(&format!("curl -fsS 127.0.0.1:{port}/metrics"))
            .stdout
    }

    /// Empty if there is no such file.
    pub fn certificates(&self, name: &str) -> Vec<Cert> {
        pem::certificates(&fs::read(self.path(name)).unwrap_or_default()).unwrap_or_default()
    }

    pub fn leaf(&self) -> Option<Cert> {
        self.certificates("tls/tls.crt").into_iter().next()
    }

    /// The set in a folder at rest. It must match and lead to its bundle.
    #[track_caller]
    pub fn whole_set(&self, folder: &str) -> CertSet {
        let key = pem::private_key(self.read(&format!("{folder}/tls.key")).as_bytes()).unwrap();
        let pair = Pair::assemble(key, &self.certificates(&format!("{folder}/tls.crt"))).unwrap();
        let set = CertSet {
            pair,
            bundle: self.certificates(&format!("{folder}/ca.crt")),
        };
        assert!(
            set.root().is_some(),
            "the chain in {folder} leads to no root"
        );
        set
    }
}
