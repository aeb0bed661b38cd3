//! The watcher against a server that gives a fixed series of answers.

use std::collections::VecDeque;
use std::sync::Mutex;

use hyper::Uri;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::*;
use crate::cluster::{Access, Kind, MetadataOnly};
use crate::lock::lock;

/// A part of the request that is expected, and the answer to it.
type Step = (&'static str, u16, Value);

fn object(name: &str, version: &str) -> Value {
    json!({"metadata": {"namespace": "n", "name": name, "resourceVersion": version}})
}

fn list(version: &str, more: &str, items: &[Value]) -> Value {
    json!({"metadata": {"resourceVersion": version, "continue": more}, "items": items})
}

fn event(kind: &str, object: Value) -> Value {
    json!({"type": kind, "object": object})
}

fn refusal(code: u16) -> Value {
    json!({"kind": "Status", "status": "Failure", "code": code})
}

async fn serve(steps: Vec<Step>) -> Arc<Cluster> {
    let steps = Arc::new(Mutex::new(VecDeque::from(steps)));
    let answer = move |uri: Uri| async move {
        let step = lock(&steps).pop_front();
        let Some((expected, code, body)) = step else {
            return std::future::pending().await;
        };
        assert!(uri.to_string().contains(expected), "{uri} lacks {expected}");
        (StatusCode::from_u16(code).unwrap(), format!("{body}\n"))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": server, "insecure-skip-tls-verify": true}}],
        "users": [{"name": "u", "user": {}}],
    });
    Arc::new(Cluster::new(Access {
        given: Some(serde_json::from_value(kubeconfig).unwrap()),
        ..Access::default()
    }))
}

async fn expect(steps: Vec<Step>, adjust: fn(Watcher) -> Watcher, expected: &[&str]) {
    let (sender, mut told) = mpsc::unbounded_channel();
    let tell = move |event: WatchEvent<'_, MetadataOnly>| {
        let line = match event {
            WatchEvent::Listed(_, object) => format!("listed {}", object.metadata.id()),
            WatchEvent::Changed(id, _) => format!("changed {id}"),
            WatchEvent::Gone(id) => format!("gone {id}"),
            WatchEvent::Gap => "gap".into(),
        };
        sender.send(line).ok();
    };
    let query = Query::metadata(Kind::SECRET.everywhere());
    let watcher = adjust(Watcher::new(&serve(steps).await, query, tell));
    tokio::spawn(async { watcher.start().await.await });
    for line in expected {
        let next = timeout(TIMEOUT, told.recv()).await;
        assert_eq!(next.expect(line).unwrap(), *line);
    }
}

#[tokio::test]
async fn what_was_deleted_in_a_gap_is_told_and_an_unreadable_object_hides_no_other() {
    let mut odd = object("odd", "3");
    odd["metadata"]["labels"] = json!(7);
    let steps = vec![
        (
            "limit=200",
            200,
            list("5", "more", &[odd, object("a", "1")]),
        ),
        ("continue=more", 200, list("5", "", &[object("b", "2")])),
        (
            "resourceVersion=5",
            200,
            event("DELETED", object("odd", "6")),
        ),
        ("resourceVersion=6", 200, event("ERROR", refusal(410))),
        ("limit=200", 200, list("9", "", &[object("b", "2")])),
    ];
    let told = [
        "listed n/a",
        "listed n/b",
        "gone n/odd",
        "listed n/b",
        "gone n/a",
    ];
    expect(steps, |watcher| watcher, &told).await;
}

#[tokio::test]
async fn it_resumes_after_a_refusal_but_lists_anew_if_versions_went_back_or_the_login_changed() {
    let steps = vec![
        ("limit=200", 200, list("50", "", &[])),
        ("resourceVersion=50", 403, refusal(403)),
        ("resourceVersion=50", 504, refusal(504)),
        ("limit=200", 200, list("7", "", &[object("a", "7")])),
        ("resourceVersion=7", 401, refusal(401)),
        ("limit=200", 200, list("8", "", &[])),
    ];
    expect(steps, |watcher| watcher, &["listed n/a", "gone n/a"]).await;
}

#[tokio::test]
async fn without_a_list_it_resumes_and_tells_of_a_gap_only_if_it_cannot() {
    let steps = vec![
        ("metadata.name%3D-", 200, list("5", "", &[])),
        ("resourceVersion=5", 200, event("ADDED", object("a", "6"))),
        ("resourceVersion=6", 200, event("DELETED", object("a", "7"))),
        ("resourceVersion=7", 200, event("ERROR", refusal(410))),
        ("metadata.name%3D-", 200, list("9", "", &[])),
    ];
    expect(
        steps,
        Watcher::without_list,
        &["gap", "changed n/a", "gone n/a", "gap"],
    )
    .await;
}
