//! Taking over from a real certbot.

use std::os::unix::fs::MetadataExt;

use super::{NEW_ORDER, World};

impl World {
    #[track_caller]
    fn certbot(&self, arguments: &str) {
        let folders = "--config-dir le --work-dir certbot-work --logs-dir certbot-logs";
        self.sh(&format!("certbot certonly -n --agree-tos --register-unsafely-without-email {folders} {arguments}")).ok();
    }
}

/// certbot tries a request once more after a refused nonce, and no more.
fn world() -> World {
    World::with("PEBBLE_WFE_NONCEREJECT=0", &serde_json::json!({}))
}

#[test]
fn its_certificates_account_webroots_and_hooks_go_on_with_no_order() {
    let world = world();
    world.sh("mkdir second").ok();
    let server = world.start("python3 -u -m http.server --bind 127.0.0.1 --directory www 80");
    server.wait_for_log("Serving HTTP");
    let hook = r#"echo "it's $RENEWED_DOMAINS, # in $RENEWED_LINEAGE" >>/dev/stderr; cd $RENEWED_LINEAGE/../../.. && kill -HUP $(cat nginx.pid) || true"#;
    world.write("hook", hook);
    world.certbot("--webroot -w www -d example.test -d www.example.test --deploy-hook \"$(cat hook)\" --disable-hook-validation");
    drop(server);
    world.certbot(
        "--standalone --http-01-address 127.0.0.1 -d rsa.example.test --key-type rsa --reuse-key",
    );
    world.write(
        "le/renewal-hooks/deploy/note",
        "#!/bin/sh\necho \"$RENEWED_DOMAINS\" >>deployed\n",
    );
    world.sh("chmod +x le/renewal-hooks/deploy/note && chgrp 33 le/archive/example.test/privkey1.pem").ok();
    world
        .sh("chmod 640 le/archive/example.test/privkey1.pem && chmod 755 le/archive")
        .ok();
    let live = "le/live/example.test";
    world.edit(
        "nginx.conf",
        "tls/tls.crt",
        &format!("{live}/fullchain.pem"),
    );
    world.edit("nginx.conf", "tls/tls.key", &format!("{live}/privkey.pem"));
    let _nginx = world.nginx();
    let traffic = world.traffic("example.test");
    let first = world.certificates(&format!("{live}/fullchain.pem"));

    let imported = world.certwheel("import le").ok();
    world.write("certwheel.yaml", &imported.stdout);
    imported
        .says("rsa.example.test: reuse_key does not carry over")
        .says("Stop certbot's timer");
    world.edit(
        "certwheel.yaml",
        "    names: [\"example",
        "    verify: [{address: '127.0.0.1:443'}]\n    names: [\"example",
    );
    world.once().ok();
    world.certwheel("status").ok().says("verified");
    assert_eq!(world.certificates(&format!("{live}/fullchain.pem")), first);
    assert_eq!(world.count(NEW_ORDER), 2);

    world
        .sh("rm deployed && certwheel renew example.test --revoke")
        .ok();
    world.once().ok();
    let chain = world.certificates(&format!("{live}/fullchain.pem"));
    assert_ne!(chain, first);
    assert_eq!(world.certificates(&format!("{live}/cert.pem")), chain[..1]);
    assert_eq!(world.certificates(&format!("{live}/chain.pem")), chain[1..]);
    assert_eq!(world.read("deployed"), "example.test www.example.test\n");
    let key = world
        .path(&format!("{live}/privkey.pem"))
        .metadata()
        .unwrap();
    assert_eq!((key.mode() & 0o777, key.gid()), (0o640, 33));
    traffic.wait_to_see(&chain[0]);
    traffic.assert_none_failed(20);
    // Pebble takes both only from the account that ordered the first.
    let last = world.requests(NEW_ORDER).pop().unwrap();
    assert!(last["status"] == 201 && last["payload"].as_str().unwrap().contains("replaces"));
    assert!(world.pebble.has_revoked(&world, &first[0]));
    assert!(world.path("le/archive/example.test/privkey1.pem").exists());
}

#[test]
fn what_does_not_carry_over_is_said_and_left_out() {
    let world = world();
    world
        .certwheel("import www")
        .exits(2)
        .says("renewal: it does not exist");
    world.certbot("--standalone -d example.test");
    let clean = world
        .certwheel("import le")
        .ok()
        .says("nothing reloads its server")
        .stdout;
    let path = "le/renewal/example.test.conf";
    let conf = world.read(path);
    world.write(path, format!("\u{feff}{}", conf.replace('\n', " \r\n")));
    assert_eq!(world.certwheel("import le").ok().stdout, clean);

    world.sh("cp -rL le/live/example.test le/live/other").ok();
    for (change, cause) in [
        (
            "authenticator = nginx\ninstaller = nginx",
            "authenticator \"nginx\" does not carry over",
        ),
        (
            "authenticator = standalone\npre_hook = service nginx stop",
            "certwheel stops none",
        ),
        (
            "authenticator = standalone\nautorenew = False",
            "told not to renew it",
        ),
        ("s3cret", "is no `key = value`"),
    ] {
        world.write(
            "le/renewal/other.conf",
            conf.replace("authenticator = standalone", change),
        );
        let ran = world
            .certwheel("import le")
            .exits(1)
            .says("other is left out")
            .says(cause);
        assert!(!ran.has("s3cret"));
        world.write("certwheel.yaml", ran.stdout);
        world
            .certwheel("check certwheel.yaml")
            .ok()
            .says("1 certificate");
    }
}
