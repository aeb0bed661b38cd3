# Generated from crates/certwheel/src/controller/api.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hosts.certwheel.dev
spec:
  group: certwheel.dev
  names:
    categories:
    - certwheel
    kind: Host
    plural: hosts
    singular: host
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.authority
      name: Authority
      priority: 0
      type: string
    - jsonPath: .status.lastHeard
      name: Last heard
      priority: 0
      type: date
    - jsonPath: .status.validUntil
      name: Valid until
      priority: 0
      type: string
    - jsonPath: .spec.names
      name: Names
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A machine that gets its certificates from an Authority. `certwheel join` makes
          it.
        properties:
          spec:
            description: >-
              A machine that gets its certificates from an Authority. `certwheel join` makes
              it.
            properties:
              authority:
                description: What signs for it.
                type: string
              key:
                description: The SHA-256 digest of its public key. Without one, it is shut out.
                pattern: ^[0-9a-f]{64}$
                type: string
              maxLifetimeSeconds:
                description: The longest that its certificates may last.
                format: int64
                type: integer
              names:
                description: The patterns that the names in its certificates must match.
                items:
                  type: string
                type: array
            type: object
          status:
            properties:
              lastHeard:
                description: When it last called, to within a minute.
                format: date-time
                type: string
              record:
                description: >-
                  Its reports, and the roots that its leaves hold. `certwheel status --authority
                  NAME` shows them.
                type: string
              validUntil:
                description: When the last of its leaves ends.
                format: date-time
                type: string
            type: object
        type: object
    served: true
    storage: true
