//! Against the cluster that `scripts/test` starts. Each test has namespaces of its own, and
//! certwheel has only the rights that `certwheel manifests` prints for the test's config.

mod consul;
mod lab;
mod objects;
mod webhook;
mod while_away;
