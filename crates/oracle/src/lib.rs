//! The rule that every test of certwheel answers to: while certwheel says that all is well, a
//! strict client succeeds.
//!
//! [`Oracle`] holds the rule. The end-to-end tests give it a client on a socket, the simulation
//! gives it [`peers::connect`], and scripts give the program of this crate two commands.

pub mod peers;

#[derive(Clone, Debug, Default)]
pub struct Oracle {
    pub calls: usize,
    pub failures: usize,
    /// The calls that were made while certwheel said that all is well.
    pub green: usize,
    /// How those of them failed that did.
    pub violations: Vec<String>,
}

impl Oracle {
    /// Makes one call. certwheel is asked again after a failure, since it may have taken its word
    /// back before the call was made.
    pub fn observe(
        &mut self,
        mut is_green: impl FnMut() -> bool,
        call: impl FnOnce() -> Result<(), String>,
    ) {
        let was_green: bool = is_green();
        let outcome: Result<(), String> = call();
        self.calls += 1;
        self.failures += usize::from(outcome.is_err());
        match outcome {
            Ok(()) => self.green += usize::from(was_green),
            Err(cause) if was_green && is_green() => {
                self.green += 1;
                self.violations.push(cause);
            }
            Err(_) => {}
        }
    }
}
