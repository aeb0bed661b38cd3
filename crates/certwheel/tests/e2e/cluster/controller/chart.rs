//! What the chart renders.

use super::CHART;
use crate::cluster::lab::Lab;

#[test]
fn the_chart_checks_its_values_and_renders_its_options() {
    let lab = Lab::new();
    let render = |values: &str| {
        lab.helm(&format!(
            "template certwheel {CHART} --kube-version 1.34.0 {values}"
        ))
    };
    lab.helm(&format!("lint --strict {CHART} --kube-version 1.34.0"))
        .ok();
    render("--set replicas=3").exits(1).says("replicas");
    render("--set logFormat=xml").exits(1).says("logFormat");
    let plain = render("").ok().says("kind: PodDisruptionBudget");
    assert!(
        !plain.has("ServiceMonitor")
            && !plain.has("--cert-manager-annotation")
            && !plain.has("caBundle:")
    );
    let monitored = render("--set serviceMonitor.enabled=true,alertRules.enabled=true").ok();
    monitored
        .says("kind: ServiceMonitor")
        .says("{{ $labels.name }}");
}
