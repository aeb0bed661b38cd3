//! The controller as a hub: machines and pods under one Authority.

use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use serde_json::json;

use super::lab::{Lab, SCRIPTS};
use super::pods::pod;
use crate::fleet::turns::Member;
use crate::support::{Machine, Running, Site, wait_for};

/// It logs in by its certificate, and checks the server's.
const CLIENT: &str = r#"cd /tmp; while :; do
    busybox cp /var/run/certwheel/tls.crt /var/run/certwheel/tls.key /var/run/certwheel/ca.crt . && busybox chmod 600 tls.key
    busybox cmp -s tls.crt /var/run/certwheel/tls.crt || continue
    psql 'host=ADDRESS user=postgres sslmode=verify-full sslrootcert=ca.crt sslcert=tls.crt sslkey=tls.key' -Atc "select 'connected'" ||
        # With no time to settle, a login that began with the leaf before has no promise.
        { busybox cmp -s tls.crt /var/run/certwheel/tls.crt && echo FAILED; }
    busybox sleep 0.1
done"#;
const ADDRESS: &str = "10.244.3.240";

impl Lab {
    /// Hosts reach the controller at its Service's own address.
    fn invite(&self, arguments: &str) -> String {
        self.invite_as(&self.name, arguments)
    }

    fn invite_as(&self, host: &str, arguments: &str) -> String {
        let service = self.get("-n certwheel service/certwheel-hub");
        let address = service["spec"]["clusterIP"].as_str().unwrap();
        // A new Service leads nowhere until kube-proxy has seen its pods.
        let socket: SocketAddr = format!("{address}:7443").parse().unwrap();
        wait_for("the Service", || {
            TcpStream::connect_timeout(&socket, Duration::from_secs(1)).is_ok()
        });
        let invite = format!("invite {host} {arguments} --advertise {socket}");
        self.ask_authority(&invite).ok().stdout
    }

    #[track_caller]
    fn wait_for_only_blocker(&self, stage: &str, name: &str) {
        wait_for(&format!("{name} to hold {stage}"), || {
            let status = self.get("authority/demo")["status"].take();
            status["stage"] == stage
                && status["blockerCount"] == 1
                && status["blockers"][0]["name"] == name
        });
    }
}

fn start_postgres(lab: &Lab, site: &Site, machine: &Machine) -> [Running; 2] {
    site.edit("certwheel.yaml", "localhost, 127.0.0.1", ADDRESS);
    site.edit(
        "certwheel.yaml",
        &site.address(),
        &format!("{ADDRESS}:5432"),
    );
    let start = site.prepare_postgres("tls.conf mutual-tls.conf");
    site.write(
        "data/pg_hba.conf",
        "hostssl all all all trust clientcert=verify-ca\n",
    );
    let psql = site.postgres_program("psql");
    lab.sh(&format!(
        "{SCRIPTS}/lab pack lab.local/psql:1 {psql} /bin/busybox"
    ))
    .ok();
    let daemon = site.start(&machine.on("certwheel run --config certwheel.yaml"));
    daemon.wait_for_log("is valid until");
    let postgres = site.start(&machine.on(&format!("{start} -h {ADDRESS}")));
    postgres.wait_for_log("ready to accept connections");
    [daemon, postgres]
}

#[test]
fn postgres_on_a_host_and_a_client_pod_hold_each_others_gates() {
    let lab = Lab::with_injection_from("source: {ca: {settle: 0s, bridge: false}}");
    let site = Site::from_example("postgresql");
    let machine = Machine::plug(&site, "cni0", &format!("{ADDRESS}/22"));
    site.sh(&machine.on("ip route add default via 10.244.0.1"))
        .ok();
    let string = lab.invite(&format!("--names {ADDRESS}"));
    site.sh(&machine.on(&format!("certwheel join {string}")))
        .ok();
    let _running = start_postgres(&lab, &site, &machine);

    let mut client = pod("client", json!({"min-proof": "assumed"}), "");
    client["spec"]["containers"][0]["image"] = "lab.local/psql:1".into();
    client["spec"]["containers"][0]["command"] =
        json!(["busybox", "sh", "-c", CLIENT.replace("ADDRESS", ADDRESS)]);
    client["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "scratch", "mountPath": "/tmp"}]);
    client["spec"]["volumes"] = json!([{"name": "scratch", "emptyDir": {}}]);
    lab.apply(&client.to_string());
    lab.wait_for_pod("client");
    let logins = || lab.kubectl("logs client -c app").stdout;
    let wait_for_more = || {
        let goal = logins().matches("connected").count() + 10;
        wait_for("logins", || logins().matches("connected").count() >= goal);
    };
    wait_for_more();
    let database = format!("{}/database", lab.name);
    wait_for("all to be well", || {
        let status = lab.ask_authority("status");
        status.code == Some(0) && status.has(&database)
    });
    let first_root = site.certificates("tls/ca.crt");
    assert_eq!(lab.certificates("roots"), first_root);

    let cut = "iptables -A OUTPUT -p tcp --dport 7443 -j DROP";
    site.sh(&machine.on(cut)).ok();
    lab.ask_authority("ca rotate").ok();
    lab.wait_for_only_blocker("Spreading", &database);
    wait_for_more();
    lab.ask_authority("ca status")
        .exits(1)
        .says(&database)
        .says("Spreading");
    site.sh(&machine.on(&cut.replace("-A", "-D"))).ok();
    lab.wait_for_stage("Steady", 3);
    lab.ask_authority(&format!("renew {database} --wait"))
        .ok()
        .says("(verified)");
    wait_for("the old root to go", || {
        site.certificates("tls/ca.crt").len() == 1
    });
    wait_for_more();
    assert_ne!(site.certificates("tls/ca.crt"), first_root);
    assert!(!logins().contains("FAILED"), "{}", logins());
    println!(
        "{} logins, none failed",
        logins().matches("connected").count()
    );
    lab.ask_authority(&format!("forget host/{}", lab.name))
        .ok()
        .says("stay valid until");
    site.wait_for_fault("does not know this key");
}

#[test]
fn a_host_outlasts_each_replica_and_its_deleted_object_holds_the_gate() {
    let mut lab = Lab::with_controller("source: {ca: {settle: 0s}}");
    let site = Site::new();
    site.certwheel(&format!(
        "join {}",
        lab.invite("--names '**.test,kubernetes'")
    ))
    .ok();
    site.certwheel("run kubernetes --out refused --once")
        .exits(1)
        .says("a name of the API server");
    site.certwheel("forget kubernetes").ok();
    let _daemon = site.daemon("a.test --out tls --min-proof assumed");
    let (host, certificate) = (
        format!("host.certwheel.dev/{}", lab.name),
        format!("{}/a.test", lab.name),
    );
    let renew = |lab: &Lab| {
        lab.ask_authority(&format!("renew {certificate} --wait"))
            .ok()
    };
    wait_for("the report", || {
        lab.ask_authority("status").code == Some(0) && lab.ask_authority("status").has(&certificate)
    });
    renew(&lab);
    lab.have_to_itself();
    lab.kubectl("-n certwheel rollout restart deployment/certwheel");
    lab.kubectl("-n certwheel rollout status deployment/certwheel --timeout 2m");
    renew(&lab);
    lab.ask_authority("ca rotate --wait").ok();
    assert!(lab.get(&host)["status"]["lastHeard"].is_string());

    lab.kubectl(&format!("delete {host} --wait=false"));
    site.wait_for_fault("does not know this key");
    lab.ask_authority("ca rotate").ok();
    lab.wait_for_only_blocker("Reissuing", &format!("host/{}", lab.name));
    lab.ask_authority(&format!("ca waive host/{}", lab.name))
        .ok();
    lab.wait_for_stage("Steady", 6);
}

#[test]
fn the_controller_gives_no_turn_while_another_member_is_down() {
    let lab = Lab::with_controller("");
    let [sick, well] = [("a", "1h"), ("b", "1s")].map(|(suffix, patience)| {
        let site = Site::new();
        let string = lab.invite_as(&format!("{}-{suffix}", lab.name), "--names localhost");
        site.certwheel(&format!("join {string}")).ok();
        Member::start(site, patience)
    });
    wait_for("both to be well", || {
        let status = lab.ask_authority("status");
        status.code == Some(0) && status.stdout.matches("/web ").count() == 2
    });
    sick.site.sh("rm healthy").ok();
    lab.ask_authority(&format!("renew host/{}-b", lab.name))
        .ok();
    wait_for("the controller to know of both", || {
        let status = lab.ask_authority("status");
        assert_eq!(well.server.count("started"), 1);
        status.has("command failed") && status.has("waits for its turn")
    });

    sick.site.write("healthy", "");
    wait_for("the turn", || well.server.count("started") == 2);
    well.site.wait_until_well();
}
