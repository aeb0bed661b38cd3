//! Which orders of an account may be open at the same time.

use std::sync::{Arc, Mutex, Weak};

use crate::engine::Order;
use crate::lock::lock;

/// Each open name is an entry in a journal, and the journals of an Authority share a Secret.
const NAMES: usize = 300;
const NAMES_FOR_RENEWALS: usize = 500;
const NAMES_OF_ONE_NAMESPACE: usize = 100;

#[derive(Default)]
pub struct Turns(Mutex<Vec<Weak<Turn>>>);

/// It ends when it is dropped.
pub struct Turn {
    wanted: String,
    /// `None` on a host.
    namespace: Option<String>,
    names: usize,
}

impl Turns {
    /// The error says what the order waits for. One that `is_placed` does not wait.
    pub fn take(
        &self,
        order: Order<'_>,
        wanted: &str,
        is_placed: bool,
    ) -> Result<Arc<Turn>, &'static str> {
        let turn = Turn {
            wanted: wanted.into(),
            namespace: order.certificate.split_once('/').map(|(it, _)| it.into()),
            names: order.request.names.len(),
        };
        let mut all = lock(&self.0);
        all.retain(|it| it.strong_count() > 0);
        let others: Vec<Arc<Turn>> = all.iter().filter_map(Weak::upgrade).collect();
        if !is_placed {
            turn.fits(&others, order.replaces.is_some())?;
        }
        let turn: Arc<Turn> = Arc::new(turn);
        all.push(Arc::downgrade(&turn));
        Ok(turn)
    }
}

impl Turn {
    fn fits(&self, others: &[Arc<Self>], is_renewal: bool) -> Result<(), &'static str> {
        // Let's Encrypt would give both the same order, and end it when both finalize it.
        if others.iter().any(|it| it.wanted == self.wanted) {
            return Err("the order of another certificate with the same names");
        }
        let neighbours = others.iter().filter(|it| it.namespace == self.namespace);
        let of_namespace: usize = neighbours.map(|it| it.names).sum();
        if self.namespace.is_some() && of_namespace + self.names > NAMES_OF_ONE_NAMESPACE {
            return Err("the other orders of its namespace");
        }
        let open: usize = others.iter().map(|it| it.names).sum();
        if open + self.names
            > if is_renewal {
                NAMES_FOR_RENEWALS
            } else {
                NAMES
            }
        {
            return Err("the other orders of its account");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use certwheel_core::pki::{Csr, KeyType, Pair, PrivateKey, Request, make_challenge};
    use certwheel_core::time::Timestamp;

    use super::*;

    #[test]
    fn neither_a_namespace_nor_new_certificates_take_the_room_of_a_renewal() {
        let names = (0..100).map(|it| format!("n{it}.test").parse().unwrap());
        let request = Request::of_names(names.collect());
        let csr = Csr::new(&request, &PrivateKey::generate(KeyType::default()).unwrap()).unwrap();
        let pair = make_challenge(&request.names[0], "", Timestamp::now()).unwrap();
        let turns = Turns::default();
        let take = |certificate: &str, wanted: &str, replaces: Option<&Pair>| {
            let new = Order::new("", &csr, &request, Timestamp::now());
            turns.take(
                Order {
                    certificate,
                    replaces,
                    ..new
                },
                wanted,
                false,
            )
        };
        let mut open = vec![take("a/1", "1", None).unwrap()];
        assert!(
            take("a/2", "2", None)
                .err()
                .unwrap()
                .contains("its namespace")
        );
        assert!(
            take("b/1", "1", None)
                .err()
                .unwrap()
                .contains("the same names")
        );
        open.extend([
            take("b/1", "3", None).unwrap(),
            take("c/1", "4", None).unwrap(),
        ]);
        assert!(
            take("d/1", "5", None)
                .err()
                .unwrap()
                .contains("its account")
        );
        assert!(take("d/1", "5", Some(&pair)).is_ok());
        open.clear();
        assert!(take("a/2", "1", None).is_ok());
    }
}
