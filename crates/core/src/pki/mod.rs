//! Names, keys, certificates and chains: reading them as users have them, and making new ones.

mod cert;
mod checked;
mod fingerprint;
mod key;
mod name;
mod pair;
pub mod pem;
mod probe;
mod request;
pub mod review;
mod sign;
mod strict;
mod subject;
mod unsigned;
mod validate;

pub use cert::Cert;
pub use fingerprint::Fingerprint;
pub use key::{KeyType, PrivateKey, key_family};
pub use name::{MAX_NAMES, Name};
pub use pair::{CertSet, Pair, Window, fingerprints, order_chain, root_of};
pub use probe::RootName;
pub use request::{Csr, Request, Usages};
pub(crate) use sign::BACKDATE;
pub use sign::{Draft, Signer, make_challenge, make_identity, make_self_signed_ca};
pub use strict::{Anchors, check_served};
pub use subject::{Subject, escape_attribute};
pub use unsigned::{PublicKey, Unsigned};
pub use validate::{Rejection, validate};
