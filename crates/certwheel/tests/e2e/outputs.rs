//! Folders and keystores as applications need them.

use crate::support::{Site, wait_for};

const SHOP: &str = "  shop: {names: [shop.test], store: [{files: {dir: certs, fileNames: {cert: shop.crt, key: shop.key, ca: shop-ca.crt}}}]}\n";

fn configure(site: &Site, names: &[&str]) {
    let entries: String = names
        .iter()
        .map(|name| SHOP.replace("shop", name))
        .collect();
    site.write(
        "certwheel.yaml",
        format!("version: 1\ncertificates:\n{entries}"),
    );
}

#[track_caller]
fn checked_leaf(site: &Site, name: &str) -> String {
    site.certwheel(&format!("inspect certs/{name}.crt --key certs/{name}.key --ca certs/{name}-ca.crt --server-name {name}.test")).ok();
    site.read(&format!("certs/{name}.crt"))
}

#[test]
fn sets_come_and_go_in_one_folder_and_none_disturbs_another() {
    let site = Site::new();
    configure(&site, &["shop"]);
    site.once().ok();
    let (shop, id) = (checked_leaf(&site, "shop"), site.sh("ls state").stdout);

    configure(&site, &["blog", "news", "shop"]);
    site.once().ok();
    let [blog, news] = ["blog", "news"].map(|name| checked_leaf(&site, name));
    assert_eq!(checked_leaf(&site, "shop"), shop);
    let records = site.sh("ls state").stdout;
    assert!(
        id.lines().all(|line| records.contains(line)),
        "{id}{records}"
    );

    site.certwheel("renew blog");
    site.once().ok();
    let renewed = checked_leaf(&site, "blog");
    assert_ne!(renewed, blog);
    assert_eq!(
        [checked_leaf(&site, "shop"), checked_leaf(&site, "news")],
        [shop.clone(), news.clone()]
    );
    // One link stands for all files of a set, so they change as one.
    let via = site
        .sh("cd certs && readlink blog.crt blog.key blog-ca.crt | cut -d/ -f1 | uniq")
        .stdout;
    assert!(via.lines().count() == 1 && via != "..data\n", "{via}");

    configure(&site, &["blog"]);
    site.once().ok();
    assert_eq!(
        [checked_leaf(&site, "blog"), checked_leaf(&site, "shop")],
        [renewed, shop]
    );

    configure(&site, &["blog", "shop"]);
    site.edit("certwheel.yaml", "blog.key", "shop.key");
    site.certwheel("check certwheel.yaml")
        .exits(2)
        .says("both write shop.key");
}

#[test]
fn a_second_config_does_not_take_away_the_files_of_the_first() {
    let site = Site::new();
    configure(&site, &["shop"]);
    site.once().ok();
    let shop = checked_leaf(&site, "shop");
    site.sh("sed s/shop/blog/g certwheel.yaml >blog.yaml && cp certwheel.yaml moved.yaml")
        .ok();
    let run = |config: &str| site.certwheel(&format!("run --config {config}.yaml --once"));
    run("blog")
        .exits(2)
        .says("holds shop.crt")
        .says("certwheel forget shop");
    run("moved").ok();
    assert_eq!(checked_leaf(&site, "shop"), shop);

    site.certwheel("forget shop").ok();
    run("blog").ok();
    checked_leaf(&site, "blog");
}

#[test]
fn as_root_files_get_the_group_of_a_setgid_folder_unless_one_is_set() {
    let site = Site::new();
    // The user is not in that group, so a chmod would take the bit from what it makes.
    site.sh("install -d -o 4000 -m 0755 home && install -d -o 4000 -g 4242 -m 2755 home/tls && cp $(command -v certwheel) program").ok();
    let run = "setpriv --reuid 4000 --regid 4000 --clear-groups ./program run localhost --out home/tls --state home/state --mode 0640 --once";
    let groups = || {
        site.sh("stat -Lc %g home/tls/tls.key home/tls/tls.crt | uniq")
            .stdout
    };
    site.sh(run).ok();
    assert_eq!(groups(), "4242\n");
    let first = site.read("home/tls/tls.crt");
    site.sh(&format!("rm home/tls/tls.key && {run}")).ok();
    assert!(groups() == "4242\n" && site.read("home/tls/tls.crt") != first);
    site.sh(&format!("chgrp 0 home/tls/tls.key && {run}")).ok();
    assert_eq!(groups(), "4242\n");
    site.certwheel(
        "run localhost --out home/tls --state home/state --mode 0640 --owner 4000:4343 --once",
    )
    .ok();
    assert_eq!(groups(), "4343\n");
}

#[test]
fn as_root_a_folder_on_exfat_has_no_links_or_modes_and_is_kept_all_the_same() {
    let site = Site::new();
    site.config(&[
        "names: [localhost]",
        "store: [{files: {dir: disk/tls}}]",
        "trust: [{file: {path: disk/roots.pem}}]",
    ]);
    // The loop device goes with the driver, and the mount with the namespace.
    site.write("script", "set -e; truncate -s 8M image; mkfs.exfat image >/dev/null; mkdir disk
        exec 3<>\"$(losetup --find --show image)\"; device=$(readlink /proc/self/fd/3); losetup --detach $device
        mount.exfat-fuse -d $device disk >/dev/null 2>&1 &
        until mountpoint -q disk; do kill -0 $!; sleep 0.05; done
        mkdir disk/tls; echo theirs >disk/tls/tls.crt; ln -s a disk/link || echo 'no links'; wait");
    let mut holder = site.start("unshare --mount sh script");
    holder.wait_for_log("no links");
    let inside = format!(
        "nsenter --mount --wd --target {}",
        holder.pid().as_raw_pid()
    );
    let sh = |line: &str| site.sh(&format!("{inside} sh -c '{line}'"));
    let leaf = || {
        sh("certwheel inspect disk/tls/tls.crt --key disk/tls/tls.key --ca disk/roots.pem").ok();
        sh("cat disk/tls/tls.crt").stdout
    };
    let once = || sh("certwheel run --config certwheel.yaml --once").ok();

    once().says("keeps no modes, so the key has 0777");
    let first = leaf();
    sh("cat disk/tls/..replaced-*/tls.crt").says("theirs");
    let listing = sh("ls -a disk/tls").stdout;
    once();
    assert_eq!(
        (leaf(), sh("ls -a disk/tls").stdout),
        (first.clone(), listing)
    );

    sh("certwheel renew");
    once();
    assert_ne!(leaf(), first);
    sh("echo damage >disk/tls/ca.crt").ok();
    once();
    sh("cmp disk/tls/ca.crt disk/roots.pem").ok();

    let daemon = site.start(&format!("{inside} certwheel run --config certwheel.yaml"));
    wait_for("all to be well", || sh("certwheel status").code == Some(0));
    let before = leaf();
    sh("certwheel renew --wait").ok();
    assert_ne!(leaf(), before);
    drop(daemon);
    // A driver that is killed as the last in its namespace waits for ever on its own unmount.
    sh("umount --lazy disk").ok();
    holder.wait();
}

#[test]
fn java_finds_the_key_under_its_alias_and_the_legacy_form_has_old_ciphers() {
    let site = Site::new();
    let store = |options: &str| {
        site.config(&[
            "names: [localhost]",
            &format!("store: [{{files: {{dir: tls, formats: {{pkcs12: {{{options}}}}}}}}}]"),
        ]);
        site.once().ok();
    };
    let ciphers = |name: &str| {
        site.sh(&format!(
            "openssl pkcs12 -info -noout -passin pass:changeit -in tls/{name}.p12"
        ))
        .ok()
    };
    let list = "keytool -list -storepass changeit -keystore tls/keystore.p12 -alias";
    store("");
    let leaf = site.leaf();
    site.sh(&format!("{list} certificate"))
        .ok()
        .says("PrivateKeyEntry");
    ciphers("keystore").says("AES-256-CBC");

    store("alias: tomcat");
    site.sh(&format!("{list} tomcat"))
        .ok()
        .says("PrivateKeyEntry");
    store("alias: tomcat, legacy: true");
    site.sh(&format!("{list} tomcat")).ok();
    for name in ["keystore", "truststore"] {
        assert!(
            !ciphers(name)
                .says("MAC: sha1")
                .says("pbeWithSHA1And3-KeyTripleDES-CBC")
                .has("PBES2")
        );
    }
    assert_eq!(site.leaf(), leaf);
}
