//! How many tests work at once. The harness has more threads than that, so that tests which wait
//! for the cluster do not keep the others from the cores.

use std::cell::RefCell;
use std::sync::{Condvar, Mutex, PoisonError};

/// They mostly wait for other processes, so it is more than there are cores.
const SEATS: usize = 6;

static TAKEN: Mutex<usize> = Mutex::new(0);
static FREED: Condvar = Condvar::new();

thread_local! {
    /// Each test has a thread of its own, and gives its seat back when that ends.
    static OWN: RefCell<Option<Seat>> = const { RefCell::new(None) };
}

struct Seat;

impl Drop for Seat {
    fn drop(&mut self) {
        *TAKEN.lock().unwrap_or_else(PoisonError::into_inner) -= 1;
        FREED.notify_one();
    }
}

/// A test's own helper threads have no name, and share its seat.
pub fn take_seat() {
    if std::thread::current().name().is_some() && OWN.with_borrow(Option::is_none) {
        sit(SEATS);
    }
}

/// Afterwards it does not queue again, since others may be waiting for it.
pub fn without_seat<T>(wait: impl FnOnce() -> T) -> T {
    OWN.set(None);
    let outcome = wait();
    sit(usize::MAX);
    outcome
}

fn sit(seats: usize) {
    let taken = TAKEN.lock().unwrap_or_else(PoisonError::into_inner);
    let waited = FREED.wait_while(taken, |taken| *taken >= seats);
    *waited.unwrap_or_else(PoisonError::into_inner) += 1;
    OWN.set(Some(Seat));
}
