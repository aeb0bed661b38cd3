# Generated from crates/certwheel/src/controller/api.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: authorities.certwheel.dev
spec:
  group: certwheel.dev
  names:
    categories:
    - certwheel
    kind: Authority
    plural: authorities
    singular: authority
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      priority: 0
      type: string
    - jsonPath: .status.stage
      name: Stage
      priority: 0
      type: string
    - jsonPath: .status.blockerCount
      name: Blockers
      priority: 0
      type: string
    - jsonPath: .status.movesAt
      name: Moves at
      priority: 0
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A CA, and who may have which names from it.
        properties:
          metadata:
            properties:
              name:
                maxLength: 63
                type: string
            type: object
          spec:
            description: A CA, and who may have which names from it.
            properties:
              allowedNames:
                description: >-
                  Patterns of the names that it signs. * is one label, and ** is one or more.
                  {namespace} and {clusterDomain} are filled in, and for pods {serviceAccount}, {pod}
                  and {podIP}. The default allows a namespace its own Service names, and a pod its
                  address and SPIFFE id; with acme it is none.
                items:
                  maxLength: 2048
                  minLength: 1
                  type: string
                maxItems: 256
                type: array
              allowedNamesByNamespace:
                additionalProperties:
                  items:
                    type: string
                  type: array
                description: For each namespace, patterns of further names that it alone may have.
                type: object
              configMap:
                description: >-
                  Keeps the trusted roots under the key ca.crt of a ConfigMap, for pods that only
                  need trust.
                properties:
                  extraRoots:
                    description: Further roots, in PEM.
                    maxLength: 262144
                    type: string
                  name:
                    description: Its name in each namespace.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  namespaceSelector:
                    description: The namespaces that get it. The default is all.
                    properties:
                      matchExpressions:
                        description: Requirements that must all be met.
                        items:
                          properties:
                            key:
                              description: The label.
                              type: string
                            operator:
                              description: How the label must relate to the values.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: For In and NotIn.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must all be there.
                        type: object
                    type: object
                  publicRoots:
                    description: Adds the public roots that the controller's image has.
                    type: boolean
                  truststore:
                    description: Adds truststore.p12, for Java. Its password is changeit.
                    type: boolean
                required:
                - name
                type: object
              maxLifetime:
                description: The longest lifetime that may be asked for. The default is 90d.
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w|y))+)$
                type: string
              minLifetime:
                description: The shortest lifetime that may be asked for. The default is 5m.
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w|y))+)$
                type: string
              namespace:
                description: >-
                  Makes it private to this namespace. No other may use it, it signs any name and
                  subject, and source.ca.secretName is a Secret there.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              namespaceSelector:
                description: The namespaces that may use it. The default is all.
                properties:
                  matchExpressions:
                    description: Requirements that must all be met.
                    items:
                      properties:
                        key:
                          description: The label.
                          type: string
                        operator:
                          description: How the label must relate to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: For In and NotIn.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be there.
                    type: object
                type: object
              source:
                description: What signs. The default is the built-in CA.
                maxProperties: 1
                properties:
                  acme:
                    description: >-
                      A CA that speaks ACME, such as Let's Encrypt. It serves RotatingCertificates,
                      and no pods.
                    properties:
                      accountKeySecret:
                        description: >-
                          A Secret in the controller's namespace with the key of an account. The default
                          is a new one.
                        properties:
                          key:
                            description: The key in it. The default is accountKey.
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
                      agreeToTerms:
                        description: "It must be true: you agree to the CA's terms of service."
                        type: boolean
                      bridge:
                        description: >-
                          Whether chains carry the new root signed by the old one, where its key is at
                          hand. The default is true.
                        type: boolean
                      ca:
                        description: The roots for the directory's address, in PEM. The default is the system's.
                        maxLength: 65536
                        type: string
                      checkTimeout:
                        description: How long that check may fail. The default is 3m.
                        type: string
                      directory:
                        description: letsencrypt, letsencrypt-staging, or the URL of a directory.
                        type: string
                      eab:
                        description: An external account binding, where the CA needs one.
                        properties:
                          keyId:
                            description: The id that the CA gave you.
                            type: string
                          keySecret:
                            description: A Secret in the controller's namespace with its HMAC key, in base64url.
                            properties:
                              key:
                                description: The key in it. The default is key.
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
                        required:
                        - keyId
                        - keySecret
                        type: object
                      email:
                        description: A contact for a new account.
                        type: string
                      preferredChain:
                        description: The common name of the root that the chain should lead to.
                        type: string
                      profile:
                        description: One of the CA's profiles, such as shortlived.
                        type: string
                      resolver:
                        description: >-
                          IP or IP:PORT of a resolver that sees what the CA sees. The default is the
                          system's.
                        type: string
                      roots:
                        description: The roots of a private CA's certificates, in PEM, for ca.crt.
                        maxLength: 65536
                        type: string
                      selfCheck:
                        description: >-
                          Whether the controller looks at a challenge before the CA does. The default is
                          true.
                        type: boolean
                      settle:
                        description: How long a stage of a rotation waits once nothing blocks it. The default is 2m.
                        type: string
                      solver:
                        description: How control of a name is proved.
                        maxProperties: 1
                        minProperties: 1
                        properties:
                          dns:
                            description: dns-01, which wildcards need.
                            maxProperties: 1
                            minProperties: 1
                            properties:
                              cloudflare:
                                description: Cloudflare's API.
                                properties:
                                  tokenSecret:
                                    description: >-
                                      A Secret in the controller's namespace with an API token that has Zone Read and
                                      DNS Edit.
                                    properties:
                                      key:
                                        description: The key in it. The default is token.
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
                                required:
                                - tokenSecret
                                type: object
                              rfc2136:
                                description: Dynamic updates, signed with a TSIG key.
                                properties:
                                  algorithm:
                                    description: >-
                                      hmac-sha256, hmac-sha384 or hmac-sha512, where the Secret has the secret alone.
                                      The default is the first.
                                    type: string
                                  keyName:
                                    description: The key's name, where the Secret has the secret alone.
                                    type: string
                                  keySecret:
                                    description: >-
                                      A Secret in the controller's namespace with what tsig-keygen prints, or with
                                      the secret alone in base64.
                                    properties:
                                      key:
                                        description: The key in it. The default is key.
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
                                  server:
                                    description: HOST or HOST:PORT of the zone's primary server.
                                    type: string
                                required:
                                - server
                                - keySecret
                                type: object
                            type: object
                          http:
                            description: >-
                              http-01. The controller answers, behind a route that it makes for each
                              challenge.
                            maxProperties: 1
                            minProperties: 1
                            properties:
                              gateway:
                                description: >-
                                  The Gateway for an HTTPRoute. It must allow routes from the controller's
                                  namespace.
                                properties:
                                  name:
                                    description: The Gateway's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                  namespace:
                                    description: The default is the controller's.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                  sectionName:
                                    description: One of its listeners. The default is all.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                required:
                                - name
                                type: object
                              ingressClass:
                                description: The class of the Ingress.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                            type: object
                        type: object
                      wait:
                        description: >-
                          A pause before the CA is told to look. The default is 0s, with Cloudflare 10s,
                          and with no check 1m.
                        type: string
                    required:
                    - directory
                    - agreeToTerms
                    - solver
                    type: object
                  ca:
                    description: The built-in CA, or with secretName your own.
                    properties:
                      bridge:
                        description: Whether chains carry the new root signed by the old one. The default is true.
                        type: boolean
                      lifetime:
                        description: >-
                          How long each root lasts. It is replaced at two thirds of that. The default is
                          10y.
                        pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w|y))+)$
                        type: string
                      secretName:
                        description: "A Secret in the controller's namespace with your own CA: tls.crt, tls.key and optionally ca.crt."
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      settle:
                        description: How long a stage of a rotation waits once nothing blocks it. The default is 2m.
                        pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w|y))+)$
                        type: string
                      signer:
                        description: Holds the key in place of the controller, from the next root on.
                        maxProperties: 1
                        minProperties: 1
                        properties:
                          transit:
                            description: The Transit engine of a Vault.
                            properties:
                              ca:
                                description: The roots for that address, in PEM. The default is the system's.
                                maxLength: 65536
                                type: string
                              login:
                                description: How the controller logs in.
                                maxProperties: 1
                                minProperties: 1
                                properties:
                                  appRole:
                                    description: With an AppRole.
                                    properties:
                                      mount:
                                        description: Where the method is mounted. The default is approle.
                                        type: string
                                      roleId:
                                        description: The role's id.
                                        type: string
                                      secretIdSecret:
                                        description: A Secret in the controller's namespace with a secret id.
                                        properties:
                                          key:
                                            description: The key in it. The default is secretId.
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
                                    required:
                                    - roleId
                                    - secretIdSecret
                                    type: object
                                  kubernetes:
                                    description: With a service account's token.
                                    properties:
                                      mount:
                                        description: Where the method is mounted. The default is kubernetes.
                                        type: string
                                      role:
                                        description: The role to log in as.
                                        type: string
                                      tokenSecret:
                                        description: >-
                                          A Secret in the controller's namespace with the token. The default is the
                                          controller's own, for the audience vault.
                                        properties:
                                          key:
                                            description: The key in it. The default is token.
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
                                    required:
                                    - role
                                    type: object
                                  tokenSecret:
                                    description: A Secret in the controller's namespace with a token.
                                    properties:
                                      key:
                                        description: The key in it. The default is token.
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
                              mount:
                                description: Where the engine is mounted. The default is transit.
                                type: string
                              namespace:
                                description: The Vault namespace, if it has them.
                                type: string
                              url:
                                description: Its address, such as https://vault.vault.svc:8200.
                                maxLength: 2048
                                pattern: ^https?://
                                type: string
                            required:
                            - url
                            - login
                            type: object
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        lifetime and signer are settings of the built-in CA, and secretName names your
                        own
                      rule: "!has(self.secretName) || (!has(self.lifetime) && !has(self.signer))"
                  certManager:
                    description: >-
                      One of cert-manager's issuers. The requests are made in the controller's
                      namespace.
                    properties:
                      bridge:
                        description: >-
                          Whether chains carry the new root signed by the old one, where its key is at
                          hand. The default is true.
                        type: boolean
                      issuerRef:
                        description: A ClusterIssuer, or an Issuer in the controller's namespace.
                        properties:
                          group:
                            description: The default is cert-manager.io.
                            type: string
                          kind:
                            description: The default is Issuer.
                            type: string
                          name:
                            description: The issuer's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        required:
                        - name
                        type: object
                      settle:
                        description: How long a stage of a rotation waits once nothing blocks it. The default is 2m.
                        type: string
                    required:
                    - issuerRef
                    type: object
                  stepCa:
                    description: Smallstep's CA.
                    properties:
                      bridge:
                        description: >-
                          Whether chains carry the new root signed by the old one, where its key is at
                          hand. The default is true.
                        type: boolean
                      fingerprint:
                        description: SHA-256 of its root, in hexadecimal.
                        type: string
                      passwordSecret:
                        description: A Secret in the controller's namespace with that provisioner's password.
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
                      provisioner:
                        description: The name of a JWK provisioner.
                        type: string
                      settle:
                        description: How long a stage of a rotation waits once nothing blocks it. The default is 2m.
                        type: string
                      url:
                        description: Its address, such as https://ca.step.svc.cluster.local.
                        maxLength: 2048
                        pattern: ^https?://
                        type: string
                    required:
                    - url
                    - fingerprint
                    - provisioner
                    - passwordSecret
                    type: object
                  vault:
                    description: The PKI engine of a Vault.
                    properties:
                      bridge:
                        description: >-
                          Whether chains carry the new root signed by the old one, where its key is at
                          hand. The default is true.
                        type: boolean
                      ca:
                        description: The roots for that address, in PEM. The default is the system's.
                        maxLength: 65536
                        type: string
                      login:
                        description: How the controller logs in.
                        maxProperties: 1
                        minProperties: 1
                        properties:
                          appRole:
                            description: With an AppRole.
                            properties:
                              mount:
                                description: Where the method is mounted. The default is approle.
                                type: string
                              roleId:
                                description: The role's id.
                                type: string
                              secretIdSecret:
                                description: A Secret in the controller's namespace with a secret id.
                                properties:
                                  key:
                                    description: The key in it. The default is secretId.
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
                            required:
                            - roleId
                            - secretIdSecret
                            type: object
                          kubernetes:
                            description: With a service account's token.
                            properties:
                              mount:
                                description: Where the method is mounted. The default is kubernetes.
                                type: string
                              role:
                                description: The role to log in as.
                                type: string
                              tokenSecret:
                                description: >-
                                  A Secret in the controller's namespace with the token. The default is the
                                  controller's own, for the audience vault.
                                properties:
                                  key:
                                    description: The key in it. The default is token.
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
                            required:
                            - role
                            type: object
                          tokenSecret:
                            description: A Secret in the controller's namespace with a token.
                            properties:
                              key:
                                description: The key in it. The default is token.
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
                      mount:
                        description: Where the engine is mounted. The default is pki.
                        type: string
                      namespace:
                        description: The Vault namespace, if it has them.
                        type: string
                      role:
                        description: The role that signs.
                        type: string
                      roots:
                        description: The roots of its certificates, in PEM, where the mount does not hold them.
                        maxLength: 65536
                        type: string
                      settle:
                        description: How long a stage of a rotation waits once nothing blocks it. The default is 2m.
                        type: string
                      url:
                        description: Its address, such as https://vault.vault.svc:8200.
                        maxLength: 2048
                        pattern: ^https?://
                        type: string
                    required:
                    - url
                    - role
                    - login
                    type: object
                type: object
              warnBefore:
                description: >-
                  How long before its end your own CA, or an outside issuer's root, is Expiring.
                  It is also the default of its certificates and pods. The default is a sixth of
                  its life, and at most 30d.
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w|y))+)$
                type: string
            type: object
          status:
            description: Where the CA stands.
            properties:
              aborted:
                description: A change of its source was aborted, and the spec still names the new one.
                type: boolean
              answered:
                description: Internal. The last value of the annotation certwheel.dev/renew that was met.
                type: string
              answeredEmergency:
                description: Internal. The last value of the annotation certwheel.dev/emergency that was met.
                type: string
              blockerCount:
                description: How many consumers hold the stage.
                format: int64
                minimum: 0
                type: integer
              blockers:
                description: The first 50 consumers that hold the stage.
                items:
                  properties:
                    id:
                      description: Names its record.
                      type: string
                    lacks:
                      description: What the stage waits for.
                      type: string
                    name:
                      description: The consumer.
                      type: string
                    until:
                      description: When it stops mattering.
                      format: date-time
                      type: string
                  required:
                  - id
                  - name
                  - lacks
                  - until
                  type: object
                type: array
              conditions:
                description: "Ready: it can sign. Blocked: a consumer holds a rotation up. Expiring, only for a CA that is not built in: one of its certificates nears its end. Refused, only while it holds: the source in the spec is not taken up, and the one before it goes on."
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
              consumerCount:
                description: "During a rotation: how many consumers it has."
                format: int64
                minimum: 0
                type: integer
              controller:
                description: Internal. The namespace of the controller's Lease.
                type: string
              emergency:
                description: True from the start of an emergency until nobody can use the leaked root.
                type: boolean
              gate:
                description: "During a rotation: the value for the annotations certwheel.dev/force, abort and waive."
                type: string
              longestLifetimeSeconds:
                description: >-
                  Internal. The longest maxLifetime that it has had. No tenant holds an old root
                  for longer.
                format: int64
                type: integer
              movesAt:
                description: When the stage ends, if nothing blocks it.
                format: date-time
                type: string
              observedGeneration:
                description: The generation of the spec that this is about.
                format: int64
                minimum: 0
                type: integer
              roots:
                description: The trusted roots, oldest first.
                items:
                  properties:
                    bridgedUntil:
                      description: Until when clients that know only the root before it still work.
                      format: date-time
                      type: string
                    consumers:
                      description: "During a rotation: how many consumers have it stored."
                      format: int64
                      minimum: 0
                      type: integer
                    fingerprint:
                      description: SHA-256, in hexadecimal.
                      type: string
                    notAfter:
                      description: When it ends.
                      format: date-time
                      type: string
                    proofs:
                      additionalProperties:
                        format: int64
                        minimum: 0
                        type: integer
                      description: The same by their rootsProof.
                      type: object
                    signs:
                      description: Whether new leaves lead to it.
                      type: boolean
                    subject:
                      description: Its distinguished name.
                      type: string
                  required:
                  - fingerprint
                  - subject
                  - notAfter
                  - signs
                  type: object
                type: array
              secret:
                description: NAMESPACE/NAME of the Secret that holds the CA. Back it up.
                type: string
              since:
                description: When the stage began.
                format: date-time
                type: string
              stage:
                description: Steady, Spreading or Reissuing. Empty while its source has shown no root.
                type: string
              step:
                description: Internal. Counts the changes of stage.
                format: int64
                minimum: 0
                type: integer
              unabortable:
                description: Internal. Why certwheel.dev/abort would change nothing now.
                type: string
              waived:
                description: The consumers that this rotation does not wait for.
                items:
                  type: string
                type: array
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
