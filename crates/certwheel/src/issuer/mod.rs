//! The sources that sign a request, whose key certwheel makes.

pub mod built_in;
pub mod cert_manager;
pub mod csr;
pub mod own_ca;
pub mod step_ca;
