# What evidence.py reads: when each watch began and ended, when pods were touched, and when a controller led.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    verbs: [watch]
    resources:
      - {group: "", resources: [secrets, pods]}
      - {group: certificates.k8s.io, resources: [certificatesigningrequests]}
      - {group: discovery.k8s.io, resources: [endpointslices]}
      - {group: certwheel.dev, resources: [rotatingcertificates]}
  - level: Metadata
    verbs: [patch]
    resources: [{group: "", resources: [pods]}]
  - level: Metadata
    verbs: [update, patch]
    namespaces: [certwheel]
    resources: [{group: coordination.k8s.io, resources: [leases]}]
