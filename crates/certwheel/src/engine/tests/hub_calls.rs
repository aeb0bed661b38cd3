//! Seeded mutations of a host's calls, against the real hub. None may panic, or gain a name.

use certwheel_core::fleet::{Machine, Title, Wish};
use certwheel_core::pki::{Csr, Fingerprint, Name, PrivateKey, Request};
use certwheel_core::standing::Standing;
use certwheel_core::time::DAY;
use fastrand::Rng;
use serde_json::{Value, json};

use super::simulation::fleet::{join, start_hub};
use super::world::World;
use crate::engine::Push;
use crate::enroll::http::parse_question;
use crate::enroll::hub::Peer;
use crate::enroll::protocol::{Caller, Knock, Question};

const RECORD: &str = include_str!("../../../tests/e2e/fixtures/v1/full-record.json");

/// Puts an awkward value in place of one, at any depth.
fn mutate_value(value: &mut Value, rng: &mut Rng) {
    let inner: Option<&mut Value> = match value {
        _ if rng.usize(..12) == 0 => None,
        Value::Object(fields) => rng.choice(fields.values_mut()),
        Value::Array(items) => rng.choice(items.iter_mut()),
        _ => None,
    };
    if let Some(inner) = inner {
        return mutate_value(inner, rng);
    }
    let awkward = json!([
        null, true, 0, -1, u64::MAX, u32::MAX, 1e300, "", "\u{0}\u{202e}", "../x", "a".repeat(5_000), [], {},
        "9999-12-30T00:00:00Z", "-009999-01-03T00:00:00Z", "PT2562047788015215H", "-PT2562047788015215H",
        "0".repeat(64), {"reload": u32::MAX},
    ]);
    *value = rng.choice(awkward.as_array().unwrap()).unwrap().clone();
}

fn mutate_bytes(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let at: usize = rng.usize(..bytes.len());
    match rng.usize(..4) {
        0 => bytes.truncate(at.max(1)),
        1 => bytes.insert(at, rng.u8(..)),
        2 => bytes[at] ^= 1 << rng.u8(..8),
        _ => bytes[at] = rng.alphanumeric() as u8,
    }
}

#[test]
fn no_mutation_of_a_call_panics_or_gains_a_name() {
    let world = World::default();
    let (hub, _) = start_hub(&world, world.platform());
    let key = Fingerprint::of(b"key");
    let peer = Peer {
        key,
        address: [127, 0, 0, 1].into(),
    };
    join(&world, &hub, "db1", peer);
    let names: Vec<Name> = vec!["db1.test".parse().unwrap()];
    let request = Request::new(names, DAY);
    let csr = Csr::new(&request, &PrivateKey::generate(request.key_type).unwrap()).unwrap();
    let sound = json!(Question {
        request: Some(csr.to_pem()),
        wish: Some(Wish::of(&request)),
        serial: Some(1),
        caller: Some(Caller {
            host: "db1".into(),
            certificate: "tls".into(),
            machine: Machine {
                disk: key,
                boot: key
            },
        }),
        ..Question::default()
    });
    let mut rng = Rng::with_seed(18);
    let (mut signed, mut reported, mut refused) = (0, 0, 0);
    for round in 0..4_000 {
        world.state().elapsed += certwheel_core::time::SECOND * 2;
        let mut question: Value = sound.clone();
        let mut record: Value = serde_json::from_str(RECORD).unwrap();
        record["retired"] = false.into();
        mutate_value(
            if rng.bool() {
                &mut record
            } else {
                &mut question
            },
            &mut rng,
        );
        if let Some(fields) = question.as_object_mut() {
            fields.insert("record".into(), record.to_string().into());
        }
        let mut bytes: Vec<u8> = question.to_string().into();
        if rng.usize(..4) == 0 {
            mutate_bytes(&mut bytes, &mut rng);
        }
        if let Ok(knock) = parse_question::<Knock>(&bytes) {
            assert!(world.at_once(hub.join(peer, knock)).is_err());
        }
        let Ok(question) = parse_question::<Question>(&bytes) else {
            refused += 1;
            continue;
        };
        if round % 3 == 0 {
            if let Ok(answer) = world.at_once(hub.sign(peer, question)) {
                assert_eq!(answer.chain[0].names(), request.names);
                assert!(answer.chain[0].not_after().duration_since(world.now()) <= DAY);
                signed += 1;
            }
            continue;
        }
        reported += usize::from(world.at_once(hub.report(peer, question)).is_ok());
        // Whatever was stored goes through a gate, and into `status` and the metrics.
        world.push(Push::Begin);
        world.at_once(hub.grant_turns()).unwrap();
        for consumer in world.at_once(world.state_store().consumers()).unwrap() {
            Standing::of(&consumer.record.unwrap(), world.now()).troubles(world.now());
        }
        let host = world
            .at_once(world.state_store().host(&Title::host("db1")))
            .unwrap();
        assert_eq!(
            host.unwrap().key,
            Some(key),
            "{}",
            String::from_utf8_lossy(&bytes)
        );
    }
    assert!(
        signed > 300 && reported > 300 && refused > 300,
        "{signed} {reported} {refused}"
    );
}
