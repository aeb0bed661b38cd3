use certwheel_core::time::{DAY, SignedDuration};

use super::world::World;

#[test]
fn ten_thousand_certificates_are_each_renewed_once_per_lifetime_and_none_expires() {
    const COUNT: usize = 10_000;
    let world = World::with_sites(COUNT);
    let state_store = world.state_store();
    let certificate = |site| {
        let mut certificate = world.certificate(&state_store, site);
        // So that only the deadline queue can bring a renewal about.
        certificate.spec.poll = DAY * 30;
        certificate
    };
    let mut process = world.start((0..COUNT).map(certificate).collect());

    // The third renewal comes by 3 x 70% of 24 h, and a fourth not before 4 x 60%.
    world.run(&mut process, SignedDuration::from_hours(51));

    let state = world.state();
    let mut per_minute = std::collections::BTreeMap::new();
    for site in &state.sites {
        assert_eq!(site.leaves.len(), 4);
        for pair in site.leaves.windows(2) {
            let ((stored, ends), (replaced, _)) = (pair[0], pair[1]);
            let used = replaced.duration_since(stored).as_secs_f64()
                / ends.duration_since(stored).as_secs_f64();
            assert!(
                (0.5999..0.7001).contains(&used),
                "renewed at {used} of its life"
            );
            *per_minute.entry(replaced.as_second() / 60).or_insert(0) += 1;
        }
        assert!(site.leaves[3].1 > state.now());
    }
    // An even spread over the 144 minutes of the first window is 69 a minute.
    assert!(
        per_minute.values().all(|count| *count < 140),
        "the renewals come in a burst"
    );
}
