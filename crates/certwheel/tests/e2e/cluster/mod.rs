//! Against the cluster that `scripts/test` starts. Each test has namespaces of its own, and
//! certwheel has only the rights that `certwheel manifests` prints for the test's config, or
//! those of its chart.

mod access;
mod api;
mod audit;
mod cert_manager;
mod consul;
mod controller;
mod etcd;
mod format_1;
mod guides;
mod hosts;
mod ingress;
mod issuers;
mod kubeconfig;
mod lab;
mod objects;
mod pods;
mod proof;
mod remote_controller;
mod signs_of_life;
mod trust;
mod webhook;
mod while_away;
mod with_faults;
mod workloads;
