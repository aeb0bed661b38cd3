# A plain Prometheus rules file. The chart puts alertRules.runbookBase in front of each link's "#".
groups:
  - name: certwheel
    rules:
      - alert: CertwheelNoLeader
        expr: absent(certwheel_leader == 1)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "No certwheel replica leads, so no Secret is renewed."
          runbook_url: "docs/reference/alerts.md#certwheelnoleader"
      - alert: CertwheelRenewalOverdue
        expr: time() > certwheel_certificate_renewal_timestamp_seconds
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} should have been renewed."
          runbook_url: "docs/reference/alerts.md#certwheelrenewaloverdue"
      - alert: CertwheelExpired
        expr: time() > certwheel_certificate_not_after_timestamp_seconds
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} has expired."
          runbook_url: "docs/reference/alerts.md#certwheelexpired"
      - alert: CertwheelNotIssued
        expr: max without (proof) (certwheel_certificate_proof) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} has no certificate."
          runbook_url: "docs/reference/alerts.md#certwheelnotissued"
      - alert: CertwheelOldCertificateServed
        expr: certwheel_certificate_served_not_after_timestamp_seconds < certwheel_certificate_not_after_timestamp_seconds
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A pod still serves an old certificate of {{ $labels.namespace }}/{{ $labels.name }}."
          runbook_url: "docs/reference/alerts.md#certwheeloldcertificateserved"
      - alert: CertwheelRootRefused
        expr: certwheel_certificate_roots_proof{proof="refused"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A pod of {{ $labels.namespace }}/{{ $labels.name }} does not trust a stored root."
          runbook_url: "docs/reference/alerts.md#certwheelrootrefused"
      - alert: CertwheelCertificateFault
        expr: certwheel_certificate_fault == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} fails at the stage {{ $labels.stage }}."
          runbook_url: "docs/reference/alerts.md#certwheelcertificatefault"
      # It leaves out what CertwheelCAExpiring reports, or one CA would bring an alert for each of its leaves.
      - alert: CertwheelChainExpiring
        expr: |-
          (certwheel_certificate_chain_not_after_timestamp_seconds and certwheel_certificate_chain_expiring == 1)
          unless
          certwheel_certificate_chain_not_after_timestamp_seconds == on (role, subject) group_left ()
            max by (role, subject) (certwheel_ca_chain_not_after_timestamp_seconds and certwheel_ca_chain_expiring == 1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.role }} {{ $labels.subject }} of {{ $labels.namespace }}/{{ $labels.name }} ends at {{ $value | humanizeTimestamp }}."
          runbook_url: "docs/reference/alerts.md#certwheelchainexpiring"
      - alert: CertwheelRotationBlocked
        expr: certwheel_ca_blockers > 0
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "A consumer has held up the rotation of Authority {{ $labels.name }} for a day."
          runbook_url: "docs/reference/alerts.md#certwheelrotationblocked"
      - alert: CertwheelCAFault
        expr: certwheel_ca_fault == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The CA {{ $labels.name }} cannot sign or move."
          runbook_url: "docs/reference/alerts.md#certwheelcafault"
      - alert: CertwheelCAExpiring
        expr: certwheel_ca_chain_not_after_timestamp_seconds and certwheel_ca_chain_expiring == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.role }} {{ $labels.subject }} of Authority {{ $labels.name }} ends at {{ $value | humanizeTimestamp }}."
          runbook_url: "docs/reference/alerts.md#certwheelcaexpiring"
      - alert: CertwheelWorkloadFault
        expr: certwheel_workload_faults > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pod(s) of {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} fail at the stage {{ $labels.stage }}."
          runbook_url: "docs/reference/alerts.md#certwheelworkloadfault"
      - alert: CertwheelWorkloadBehind
        expr: sum without (state) (certwheel_workload_pods{state=~"overdue|stale|missing"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pod(s) of {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} have an overdue, stale or missing certificate."
          runbook_url: "docs/reference/alerts.md#certwheelworkloadbehind"
      - alert: CertwheelWorkloadExpired
        expr: time() > certwheel_workload_not_after_timestamp_seconds
        labels: {severity: critical}
        annotations:
          summary: "A pod of {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} has an expired certificate."
          runbook_url: "docs/reference/alerts.md#certwheelworkloadexpired"
      - alert: CertwheelWorkloadExpiring
        expr: certwheel_workload_pods{state="expiring"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pod(s) of {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} rely on a certificate that ends soon, and that certwheel cannot renew."
          runbook_url: "docs/reference/alerts.md#certwheelworkloadexpiring"
      - alert: CertwheelWorkloadRootRefused
        expr: certwheel_workload_roots_proof{proof="refused"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pod(s) of {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} do not trust a stored root."
          runbook_url: "docs/reference/alerts.md#certwheelworkloadrootrefused"
      - alert: CertwheelNotificationsFailing
        expr: certwheel_notifications_failing > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The last attempt of {{ $value }} notifier(s) failed."
          runbook_url: "docs/reference/alerts.md#certwheelnotificationsfailing"
