# For `promtool test rules`. Each trouble begins at minute 10, beside something that is well.
# Its alert is quiet until the wait is over, then fires, and clears once the trouble ends.
rule_files: [../alerts.yaml]
evaluation_interval: 1m
tests:
  - name: CertwheelNoLeader
    interval: 1m
    input_series:
      - {series: 'certwheel_leader{pod="a"}', values: 1x9 0x49}
      - {series: 'certwheel_leader{pod="b"}', values: 0x39 1x19}
    alert_rule_test:
      - {alertname: CertwheelNoLeader, eval_time: 19m, exp_alerts: []}
      - alertname: CertwheelNoLeader
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No certwheel replica leads, so no Secret is renewed."
              runbook_url: "docs/reference/alerts.md#certwheelnoleader"
      - {alertname: CertwheelNoLeader, eval_time: 40m, exp_alerts: []}

  - name: CertwheelRenewalOverdue
    interval: 1m
    input_series:
      - {series: 'certwheel_certificate_renewal_timestamp_seconds{namespace="demo", name="web"}', values: 590x39 86400x19}
      - {series: 'certwheel_certificate_renewal_timestamp_seconds{namespace="demo", name="well"}', values: 86400x59}
    alert_rule_test:
      - {alertname: CertwheelRenewalOverdue, eval_time: 24m, exp_alerts: []}
      - alertname: CertwheelRenewalOverdue
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: demo, name: web}
            exp_annotations:
              summary: "demo/web should have been renewed."
              runbook_url: "docs/reference/alerts.md#certwheelrenewaloverdue"
      - {alertname: CertwheelRenewalOverdue, eval_time: 40m, exp_alerts: []}

  - name: CertwheelExpired
    interval: 1m
    input_series:
      - {series: 'certwheel_certificate_not_after_timestamp_seconds{namespace="demo", name="web"}', values: 590x39 86400x19}
      - {series: 'certwheel_certificate_not_after_timestamp_seconds{namespace="demo", name="well"}', values: 86400x59}
    alert_rule_test:
      - {alertname: CertwheelExpired, eval_time: 9m, exp_alerts: []}
      - alertname: CertwheelExpired
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: demo, name: web}
            exp_annotations:
              summary: "demo/web has expired."
              runbook_url: "docs/reference/alerts.md#certwheelexpired"
      - {alertname: CertwheelExpired, eval_time: 40m, exp_alerts: []}

  - name: CertwheelNotIssued
    interval: 1m
    input_series:
      - {series: 'certwheel_certificate_proof{namespace="demo", name="web", proof="assumed"}', values: _x10 0x29 1x19}
      - {series: 'certwheel_certificate_proof{namespace="demo", name="web", proof="verified"}', values: _x10 0x49}
      - {series: 'certwheel_certificate_proof{namespace="demo", name="well", proof="assumed"}', values: 0x59}
      - {series: 'certwheel_certificate_proof{namespace="demo", name="well", proof="verified"}', values: 1x59}
    alert_rule_test:
      - {alertname: CertwheelNotIssued, eval_time: 24m, exp_alerts: []}
      - alertname: CertwheelNotIssued
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: demo, name: web}
            exp_annotations:
              summary: "demo/web has no certificate."
              runbook_url: "docs/reference/alerts.md#certwheelnotissued"
      - {alertname: CertwheelNotIssued, eval_time: 40m, exp_alerts: []}

  - name: CertwheelOldCertificateServed
    interval: 1m
    input_series:
      - {series: 'certwheel_certificate_not_after_timestamp_seconds{namespace="demo", name="web"}', values: 7200x9 86400x49}
      - {series: 'certwheel_certificate_served_not_after_timestamp_seconds{namespace="demo", name="web"}', values: 7200x39 86400x19}
      - {series: 'certwheel_certificate_not_after_timestamp_seconds{namespace="demo", name="well"}', values: 86400x59}
      - {series: 'certwheel_certificate_served_not_after_timestamp_seconds{namespace="demo", name="well"}', values: 86400x59}
    alert_rule_test:
      - {alertname: CertwheelOldCertificateServed, eval_time: 24m, exp_alerts: []}
      - alertname: CertwheelOldCertificateServed
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: demo, name: web}
            exp_annotations:
              summary: "A pod still serves an old certificate of demo/web."
              runbook_url: "docs/reference/alerts.md#certwheeloldcertificateserved"
      - {alertname: CertwheelOldCertificateServed, eval_time: 40m, exp_alerts: []}

  - name: CertwheelRootRefused
    interval: 1m
    input_series:
      - {series: 'certwheel_certificate_roots_proof{namespace="demo", name="web", proof="refused"}', values: _x10 1x29 stale}
      - {series: 'certwheel_certificate_roots_proof{namespace="demo", name="well", proof="refused"}', values: 0x59}
      - {series: 'certwheel_certificate_roots_proof{namespace="demo", name="well", proof="verified"}', values: 1x59}
    alert_rule_test:
      - {alertname: CertwheelRootRefused, eval_time: 24m, exp_alerts: []}
      - alertname: CertwheelRootRefused
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: demo, name: web, proof: refused}
            exp_annotations:
              summary: "A pod of demo/web does not trust a stored root."
              runbook_url: "docs/reference/alerts.md#certwheelrootrefused"
      - {alertname: CertwheelRootRefused, eval_time: 40m, exp_alerts: []}

  - name: CertwheelCertificateFault
    interval: 1m
    input_series:
      - {series: 'certwheel_certificate_fault{namespace="demo", name="web", stage="reload"}', values: _x10 1x29 stale}
      - {series: 'certwheel_certificate_fault{namespace="demo", name="well", stage="source"}', values: _x20 1x9 stale}
    alert_rule_test:
      - {alertname: CertwheelCertificateFault, eval_time: 24m, exp_alerts: []}
      - alertname: CertwheelCertificateFault
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: demo, name: web, stage: reload}
            exp_annotations:
              summary: "demo/web fails at the stage reload."
              runbook_url: "docs/reference/alerts.md#certwheelcertificatefault"
      - {alertname: CertwheelCertificateFault, eval_time: 40m, exp_alerts: []}

  - name: CertwheelChainExpiring
    interval: 1m
    input_series:
      - {series: 'certwheel_certificate_chain_not_after_timestamp_seconds{namespace="demo", name="web", role="intermediate", subject="CN=issuing"}', values: 86400x59}
      - {series: 'certwheel_certificate_chain_expiring{namespace="demo", name="web", role="intermediate", subject="CN=issuing"}', values: 0x9 1x29 0x19}
      - {series: 'certwheel_certificate_chain_not_after_timestamp_seconds{namespace="demo", name="well", role="intermediate", subject="CN=issuing"}', values: 864000x59}
      - {series: 'certwheel_certificate_chain_expiring{namespace="demo", name="well", role="intermediate", subject="CN=issuing"}', values: 0x59}
      # An Authority that does not warn yet hides nothing.
      - {series: 'certwheel_ca_chain_not_after_timestamp_seconds{name="well", role="intermediate", subject="CN=issuing"}', values: 86400x59}
      - {series: 'certwheel_ca_chain_expiring{name="well", role="intermediate", subject="CN=issuing"}', values: 0x59}
      # This one warns of another CA with the same subject, and hides only the certificate under that.
      - {series: 'certwheel_ca_chain_not_after_timestamp_seconds{name="company", role="intermediate", subject="CN=issuing"}', values: 7200x59}
      - {series: 'certwheel_ca_chain_expiring{name="company", role="intermediate", subject="CN=issuing"}', values: 1x59}
      - {series: 'certwheel_certificate_chain_not_after_timestamp_seconds{namespace="demo", name="under", role="intermediate", subject="CN=issuing"}', values: 7200x59}
      - {series: 'certwheel_certificate_chain_expiring{namespace="demo", name="under", role="intermediate", subject="CN=issuing"}', values: 1x59}
    alert_rule_test:
      - {alertname: CertwheelChainExpiring, eval_time: 24m, exp_alerts: []}
      - alertname: CertwheelChainExpiring
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: demo, name: web, role: intermediate, subject: CN=issuing}
            exp_annotations:
              summary: "The intermediate CN=issuing of demo/web ends at 1970-01-02 00:00:00 +0000 UTC."
              runbook_url: "docs/reference/alerts.md#certwheelchainexpiring"
      - {alertname: CertwheelChainExpiring, eval_time: 40m, exp_alerts: []}

  - name: CertwheelRotationBlocked
    interval: 1m
    input_series:
      - {series: 'certwheel_ca_blockers{name="company"}', values: 0x9 2x1489 0x19}
      - {series: 'certwheel_ca_blockers{name="well"}', values: 0x1519}
    alert_rule_test:
      - {alertname: CertwheelRotationBlocked, eval_time: 1d9m, exp_alerts: []}
      - alertname: CertwheelRotationBlocked
        eval_time: 1d10m
        exp_alerts:
          - exp_labels: {severity: warning, name: company}
            exp_annotations:
              summary: "A consumer has held up the rotation of Authority company for a day."
              runbook_url: "docs/reference/alerts.md#certwheelrotationblocked"
      - {alertname: CertwheelRotationBlocked, eval_time: 1d1h, exp_alerts: []}

  - name: CertwheelCAFault
    interval: 1m
    input_series:
      - {series: 'certwheel_ca_fault{name="company"}', values: 0x9 1x29 0x19}
      - {series: 'certwheel_ca_fault{name="well"}', values: 0x59}
    alert_rule_test:
      - {alertname: CertwheelCAFault, eval_time: 19m, exp_alerts: []}
      - alertname: CertwheelCAFault
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, name: company}
            exp_annotations:
              summary: "The CA company cannot sign or move."
              runbook_url: "docs/reference/alerts.md#certwheelcafault"
      - {alertname: CertwheelCAFault, eval_time: 40m, exp_alerts: []}

  - name: CertwheelCAExpiring
    interval: 1m
    input_series:
      - {series: 'certwheel_ca_chain_not_after_timestamp_seconds{name="company", role="intermediate", subject="CN=issuing"}', values: 86400x59}
      - {series: 'certwheel_ca_chain_expiring{name="company", role="intermediate", subject="CN=issuing"}', values: 0x9 1x29 0x19}
      - {series: 'certwheel_ca_chain_not_after_timestamp_seconds{name="well", role="intermediate", subject="CN=issuing"}', values: 864000x59}
      - {series: 'certwheel_ca_chain_expiring{name="well", role="intermediate", subject="CN=issuing"}', values: 0x59}
    alert_rule_test:
      - {alertname: CertwheelCAExpiring, eval_time: 24m, exp_alerts: []}
      - alertname: CertwheelCAExpiring
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, name: company, role: intermediate, subject: CN=issuing}
            exp_annotations:
              summary: "The intermediate CN=issuing of Authority company ends at 1970-01-02 00:00:00 +0000 UTC."
              runbook_url: "docs/reference/alerts.md#certwheelcaexpiring"
      - {alertname: CertwheelCAExpiring, eval_time: 40m, exp_alerts: []}

  - name: CertwheelWorkloadFault
    interval: 1m
    input_series:
      - {series: 'certwheel_workload_faults{namespace="demo", kind="Deployment", name="web", stage="reload"}', values: _x10 2x29 stale}
      - {series: 'certwheel_workload_faults{namespace="demo", kind="StatefulSet", name="well", stage="source"}', values: _x20 1x9 stale}
    alert_rule_test:
      - {alertname: CertwheelWorkloadFault, eval_time: 24m, exp_alerts: []}
      - alertname: CertwheelWorkloadFault
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: demo, kind: Deployment, name: web, stage: reload}
            exp_annotations:
              summary: "2 pod(s) of Deployment demo/web fail at the stage reload."
              runbook_url: "docs/reference/alerts.md#certwheelworkloadfault"
      - {alertname: CertwheelWorkloadFault, eval_time: 40m, exp_alerts: []}

  - name: CertwheelWorkloadBehind
    interval: 1m
    input_series:
      # A change from one of these states to another does not start the wait again.
      - {series: 'certwheel_workload_pods{namespace="demo", kind="Deployment", name="web", state="missing"}', values: _x10 2x4 stale}
      - {series: 'certwheel_workload_pods{namespace="demo", kind="Deployment", name="web", state="stale"}', values: _x15 2x4 stale}
      - {series: 'certwheel_workload_pods{namespace="demo", kind="Deployment", name="web", state="overdue"}', values: _x20 2x19 stale}
      - {series: 'certwheel_workload_pods{namespace="demo", kind="Deployment", name="web", state="ok"}', values: 1x59}
      - {series: 'certwheel_workload_pods{namespace="demo", kind="StatefulSet", name="well", state="rotating"}', values: 3x59}
    alert_rule_test:
      - {alertname: CertwheelWorkloadBehind, eval_time: 24m, exp_alerts: []}
      - alertname: CertwheelWorkloadBehind
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: demo, kind: Deployment, name: web}
            exp_annotations:
              summary: "2 pod(s) of Deployment demo/web have an overdue, stale or missing certificate."
              runbook_url: "docs/reference/alerts.md#certwheelworkloadbehind"
      - {alertname: CertwheelWorkloadBehind, eval_time: 40m, exp_alerts: []}

  - name: CertwheelWorkloadExpired
    interval: 1m
    input_series:
      - {series: 'certwheel_workload_not_after_timestamp_seconds{namespace="demo", kind="Deployment", name="web"}', values: 590x39 86400x19}
      - {series: 'certwheel_workload_not_after_timestamp_seconds{namespace="demo", kind="StatefulSet", name="well"}', values: 86400x59}
    alert_rule_test:
      - {alertname: CertwheelWorkloadExpired, eval_time: 9m, exp_alerts: []}
      - alertname: CertwheelWorkloadExpired
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: demo, kind: Deployment, name: web}
            exp_annotations:
              summary: "A pod of Deployment demo/web has an expired certificate."
              runbook_url: "docs/reference/alerts.md#certwheelworkloadexpired"
      - {alertname: CertwheelWorkloadExpired, eval_time: 40m, exp_alerts: []}

  - name: CertwheelWorkloadExpiring
    interval: 1m
    input_series:
      - {series: 'certwheel_workload_pods{namespace="demo", kind="Deployment", name="web", state="expiring"}', values: _x10 2x29 stale}
      - {series: 'certwheel_workload_pods{namespace="demo", kind="StatefulSet", name="well", state="ok"}', values: 3x59}
    alert_rule_test:
      - {alertname: CertwheelWorkloadExpiring, eval_time: 24m, exp_alerts: []}
      - alertname: CertwheelWorkloadExpiring
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: demo, kind: Deployment, name: web, state: expiring}
            exp_annotations:
              summary: "2 pod(s) of Deployment demo/web rely on a certificate that ends soon, and that certwheel cannot renew."
              runbook_url: "docs/reference/alerts.md#certwheelworkloadexpiring"
      - {alertname: CertwheelWorkloadExpiring, eval_time: 40m, exp_alerts: []}

  - name: CertwheelWorkloadRootRefused
    interval: 1m
    input_series:
      - {series: 'certwheel_workload_roots_proof{namespace="demo", kind="Deployment", name="web", proof="refused"}', values: _x10 2x29 stale}
      - {series: 'certwheel_workload_roots_proof{namespace="demo", kind="StatefulSet", name="well", proof="verified"}', values: 3x59}
    alert_rule_test:
      - {alertname: CertwheelWorkloadRootRefused, eval_time: 24m, exp_alerts: []}
      - alertname: CertwheelWorkloadRootRefused
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: demo, kind: Deployment, name: web, proof: refused}
            exp_annotations:
              summary: "2 pod(s) of Deployment demo/web do not trust a stored root."
              runbook_url: "docs/reference/alerts.md#certwheelworkloadrootrefused"
      - {alertname: CertwheelWorkloadRootRefused, eval_time: 40m, exp_alerts: []}

  - name: CertwheelNotificationsFailing
    interval: 1m
    input_series:
      - {series: 'certwheel_notifications_failing{pod="a"}', values: 0x9 1x29 0x19}
      - {series: 'certwheel_notifications_failing{pod="b"}', values: 0x59}
    alert_rule_test:
      - {alertname: CertwheelNotificationsFailing, eval_time: 24m, exp_alerts: []}
      - alertname: CertwheelNotificationsFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, pod: a}
            exp_annotations:
              summary: "The last attempt of 1 notifier(s) failed."
              runbook_url: "docs/reference/alerts.md#certwheelnotificationsfailing"
      - {alertname: CertwheelNotificationsFailing, eval_time: 40m, exp_alerts: []}
