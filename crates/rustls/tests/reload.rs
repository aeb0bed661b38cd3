//! The library against files that change, with real handshakes.

mod support;

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use certwheel_core::authority::Root;
use certwheel_core::time::{DAY, SECOND, Timestamp, TimestampExt};
use certwheel_rustls::{Files, Reloader};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::{ClientConfig, ClientConnection, HandshakeKind, StreamOwned};
use support::{Ca, Set, handshake};

/// With a poll too slow to matter, so that the watch is what is tested.
fn watch(files: Files) -> Reloader {
    files
        .with_poll_interval(Duration::from_secs(3600))
        .watch(default_provider())
        .unwrap()
}

fn wait_for(what: &str, condition: impl Fn() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(
            began.elapsed() < Duration::from_secs(60),
            "gave up waiting for {what}"
        );
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn serves(reloader: &Reloader, ca: &Ca, set: &Set) -> bool {
    handshake(&ca.client(), &Arc::new(reloader.server_config().unwrap()))
        .is_ok_and(|(leaf, _)| leaf == set.leaf)
}

#[test]
fn five_symlink_swaps_give_five_reloads() {
    let (ca, folder) = (Ca::new(), tempfile::tempdir().unwrap());
    ca.issue().swap_into(folder.path());
    let reloader = watch(Files::dir(folder.path()));
    for _ in 0..5 {
        let set = ca.issue();
        set.swap_into(folder.path());
        wait_for("the new leaf", || serves(&reloader, &ca, &set));
    }
    let status = reloader.status();
    assert_eq!((status.reloads, status.errors), (5, 0));
    assert!(status.not_after.unwrap() > SystemTime::now() + Duration::from_secs(86_000));
}

#[test]
fn a_root_that_ends_before_the_leaf_moves_the_end_when_it_arrives() {
    let (ca, folder) = (Ca::new(), tempfile::tempdir().unwrap());
    let mut set = ca.issue();
    set.roots = Ca::new().root();
    set.write_into(folder.path());
    let reloader = watch(Files::dir(folder.path()));
    let end_of_leaf = reloader.status().not_after.unwrap();
    let brief = Root::new(ca.0.key.unwrap(), SECOND * 3600, Timestamp::now()).unwrap();
    fs::write(folder.path().join("ca.crt"), brief.certificate.to_pem()).unwrap();
    wait_for("the earlier end", || {
        reloader.status().not_after.unwrap() < end_of_leaf
    });
}

#[test]
fn a_half_written_pair_is_refused_until_it_is_whole() {
    let (ca, folder) = (Ca::new(), tempfile::tempdir().unwrap());
    let (old, new) = (ca.issue(), ca.issue());
    old.write_into(folder.path());
    let reloader = watch(Files::dir(folder.path()));

    fs::write(folder.path().join("tls.crt"), &new.chain).unwrap();
    wait_for("the refusal", || {
        reloader
            .status()
            .present_error
            .is_some_and(|error| error.to_string().contains("does not match"))
    });
    assert!(serves(&reloader, &ca, &old));

    fs::write(folder.path().join("tls.key"), &new.key).unwrap();
    wait_for("the new leaf", || serves(&reloader, &ca, &new));
    assert_eq!(reloader.status().present_error, None);
}

#[test]
fn a_folder_that_is_deleted_and_made_again_is_followed() {
    let (ca, parent) = (Ca::new(), tempfile::tempdir().unwrap());
    let (folder, mut last) = (parent.path().join("tls"), ca.issue());
    last.write_into(&folder);
    let reloader = watch(Files::dir(&folder));
    for _ in 0..2 {
        fs::remove_dir_all(&folder).unwrap();
        wait_for("the error", || reloader.status().present_error.is_some());
        assert!(serves(&reloader, &ca, &last));
        last = ca.issue();
        last.write_into(&folder);
        wait_for("the new leaf", || {
            serves(&reloader, &ca, &last) && reloader.status().present_error.is_none()
        });
    }
}

#[test]
fn bad_files_are_named_and_the_last_good_pair_stays() {
    let (ca, folder) = (Ca::new(), tempfile::tempdir().unwrap());
    let good = ca.issue();
    good.write_into(folder.path());
    let reloader = watch(Files::dir(folder.path()));
    let cases = [
        (
            Set {
                chain: String::new(),
                ..ca.issue()
            },
            "tls.crt: it is empty",
        ),
        (
            Set {
                chain: good.chain[..300].into(),
                ..ca.issue()
            },
            "tls.crt: it is truncated",
        ),
        (
            Set {
                key: good.key.replace("PRIVATE", "ENCRYPTED PRIVATE"),
                ..ca.issue()
            },
            "tls.key: the private key is encrypted",
        ),
        (
            Set {
                chain: "x".repeat(2 << 20),
                ..ca.issue()
            },
            "limit of 1 MiB",
        ),
        (ca.issue_at(Timestamp::now().plus(DAY * -2)), "expired at"),
    ];
    for (set, cause) in cases {
        set.swap_into(folder.path());
        wait_for(cause, || {
            reloader
                .status()
                .present_error
                .is_some_and(|error| error.to_string().contains(cause))
        });
        assert!(serves(&reloader, &ca, &good));
        assert!(
            Files::dir(folder.path())
                .watch(default_provider())
                .unwrap_err()
                .to_string()
                .contains(cause)
        );
    }
    assert_eq!(reloader.status().reloads, 0);
    assert!(reloader.status().errors >= 5);
}

#[test]
fn a_dropped_root_ends_the_peers_under_it_even_with_a_session_to_resume() {
    let (old, new) = (Ca::new(), Ca::new());
    let [server_folder, client_folder] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let both = |set: Set| Set {
        roots: old.root() + &new.root(),
        ..set
    };
    both(old.issue()).swap_into(server_folder.path());
    both(old.issue()).swap_into(client_folder.path());
    let (server, client) = (
        watch(Files::dir(server_folder.path())),
        watch(Files::dir(client_folder.path())),
    );

    // Each side meets a peer that would gladly resume.
    let mut eager = client.client_config().unwrap();
    eager.resumption = Default::default();
    let (eager, plain_server) = (Arc::new(eager), Arc::new(server.server_config().unwrap()));
    let (our_client, mutual_server) = (
        Arc::new(client.client_config().unwrap()),
        Arc::new(server.mutual_server_config().unwrap()),
    );
    let second_kind = |client, server| {
        handshake(client, server)
            .and_then(|_| handshake(client, server))
            .unwrap()
            .1
    };
    assert_eq!(second_kind(&eager, &plain_server), HandshakeKind::Resumed);
    assert_eq!(second_kind(&eager, &mutual_server), HandshakeKind::Full);
    assert_eq!(second_kind(&our_client, &plain_server), HandshakeKind::Full);
    assert!(
        handshake(&old.client(), &mutual_server).is_err(),
        "a client with no certificate"
    );

    Set {
        roots: new.root(),
        ..old.issue()
    }
    .swap_into(server_folder.path());
    wait_for("the server to refuse the client", || {
        handshake(&eager, &mutual_server).is_err()
    });
    both(new.issue()).swap_into(client_folder.path());
    wait_for("the client's new certificate", || {
        handshake(&eager, &mutual_server).is_ok()
    });
    new.issue().swap_into(client_folder.path());
    wait_for("the client to refuse the server", || {
        handshake(&our_client, &plain_server).is_err()
    });
}

#[test]
fn a_config_that_lacks_its_files_is_an_error() {
    let (ca, folder) = (Ca::new(), tempfile::tempdir().unwrap());
    ca.issue().write_into(folder.path());
    let (roots, pair) = (
        watch(Files::roots(folder.path().join("ca.crt"))),
        watch(Files::pair(
            folder.path().join("tls.crt"),
            folder.path().join("tls.key"),
        )),
    );
    assert!(
        roots.server_config().is_err()
            && pair.client_config().is_err()
            && pair.mutual_server_config().is_err()
    );
    assert!(
        handshake(
            &Arc::new(roots.client_config().unwrap()),
            &Arc::new(pair.server_config().unwrap())
        )
        .is_ok()
    );
}

#[test]
fn an_axum_server_rotates_1_000_times_with_no_failed_handshake() {
    let (ca, folder) = (Ca::new(), tempfile::tempdir().unwrap());
    ca.issue().swap_into(folder.path());
    let (reloader, listener) = (
        watch(Files::dir(folder.path())),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let (address, config) = (
        listener.local_addr().unwrap(),
        Arc::new(reloader.server_config().unwrap()),
    );
    listener.set_nonblocking(true).unwrap();
    std::thread::spawn(|| {
        let app = axum::Router::new().route("/", axum::routing::get(async || "hello"));
        let serve = async {
            axum_server::from_tcp_rustls(
                listener,
                axum_server::tls_rustls::RustlsConfig::from_config(config),
            )?
            .serve(app.into_make_service())
            .await
        };
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(serve)
    });
    let get = |client: &Arc<ClientConfig>| {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        let mut stream = StreamOwned::new(
            ClientConnection::new(client.clone(), "localhost".try_into().unwrap()).unwrap(),
            socket,
        );
        let mut status_line = [0; 12];
        stream
            .write_all(b"GET / HTTP/1.0\r\n\r\n")
            .and_then(|()| stream.read_exact(&mut status_line))
            .unwrap();
        assert_eq!(&status_line, b"HTTP/1.0 200");
        stream.conn.peer_certificates().unwrap()[0].to_vec()
    };

    let (client, is_done, made) = (ca.client(), AtomicBool::new(false), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        let rotations = scope.spawn(|| {
            for _ in 0..1_000 {
                let set = ca.issue();
                set.swap_into(folder.path());
                wait_for("the new leaf", || get(&client) == set.leaf);
            }
        });
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                get(&client);
                made.fetch_add(1, Relaxed);
            }
        });
        let outcome = rotations.join();
        is_done.store(true, Relaxed);
        outcome.unwrap();
    });
    assert!(made.load(Relaxed) >= 1_000);
    assert_eq!(reloader.status().reloads, 1_000);
}
