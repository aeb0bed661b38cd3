groups:
  - name: certwheel
    rules:
      - alert: CertwheelNoLeader
        expr: absent(certwheel_leader == 1)
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "No certwheel replica leads, so no Secret is renewed."}
      - alert: CertwheelRenewalOverdue
        expr: time() > certwheel_certificate_renewal_timestamp_seconds
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.namespace }}/{{ $labels.name }} should have been renewed."}
      - alert: CertwheelExpired
        expr: time() > certwheel_certificate_not_after_timestamp_seconds
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.namespace }}/{{ $labels.name }} has expired."}
      - alert: CertwheelNotIssued
        expr: max without (proof) (certwheel_certificate_proof) == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.namespace }}/{{ $labels.name }} has no certificate."}
      - alert: CertwheelOldCertificateServed
        expr: certwheel_certificate_served_not_after_timestamp_seconds < certwheel_certificate_not_after_timestamp_seconds
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A pod still serves an old certificate of {{ $labels.namespace }}/{{ $labels.name }}."}
      - alert: CertwheelRootRefused
        expr: certwheel_certificate_roots_proof{proof="refused"} == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A pod of {{ $labels.namespace }}/{{ $labels.name }} does not trust a stored root."}
      - alert: CertwheelRotationBlocked
        expr: certwheel_ca_blockers > 0
        for: 1d
        labels: {severity: warning}
        annotations: {summary: "A consumer has held up the rotation of Authority {{ $labels.name }} for a day."}
