//! Each field and word of the stored and the sidecar's formats, as each version wrote them.

use certwheel_core::authority::{Authority, Seat, Stage, Staging};
use certwheel_core::fleet::{Host, HubState, Invitation, JoinString};
use certwheel_core::notify::Ledger;
use certwheel_core::order::SavedOrder;
use certwheel_core::pki::{KeyType, PrivateKey};
use certwheel_core::reason::Reason;
use certwheel_core::record::{Part, Record, Roots, Verdict};
use certwheel_core::spec::{Proof, RootsProof, Starttls, Target};
use certwheel_core::time::Timestamp;
use certwheel_core::{Problem, ProblemKind};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::enroll::protocol::{
    AUDIENCE, Admission, Answer, Grant, JOIN, Knock, Question, REPORT, SIGN, WAIT,
};
use crate::inject::Settings;
use crate::inject::sidecar::Orders;
use crate::issuer::acme::{AccountState, Entries};
use crate::state::{Member, Membership, RemoteKeys, decode_record, encode_record};

fn fixture(name: &str) -> Value {
    let path = format!(
        "{}/tests/e2e/fixtures/{name}.json",
        env!("CARGO_MANIFEST_DIR")
    );
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// A later release may write more.
#[track_caller]
fn assert_kept(before: &Value, after: &Value) {
    match before {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(key, value)| assert_kept(value, &after[key])),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(index, item)| assert_kept(item, &after[index])),
        _ => assert_eq!(before, after),
    }
}

#[track_caller]
fn reopen<T: Serialize + DeserializeOwned>(stored: &Value) -> T {
    let opened: T = serde_json::from_value(stored.clone()).unwrap();
    assert_kept(stored, &json!(opened));
    opened
}

/// `gained` has only the fields that a record has gained since version 1.
#[track_caller]
fn reopen_with(gained: &Value) -> Record {
    let mut stored = fixture("v1/full-record");
    stored.as_object_mut().unwrap().remove("version");
    for (key, value) in gained.as_object().unwrap() {
        match (&mut stored[key], value) {
            (Value::Object(fields), Value::Object(more)) => fields.extend(more.clone()),
            (place, _) => *place = value.clone(),
        }
    }
    reopen(&stored)
}

#[test]
fn a_record_loses_no_field_and_no_word() {
    let (stored, words) = (fixture("v1/full-record"), fixture("v1/words"));
    let record = decode_record(stored.to_string().as_bytes(), "the fixture").unwrap();
    assert_kept(
        &stored,
        &serde_json::from_slice(&encode_record(&record).unwrap()).unwrap(),
    );
    reopen::<Vec<Reason>>(&words["reasons"]);
    reopen::<Vec<Verdict>>(&words["verdicts"]);
    reopen::<Vec<Proof>>(&words["proofs"]);
    reopen::<Vec<Stage>>(&words["stages"]);
}

#[test]
fn a_pending_order_loses_no_field() {
    let stored = fixture("v2/order");
    let mut order = json!(serde_json::from_value::<SavedOrder>(stored.clone()).unwrap());
    order["version"] = certwheel_core::order::VERSION.into();
    assert_kept(&stored, &order);
}

#[test]
fn a_fault_keeps_its_kind_and_one_of_a_later_release_is_read() {
    let mut record = Record::default();
    let problem = Problem::new("a", "b").of_kind(ProblemKind::Unavailable);
    record.fail(Part::Source, problem, Timestamp::UNIX_EPOCH);
    let text = String::from_utf8(encode_record(&record).unwrap()).unwrap();
    assert_eq!(decode_record(text.as_bytes(), ""), Ok(record));
    let later = decode_record(text.replace("unavailable", "later").as_bytes(), "").unwrap();
    assert_eq!(later.faults[0].problem.kind, ProblemKind::Other);
}

#[test]
fn a_running_pod_is_still_understood_and_answered() {
    let sidecar = fixture("v1/sidecar");
    assert!(
        Settings::read(reopen::<Orders>(&sidecar["orders"]).annotations)
            .unwrap()
            .signals()
    );
    assert_eq!(
        (&sidecar["audience"], &sidecar["routes"]),
        (&json!(AUDIENCE), &json!([REPORT, WAIT, SIGN]))
    );
    reopen::<Question>(&sidecar["question"]);
    reopen::<Vec<Answer>>(&sidecar["answers"]);
    reopen::<Problem>(&sidecar["refusal"]);
}

#[test]
fn version_2_loses_no_word_and_is_written_only_where_one_is_used() {
    let words = fixture("v2/words");
    reopen::<Vec<Starttls>>(&words["protocols"]);
    reopen::<Vec<Verdict>>(&words["verdicts"]);
    reopen::<Vec<RootsProof>>(&words["rootsProofs"]);
    reopen::<Grant>(&words["grant"]);
    let mut record = Record {
        roots: reopen::<Roots>(&words["roots"]),
        ..Record::default()
    };
    let version = |record: &Record| {
        let bytes = encode_record(record).unwrap();
        assert_eq!(decode_record(&bytes, "").as_ref(), Ok(record));
        serde_json::from_slice::<Value>(&bytes).unwrap()["version"].take()
    };
    assert_eq!(version(&record), 1);
    for target in reopen::<Vec<Target>>(&words["targets"]) {
        record.about.verify = vec![target];
        assert_eq!(version(&record), 2);
    }
}

#[test]
fn what_is_stored_of_a_trouble_loses_no_field() {
    let troubles = fixture("v2/troubles");
    reopen::<Member>(&troubles["member"]);
    reopen::<Ledger>(&troubles["ledger"]);
    assert_eq!(reopen_with(&troubles["record"]).version(), 2);
}

#[test]
fn what_is_stored_of_an_acme_ca_loses_no_field() {
    let stored = fixture("v3/acme");
    reopen::<AccountState>(&stored["account"]);
    reopen::<Entries>(&stored["published"]);
    let mut record = Record {
        renewal_info: reopen(&stored["renewalInfo"]),
        revocations: reopen(&stored["revocations"]),
        failed_orders: reopen(&stored["failedOrders"]),
        ..Record::default()
    };
    assert_eq!(record.version(), 1);
    record.faults = reopen(&stored["faults"]);
    assert_eq!(record.version(), 3);
    assert_eq!(
        decode_record(&encode_record(&record).unwrap(), ""),
        Ok(record)
    );
}

#[test]
fn what_a_hub_and_its_hosts_store_loses_no_field() {
    let mut stored = fixture("v3/fleet");
    reopen::<Host>(&stored["host"]);
    reopen::<Invitation>(&stored["invitation"]);
    reopen::<HubState>(&stored["hub"]);
    assert_eq!(reopen_with(&stored["record"]).version(), 1);
    stored["membership"]["key"] = json!(PrivateKey::generate(KeyType::default()).unwrap());
    reopen::<Membership>(&stored["membership"]);
}

#[test]
fn an_earlier_host_is_still_understood_and_answered() {
    let fleet = fixture("v3/fleet");
    let string: JoinString = fleet["joinString"].as_str().unwrap().parse().unwrap();
    assert_eq!(json!(string.pin), fleet["hub"]["pin"]);
    assert_eq!(json!(string.secret()), fleet["knock"]["secret"]);
    assert_eq!(json!(string.digest()), fleet["digest"]);
    assert_eq!(fleet["route"], JOIN);
    reopen::<Knock>(&fleet["knock"]);
    reopen::<Admission>(&fleet["admission"]);
    reopen::<Question>(&fleet["question"]);
    // It has only the fields that a sidecar's answer lacks.
    let mut answer = fixture("v1/sidecar")["answers"][0].take();
    let more = fleet["answer"].as_object().unwrap().clone();
    answer.as_object_mut().unwrap().extend(more);
    reopen::<Answer>(&answer);
}

#[test]
fn a_ca_of_version_2_loses_no_field() {
    let stored = fixture("v2/ca");
    let authority = reopen::<Authority>(&stored["ca"]);
    assert!(authority.is_whole());
    assert_eq!(authority.version(), 2);
    reopen::<RemoteKeys>(&stored["keys"]);
    reopen::<Seat>(&stored["seat"]);
    reopen::<Member>(&stored["member"]);
    reopen::<Staging>(&stored["staging"]);
}

#[test]
fn a_ca_of_version_1_stays_one_until_it_needs_more() {
    let mut stored = fixture("v1/ca");
    stored.as_object_mut().unwrap().remove("version");
    let authority = reopen::<Authority>(&stored);
    let now = authority.since;
    assert_eq!(authority.version(), 1);
    assert_eq!(authority.advance(now).advance(now).version(), 1);
    let waived = authority.waive(&["web".into()]).unwrap();
    assert_eq!(waived.version(), 2);
    assert_eq!(waived.advance(now).advance(now).version(), 1);
}
