//! Kubeconfigs as clouds and small distributions write them, proxies, and a busy API server.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::lab::{API_SERVER, Lab, home};
use crate::support::{Ran, Running, free_port, wait_for};

/// With the TLS Secret `web`, and the account `certwheel`, whose token is in `token`.
fn with_secret() -> Lab {
    let lab = Lab::new();
    lab.openssl_leaf("web", None);
    lab.kubectl("create secret tls web --cert web.crt --key web.key");
    lab.describe(&["store: [{secret: {name: kept}}]"]);
    lab.grant();
    lab.kubectl("create role reader --verb get --resource secrets");
    lab.kubectl(&format!(
        "create rolebinding reader --role reader --serviceaccount {}:certwheel",
        lab.name
    ));
    lab.kubectl("create token certwheel >token && echo >>token");
    wait_for("the right to hold", || {
        lab.sh("kubectl --kubeconfig account get secret web").code == Some(0)
    });
    lab
}

/// Writes the kubeconfig `own`. `cluster` changes the fields that lead to the lab.
fn write(lab: &Lab, cluster: Value, user: Value) {
    let mut fields = json!({"server": format!("https://{API_SERVER}"), "certificate-authority": home().join("pki/ca.crt")});
    fields
        .as_object_mut()
        .unwrap()
        .extend(cluster.as_object().unwrap().clone());
    let whole = json!({
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a", "namespace": lab.name}}],
        "clusters": [{"name": "a", "cluster": fields}],
        "users": [{"name": "a", "user": user}],
    });
    lab.write("own", whole.to_string());
}

fn read(lab: &Lab, variables: &str) -> Ran {
    lab.sh(&format!(
        "{variables} certwheel inspect secret/web --kubeconfig $PWD/own"
    ))
}

#[test]
fn what_kubectl_logs_in_with_works() {
    let lab = with_secret();
    let pki = home().join("pki").display().to_string();
    lab.sh(&format!(
        "openssl ecparam -name prime256v1 -genkey -out old.key && openssl req -new -key old.key -subj /O=system:masters/CN=old | \
         openssl x509 -req -CA {pki}/ca.crt -CAkey {pki}/ca.key -set_serial 7 -out old.crt && openssl x509 -in old.crt -text"
    ))
    .says("Version: 1 ");
    let roots = STANDARD.encode(std::fs::read(format!("{pki}/ca.crt")).unwrap());
    let wrapped = format!("{}\n{}\n", &roots[..76], &roots[76..]);
    let token = lab.read("token");
    let by_file = json!({"tokenFile": "token"});
    for (cluster, user) in [
        (
            json!({}),
            json!({"client-certificate": "old.crt", "client-key": "old.key"}),
        ),
        (json!({}), by_file.clone()),
        (json!({"server": API_SERVER}), by_file.clone()),
        (
            json!({"certificate-authority": "", "certificate-authority-data": wrapped, "proxy-url": "", "tls-server-name": ""}),
            by_file.clone(),
        ),
        (
            json!({"certificate-authority": null, "insecure-skip-tls-verify": true}),
            by_file.clone(),
        ),
        (
            json!({"tls-server-name": "kubernetes.default.svc"}),
            by_file,
        ),
        (
            json!({}),
            json!({"token": token, "client-certificate-data": "", "client-key-data": "", "client-certificate": "", "tokenFile": ""}),
        ),
        (
            json!({}),
            json!({"auth-provider": {"name": "oidc", "config": {"id-token": token.trim()}}}),
        ),
    ] {
        write(&lab, cluster, user);
        read(&lab, "").ok().says("CN=web");
    }
}

#[test]
fn what_cannot_work_is_refused_by_its_field_and_no_secret_is_shown() {
    let lab = Lab::new();
    let expired = format!("s3cret.{}.s3cret", URL_SAFE_NO_PAD.encode(r#"{"exp": 1}"#));
    let exec = |script: &str| json!({"exec": {"command": "sh", "args": ["-c", script]}});
    for (cluster, user, words) in [
        (
            json!({"server": "ftp://127.0.0.1:1"}),
            json!({}),
            "`server`",
        ),
        (
            json!({"server": "https://me:s3cret @"}),
            json!({}),
            "`server`",
        ),
        (
            json!({"proxy-url": "ftp://me:s3cret@127.0.0.1:1"}),
            json!({}),
            "proxy-url",
        ),
        (
            json!({"tls-server-name": "a b"}),
            json!({}),
            "`tls-server-name`",
        ),
        (
            json!({"certificate-authority": "own"}),
            json!({}),
            "`certificate-authority`",
        ),
        (json!({}), json!({"token": "s3cret\ns3cret"}), "`token`"),
        (
            json!({}),
            json!({"tokenFile": "missing"}),
            "tokenFile: cannot read",
        ),
        (
            json!({}),
            json!({"client-certificate-data": "s3cret", "client-key-data": "s3cret!"}),
            "`client-key-data`",
        ),
        (
            json!({}),
            json!({"auth-provider": {"name": "oidc", "config": {"id-token": expired}}}),
            "`auth-provider` \"oidc\"",
        ),
        (
            json!({}),
            json!({"auth-provider": {"name": "azure"}}),
            "`auth-provider` \"azure\"",
        ),
        (
            json!({}),
            exec("echo s3cret; exit 3"),
            "`exec`: `sh` exited with status 3",
        ),
        (json!({}), exec("echo s3cret"), "printed no ExecCredential"),
        (
            json!({}),
            json!({"exec": {"command": "no-such-plugin", "installHint": "get it from us"}}),
            "get it from us",
        ),
    ] {
        write(&lab, cluster, user);
        assert!(!read(&lab, "").exits(1).says(words).has("s3cret"));
    }
}

#[test]
fn a_login_plugin_runs_once_for_each_expiry() {
    let lab = with_secret();
    let runs = || lab.read("runs").lines().count();
    let answer = |status: Value| {
        lab.write(
            "answer",
            json!({"kind": "ExecCredential", "status": status}).to_string(),
        )
    };
    let script = format!("cd {}; echo >>runs; cat answer", lab.path("").display());
    write(
        &lab,
        json!({}),
        json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}}),
    );
    let admin = |name: &str| std::fs::read_to_string(home().join("pki").join(name)).unwrap();
    let by_token = json!({"token": lab.read("token").trim()});
    let by_certificate =
        json!({"clientCertificateData": admin("admin.crt"), "clientKeyData": admin("admin.key")});
    for mut status in [by_token, by_certificate] {
        // Within the minute before its end, kube's own client would run it for every request.
        let end = certwheel_core::time::Timestamp::now() + certwheel_core::time::SECOND * 55;
        status["expirationTimestamp"] = json!(end);
        answer(status.clone());
        lab.write("runs", "");
        lab.certwheel("run --config certwheel.yaml --kubeconfig own --once")
            .ok();
        assert_eq!(runs(), 1);

        status["expirationTimestamp"] = "2020-01-01T00:00:00Z".into();
        answer(status);
        lab.certwheel("run --config certwheel.yaml --kubeconfig own --once")
            .ok();
        assert!(runs() > 3);
    }
}

#[test]
fn calls_watches_and_port_forwards_go_through_proxies() {
    let lab = with_secret();
    let ((http, http_url), (socks, socks_url)) = (lab.http_proxy(""), lab.socks_proxy(""));
    let user = json!({"tokenFile": "token"});
    let dead = format!("no_proxy= HTTPS_PROXY=127.0.0.1:{}", free_port());
    write(&lab, json!({}), user.clone());
    read(&lab, &dead)
        .exits(1)
        .says("through the proxy 127.0.0.1");
    read(&lab, &format!("{dead} NO_PROXY={API_SERVER}")).ok();
    read(&lab, &format!("no_proxy= HTTPS_PROXY={http_url}")).ok();
    assert!(http.count(&format!("CONNECT {API_SERVER}")) > 0);

    // The field outweighs the variables, NO_PROXY too.
    write(&lab, json!({"proxy-url": socks_url}), user);
    let daemon = lab.daemon("--config certwheel.yaml --kubeconfig own");
    wait_for("a watch", || {
        lab.requests().iter().any(|it| it["verb"] == "watch")
    });
    assert!(socks.count("10.244.0.1") > 0);
    drop(daemon);

    let script = "openssl s_server -quiet -www -accept 8443 -cert /tls/tls.crt -key /tls/tls.key";
    let container = json!({"name": "app", "image": "lab.local/tools:1", "command": ["sh", "-c", script], "ports": [{"containerPort": 8443}], "volumeMounts": [{"name": "tls", "mountPath": "/tls"}]});
    let spec = json!({"terminationGracePeriodSeconds": 0, "containers": [container], "volumes": [{"name": "tls", "secret": {"secretName": "web"}}]});
    lab.apply(
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": spec})
            .to_string(),
    );
    let pki = home().join("pki");
    write(
        &lab,
        json!({"proxy-url": http_url}),
        json!({"client-certificate": pki.join("admin.crt"), "client-key": pki.join("admin.key")}),
    );
    let tunnels = http.count("CONNECT 10");
    wait_for("a forwarded handshake", || {
        let audit = format!(
            "audit --kubeconfig own -n {} --reach forward --json",
            lab.name
        );
        lab.certwheel(&audit).json()["counts"]["handshakes"] == 1
    });
    // The port forward takes over a connection of the one client.
    assert!(http.count("CONNECT 10") > tunnels);
}

/// Writes `own` for it. The lab's own API server cannot be made busy without harm to other tests.
fn busy_front(lab: &Lab) -> [Running; 2] {
    let (inner, outer) = (free_port(), free_port());
    let proxy = lab.start(&format!("kubectl proxy --port {inner}"));
    proxy.wait_for_log("Starting to serve");
    lab.write("front.py", include_str!("../fixtures/servers/api_front.py"));
    let front = lab.start(&format!(
        "python3 front.py {outer} http://127.0.0.1:{inner}"
    ));
    front.wait_for_log("listening");
    write(
        lab,
        json!({"server": format!("localhost:{outer}"), "certificate-authority": null}),
        json!({}),
    );
    [front, proxy]
}

#[test]
fn a_list_that_is_put_off_or_expires_goes_on_and_counts_nothing_twice() {
    let lab = Lab::new();
    lab.openssl_leaf("web", None);
    lab.sh("for n in 1 2 3 4 5; do kubectl create secret tls web-$n --cert web.crt --key web.key; done").ok();
    let [front, _proxy] = busy_front(&lab);
    let report = lab
        .certwheel(&format!("audit --kubeconfig own -n {} --json", lab.name))
        .ok()
        .json();
    assert_eq!(report["counts"]["secrets"], 5);
    assert_eq!((front.count("429\n"), front.count("410\n")), (1, 2));
}

#[test]
fn secrets_that_change_together_share_their_lists_of_pods() {
    let lab = Lab::new();
    let [front, _proxy] = busy_front(&lab);
    let entry = |number| {
        format!(
            "  web-{number}: {{names: [web.test], source: {{ca: {{secret: {{name: ca}}}}}}, store: [{{secret: {{name: web-{number}}}}}]}}\n"
        )
    };
    lab.write(
        "certwheel.yaml",
        format!(
            "version: 1\ncertificates:\n{}",
            (0..30).map(entry).collect::<String>()
        ),
    );
    lab.certwheel("run --config certwheel.yaml --kubeconfig own --once")
        .ok();
    assert_eq!(lab.stored("web-29", "tls.crt").len(), 1);
    let lists = front.count("/pods\n");
    assert!((1..30).contains(&lists), "{lists}");
}
