//! What a notifier is told, and when.

use certwheel_core::Problem;
use certwheel_core::notify::{Concern, Ledger, Pace};
use certwheel_core::record::Part;
use certwheel_core::standing::Trouble;
use certwheel_core::time::{DAY, MINUTE, SECOND, SignedDuration, Timestamp, TimestampExt};

#[derive(Default)]
struct Case {
    ledger: Ledger,
    elapsed: SignedDuration,
    is_down: bool,
    /// How many problems, reminders and recoveries each message had.
    sent: Vec<[usize; 3]>,
}

impl Case {
    /// Looks each second, while these certificates fail.
    fn run(&mut self, failing: std::ops::Range<usize>, duration: SignedDuration) {
        let end = self.elapsed + duration;
        while self.elapsed < end {
            let now = Timestamp::UNIX_EPOCH.plus(self.elapsed);
            let concern = |n: usize| Concern {
                subject: n.to_string(),
                name: n.to_string(),
                trouble: Trouble::Fault(Part::Reload(0)),
                problem: Problem::new(format!("it failed at {now}"), "mend it"),
                patience: SignedDuration::ZERO,
            };
            self.ledger.update(
                failing.clone().map(concern).collect(),
                |_| false,
                Pace::Patient,
                now,
            );
            if let Some(news) = self
                .ledger
                .news(Pace::Patient, now)
                .filter(|_| !self.is_down)
            {
                self.sent.push([
                    news.problems.len(),
                    news.reminders.len(),
                    news.recovered.len(),
                ]);
                self.ledger.told(&news, now);
            }
            self.elapsed += SECOND;
        }
    }

    fn restart(&mut self) {
        self.ledger = self.ledger.to_store(Pace::Patient);
    }
}

#[test]
fn a_fault_is_told_once_reminded_of_daily_through_restarts_and_its_end_is_told() {
    let mut case = Case::default();
    for _ in 0..5 {
        case.run(0..1, DAY / 2);
        case.restart();
    }
    case.run(0..0, MINUTE);
    assert_eq!(case.sent, [[1, 0, 0], [0, 1, 0], [0, 1, 0], [0, 0, 1]]);
}

#[test]
fn neither_a_short_fault_nor_a_short_recovery_is_news() {
    let mut case = Case::default();
    for (failing, seconds) in [(1, 2), (0, 60), (1, 60), (0, 2), (1, 60)] {
        case.run(0..failing, SECOND * seconds);
    }
    assert_eq!(case.sent, [[1, 0, 0]]);
}

#[test]
fn a_storm_that_builds_up_is_one_message_and_an_endless_one_is_not_kept_back() {
    for (seconds, messages) in [(20, 1), (100, 4)] {
        let mut case = Case::default();
        for second in 1..=seconds {
            case.run(0..second * 10, SECOND);
        }
        case.run(0..seconds * 10, MINUTE);
        assert_eq!(case.sent.len(), messages);
        assert_eq!(
            case.sent.iter().map(|it| it[0]).sum::<usize>(),
            seconds * 10
        );
    }
}

#[test]
fn a_fault_that_came_and_went_while_the_notifier_was_down_is_still_told() {
    let mut case = Case {
        is_down: true,
        ..Case::default()
    };
    case.run(0..2, MINUTE);
    case.restart();
    case.run(0..1, MINUTE);
    case.is_down = false;
    case.run(0..1, MINUTE);
    assert_eq!(case.sent, [[1, 0, 1]]);
}

#[test]
fn flapping_is_slowed_to_a_message_a_minute() {
    let mut case = Case::default();
    for round in 0..720 {
        case.run(0..round % 2, SECOND * 5);
    }
    assert!((50..=75).contains(&case.sent.len()), "{}", case.sent.len());
}

#[test]
fn an_overdue_renewal_that_gets_a_cause_has_not_recovered() {
    let (mut ledger, now) = (Ledger::default(), Timestamp::UNIX_EPOCH);
    let mut recoveries = Vec::new();
    for trouble in [
        Some(Trouble::Overdue),
        Some(Trouble::Fault(Part::Hook)),
        None,
    ] {
        let concern = |trouble| Concern {
            subject: "a".into(),
            name: "a".into(),
            trouble,
            problem: Problem::new("a", "b"),
            patience: SignedDuration::ZERO,
        };
        ledger.update(
            trouble.map(concern).into_iter().collect(),
            |_| false,
            Pace::LastChance,
            now,
        );
        let news = ledger.news(Pace::LastChance, now).unwrap();
        ledger.told(&news, now);
        recoveries.push(news.recovered.len());
    }
    assert_eq!(recoveries, [0, 0, 2]);
}
