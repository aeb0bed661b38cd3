# Generated from crates/certwheel/src/controller/api.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rotatingcertificates.certwheel.dev
spec:
  group: certwheel.dev
  names:
    categories:
    - certwheel
    kind: RotatingCertificate
    plural: rotatingcertificates
    shortNames:
    - rcert
    singular: rotatingcertificate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      priority: 0
      type: string
    - jsonPath: .status.conditions[?(@.type=="Served")].status
      name: Served
      priority: 0
      type: string
    - jsonPath: .status.conditions[?(@.type=="Healthy")].status
      name: Healthy
      priority: 0
      type: string
    - jsonPath: .spec.secretName
      name: Secret
      priority: 0
      type: string
    - jsonPath: .status.notAfter
      name: Expires
      priority: 0
      type: string
    - jsonPath: .status.renewalTime
      name: Renews
      priority: 1
      type: string
    - jsonPath: .status.proof
      name: Proof
      priority: 1
      type: string
    - jsonPath: .status.rootsProof
      name: Roots
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    - jsonPath: .status.conditions[?(@.status=="False")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A certificate in a Secret that is renewed, delivered, and checked to be served.
        properties:
          spec:
            description: A certificate in a Secret that is renewed, delivered, and checked to be served.
            properties:
              commonName:
                description: >-
                  The subject's common name, checked like a name. The default is the first name
                  that fits.
                maxLength: 64
                minLength: 1
                type: string
              escalate:
                description: >-
                  What is done, once, if a pod still serves an old certificate or lacks a root
                  after verifyTimeout.
                items:
                  properties:
                    restart:
                      description: A rollout of a workload in this namespace.
                      properties:
                        interval:
                          description: The least time between two rollouts. The default is 1m.
                          pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w|y))+)$
                          type: string
                        kind:
                          description: The workload's kind.
                          enum:
                          - Deployment
                          - StatefulSet
                          - DaemonSet
                          type: string
                        name:
                          description: The workload's name.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                  required:
                  - restart
                  type: object
                maxItems: 16
                type: array
              formats:
                description: Further keys in the Secret.
                properties:
                  combined:
                    description: "tls-combined.pem: the chain and the key."
                    properties:
                      keyFirst:
                        description: Puts the key before the chain.
                        type: boolean
                    type: object
                  der:
                    description: "key.der: the key in DER."
                    type: object
                  pkcs1:
                    description: tls.key as PKCS#1 or SEC1, in place of PKCS#8.
                    type: object
                  pkcs12:
                    description: keystore.p12 and truststore.p12.
                    properties:
                      alias:
                        description: The name of the key's entry. The default is certificate.
                        maxLength: 255
                        pattern: ^[ -~]+$
                        type: string
                      legacy:
                        description: 3DES and SHA-1, for Java before 8u301 and 11.0.12.
                        type: boolean
                      passwordSecret:
                        description: A Secret in this namespace with the password. Without one it is changeit.
                        properties:
                          key:
                            description: The key in it. The default is password.
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        required:
                        - name
                        type: object
                    type: object
                type: object
              keyType:
                description: The default is ecdsa-p256. Each renewal has a new key.
                enum:
                - ecdsa-p256
                - ecdsa-p384
                - ed25519
                - rsa-2048
                - rsa-3072
                - rsa-4096
                type: string
              lifetime:
                description: >-
                  How long each certificate lasts. The default is 30d, within the Authority's
                  limits.
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w|y))+)$
                type: string
              minProof:
                description: >-
                  What lets a CA rotation drop the old root before the old leaf expires. The
                  default is verified.
                enum:
                - verified
                - acknowledged
                - assumed
                type: string
              minRootsProof:
                description: >-
                  What a CA rotation waits for before the new root signs. A refusal holds it
                  whatever this says.
                enum:
                - verified
                - restarted
                - acknowledged
                - assumed
                type: string
              names:
                description: >-
                  DNS names, IP addresses, URIs and e-mail addresses. The Authority must allow
                  each.
                items:
                  maxLength: 2048
                  minLength: 1
                  type: string
                maxItems: 1000
                minItems: 1
                type: array
              reload:
                description: What is done after each change of the Secret.
                items:
                  properties:
                    restart:
                      description: A rollout of a workload in this namespace.
                      properties:
                        interval:
                          description: The least time between two rollouts. The default is 1m.
                          pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w|y))+)$
                          type: string
                        kind:
                          description: The workload's kind.
                          enum:
                          - Deployment
                          - StatefulSet
                          - DaemonSet
                          type: string
                        name:
                          description: The workload's name.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                  required:
                  - restart
                  type: object
                maxItems: 16
                type: array
              renewAt:
                description: >-
                  The share of its life at which it is renewed, or a range. The default is
                  60%-70%.
                pattern: ^[0-9.]+%?(-[0-9.]+)?%$
                type: string
              renewBefore:
                description: How long before its end it is renewed, in place of renewAt.
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w|y))+)$
                type: string
              secretName:
                description: The Secret, in this namespace, with tls.crt, tls.key and ca.crt.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              secretTemplate:
                description: Labels and annotations for the Secret.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Added to the Secret's annotations.
                    maxProperties: 64
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    description: Added to the Secret's labels.
                    maxProperties: 64
                    type: object
                type: object
              source:
                description: Where the certificate comes from. The default is the Authority named default.
                maxProperties: 1
                properties:
                  authority:
                    description: An Authority signs it.
                    properties:
                      name:
                        description: The Authority's name.
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                  external:
                    description: Someone else, such as cert-manager, writes the Secret. certwheel never does.
                    type: object
                  selfSignedCa:
                    description: >-
                      It is a root CA with its key. Each renewal makes a new one, and the old one
                      stays in ca.crt while it is needed.
                    type: object
                type: object
              subject:
                description: >-
                  The whole subject, such as CN=web,O=team. Only from a private Authority, or for
                  selfSignedCa.
                maxLength: 2048
                minLength: 1
                type: string
              usages:
                description: The default is both.
                items:
                  enum:
                  - server
                  - client
                  type: string
                maxItems: 2
                minItems: 1
                type: array
              verify:
                description: Where the certificate must be seen served.
                items:
                  properties:
                    checkRoots:
                      description: >-
                        Set it to false for pods that take their clients from another CA, and need not
                        trust the stored roots.
                      type: boolean
                    discover:
                      description: "Whatever is found to use the Secret: pods that mount it, and the ingress controller of an Ingress or Gateway that names it. It needs the chart's certManager.mode or ingress.enabled."
                      properties:
                        ports:
                          description: >-
                            The containers' ports, by number or name. The default is those that are known
                            to speak TLS.
                          items:
                            maxLength: 63
                            minLength: 1
                            type: string
                          maxItems: 16
                          type: array
                        restart:
                          description: "Restarts the workload of each pod that is stale after verifyTimeout. A pod may also ask for that itself, with the annotation certwheel.dev/escalate: restart."
                          type: boolean
                      type: object
                    pods:
                      description: Each pod that mounts the Secret.
                      properties:
                        port:
                          description: >-
                            A container's port, by number or name. The default is each declared port that
                            speaks TLS.
                          x-kubernetes-int-or-string: true
                      type: object
                    proxyProtocol:
                      description: Send a PROXY header first, as a load balancer would.
                      type: boolean
                    serverName:
                      description: The name to ask for in the handshake. The default is one of the certificate's.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    service:
                      description: Each pod behind a Service in this namespace.
                      properties:
                        name:
                          description: The Service's name.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        port:
                          description: The Service's port, by number or name. A Service with one port needs none.
                          x-kubernetes-int-or-string: true
                      required:
                      - name
                      type: object
                    starttls:
                      description: What is spoken before the handshake.
                      enum:
                      - postgres
                      - mysql
                      - smtp
                      - imap
                      - pop3
                      - ldap
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: give either service or pods, or discover
                    rule: "[has(self.service), has(self.pods), has(self.discover)].exists_one(it, it)"
                maxItems: 16
                type: array
              verifyTimeout:
                description: How long pods get to serve a new certificate. The default is 2m.
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w|y))+)$
                type: string
              warnBefore:
                description: >-
                  How long before its end a certificate in the chain that certwheel cannot renew
                  is Expiring. The default is the Authority's, or else a sixth of that
                  certificate's life and at most 30d.
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w|y))+)$
                type: string
            required:
            - secretName
            type: object
            x-kubernetes-validations:
            - message: "give names, or set source to {external: {}}"
              rule: >-
                (has(self.source) && has(self.source.external)) || has(self.names) ||
                has(self.commonName) || has(self.subject)
            - message: "someone else writes an external Secret: leave out names, commonName, subject, lifetime, keyType, usages, renewAt, renewBefore, formats and secretTemplate"
              rule: "!(has(self.source) && has(self.source.external)) || !(has(self.names) || has(self.commonName) || has(self.subject) || has(self.lifetime) || has(self.keyType) || has(self.usages) || has(self.renewAt) || has(self.renewBefore) || has(self.formats) || has(self.secretTemplate))"
            - message: give subject or commonName, not both
              rule: "!(has(self.subject) && has(self.commonName))"
            - message: give renewAt or renewBefore, not both
              rule: "!(has(self.renewAt) && has(self.renewBefore))"
            - message: "escalate runs only when verify finds an old certificate: add verify or minRootsProof: restarted, or use reload"
              rule: "!has(self.escalate) || size(self.escalate) == 0 || (has(self.verify) && size(self.verify) > 0) || (has(self.minRootsProof) && self.minRootsProof == 'restarted')"
            - message: "only verify can show the roots: add verify, or set minRootsProof to restarted"
              rule: "!has(self.minRootsProof) || self.minRootsProof != 'verified' || (has(self.verify) && size(self.verify) > 0)"
          status:
            description: What is stored, and what is served.
            properties:
              conditions:
                description: "Ready: a valid certificate for this spec is in the Secret. Served: every pod under verify was seen serving it, and none refuses a root. Healthy: no step fails. Expiring, only where the chain has a certificate that certwheel cannot renew: that one nears its end."
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause and, for a fault, its fix.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this is about.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: One word for the cause.
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      description: What it is about.
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              fingerprint:
                description: SHA-256 of the stored leaf, in hexadecimal.
                type: string
              notAfter:
                description: When the stored chain ends.
                format: date-time
                type: string
              observedGeneration:
                description: The generation of the spec that this is about.
                format: int64
                minimum: 0
                type: integer
              proof:
                description: verified, acknowledged or assumed.
                type: string
              record:
                description: >-
                  The controller's memory of this certificate. It holds no key. Do not read or
                  change it.
                type: string
              renewalTime:
                description: When it is due for renewal.
                format: date-time
                type: string
              rootsProof:
                description: "The evidence that the pods trust the stored roots: verified, restarted, acknowledged, assumed or refused."
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
