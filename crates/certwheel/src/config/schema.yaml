# `certwheel schema` prints this as JSON, with each map closed to other keys.
# It helps an editor; only `certwheel check` knows every rule.
$schema: "https://json-schema.org/draft/2020-12/schema"
title: certwheel config
type: object
required: [version]
properties:
  version: {enum: [1, "1"], description: Always 1.}
  certificates:
    type: object
    description: Each under a name of your choice.
    additionalProperties: {$ref: "#/$defs/certificate"}
  notify:
    description: Whom to tell of any fault.
    anyOf: [{type: [array, "null"], items: {$ref: "#/$defs/notify"}}, {$ref: "#/$defs/notify"}]
  source: {$ref: "#/$defs/source", description: "In place of certificates: what signs for a hub."}
$defs:
  flag: {enum: [true, false, "true", "false", "yes", "no", "on", "off"]}
  duration: {type: [string, integer], examples: ["30s", "2m", "24h", "30d"]}
  text: {type: [string, number, boolean]}
  usage: {enum: [server, client]}

  command:
    description: A string runs in a shell. A list runs as it is.
    anyOf: [{type: [array, "null"], items: {$ref: "#/$defs/text"}}, {$ref: "#/$defs/text"}]

  exec:
    type: object
    required: [command]
    properties:
      command: {$ref: "#/$defs/command"}
      timeout: {$ref: "#/$defs/duration", description: The default is 60s.}

  object:
    type: object
    required: [name]
    properties:
      namespace: {type: string, description: "The default is that of -n, or else of the context or pod."}
      name: {type: string, description: The object's name.}

  secretKey:
    type: object
    required: [name]
    properties:
      namespace: {type: string, description: "The default is that of -n, or else of the context or pod."}
      name: {type: string, description: The Secret's name.}
      key: {type: string, description: The key in it.}

  kubeconfig:
    type: object
    minProperties: 1
    properties:
      path: {type: string, description: A kubeconfig file.}
      secret: {$ref: "#/$defs/object", description: A Secret with the key kubeconfig.}

  certificate:
    type: [object, "null"]
    properties:
      names:
        description: "DNS names, IP addresses, URIs or e-mail addresses."
        anyOf: [{type: [array, "null"], items: {$ref: "#/$defs/text"}}, {$ref: "#/$defs/text"}]
      subject: {type: string, description: "As in CN=web,O=team. The default has the first name."}
      usages:
        description: The default is both.
        anyOf: [{type: [array, "null"], items: {$ref: "#/$defs/usage"}}, {$ref: "#/$defs/usage"}]
      keyType:
        type: string
        description: The default is ecdsa-p256.
        examples: [ecdsa-p256, ecdsa-p384, ed25519, rsa-2048, rsa-3072, rsa-4096]
      reuseKey: {$ref: "#/$defs/flag", description: Keep the key at a renewal. The default is false.}
      lifetime: {$ref: "#/$defs/duration", description: Of each leaf. The default is 24h.}
      renewAt: {type: string, description: The share of the life after which to renew. The default is 60%-70%.}
      renewBefore: {$ref: "#/$defs/duration", description: "In place of renewAt: renew this long before the end."}
      warnBefore:
        $ref: "#/$defs/duration"
        description: When a certificate that certwheel cannot renew turns expiring.
      source:
        $ref: "#/$defs/source"
        description: "Where it comes from. The default is the built-in CA, or the hub after a join."
      trust:
        description: What gets a new root before any leaf under it is stored.
        anyOf: [{type: [array, "null"], items: {$ref: "#/$defs/trust"}}, {$ref: "#/$defs/trust"}]
      store:
        description: Where the pair and its roots are written.
        anyOf: [{type: [array, "null"], items: {$ref: "#/$defs/store"}}, {$ref: "#/$defs/store"}]
      preflight:
        description: Checks that must pass before any reload.
        anyOf: [{type: [array, "null"], items: {$ref: "#/$defs/preflight"}}, {$ref: "#/$defs/preflight"}]
      reload:
        description: What makes the server read the files again.
        anyOf: [{type: [array, "null"], items: {$ref: "#/$defs/reload"}}, {$ref: "#/$defs/reload"}]
      verify:
        description: What must serve the stored certificate.
        anyOf: [{type: [array, "null"], items: {$ref: "#/$defs/verify"}}, {$ref: "#/$defs/verify"}]
      verifyTimeout: {$ref: "#/$defs/duration", description: How long a target may lag. The default is 2m.}
      escalate:
        description: What restarts a server that still lags after verifyTimeout.
        anyOf: [{type: [array, "null"], items: {$ref: "#/$defs/reload"}}, {$ref: "#/$defs/reload"}]
      turns: {type: string, description: "Under a hub, the members of this group escalate one at a time."}
      hooks: {type: string, description: A folder of scripts.}
      events: {$ref: "#/$defs/events", description: Kubernetes Events about it.}
      notify:
        description: Whom to tell of its faults.
        anyOf: [{type: [array, "null"], items: {$ref: "#/$defs/notify"}}, {$ref: "#/$defs/notify"}]
      minProof:
        enum: [verified, acknowledged, assumed]
        description: What lets an old root go before its last leaf expires. The default is verified.
      minRootsProof:
        enum: [assumed, acknowledged, restarted, verified]
        description: What shows that a new root is trusted. The default is assumed.

  source:
    type: object
    minProperties: 1
    properties:
      ca: {$ref: "#/$defs/ca", description: "The built-in CA, or with cert and key your own."}
      hub:
        description: The hub that this machine has joined.
        type: [object, "null"]
        properties:
          settle: {$ref: "#/$defs/duration", description: The pause before each gate of a rotation opens.}
      acme: {$ref: "#/$defs/acme", description: "Let's Encrypt, or another ACME CA."}
      vault:
        description: Vault's PKI engine.
        type: object
        required: [url, role, login]
        properties:
          url: {type: string, description: Vault's address.}
          ca: {type: string, description: The roots for that address. The default is the system's.}
          namespace: {type: string, description: The Vault namespace.}
          login: {$ref: "#/$defs/vaultLogin"}
          mount: {type: string, description: The default is pki.}
          role: {type: string, description: The role that signs.}
          roots: {type: string, description: "The roots of its certificates, if the mount lacks them."}
          settle: {$ref: "#/$defs/duration", description: The pause before each gate of a rotation opens.}
          bridge:
            $ref: "#/$defs/flag"
            description: Whether the chain carries the cross-signed bridge. The default is true.
      stepCa:
        description: step-ca.
        type: object
        required: [url, fingerprint]
        properties:
          url: {type: string, description: "https://HOST:PORT."}
          fingerprint: {$ref: "#/$defs/text", description: Of its root.}
          provisioner: {type: string, description: A JWK provisioner.}
          passwordFile: {type: string, description: A file with that provisioner's password.}
          passwordSecret: {$ref: "#/$defs/secretKey", description: A Secret with that provisioner's password.}
          tokenFile: {type: string, description: "In place of a provisioner: a one-time token."}
          settle: {$ref: "#/$defs/duration", description: The pause before each gate of a rotation opens.}
          bridge:
            $ref: "#/$defs/flag"
            description: Whether the chain carries the cross-signed bridge. The default is true.
      certManager:
        description: A cert-manager issuer.
        type: object
        required: [issuerRef]
        properties:
          issuerRef:
            description: The issuer.
            type: object
            required: [name]
            properties:
              name: {type: string, description: Its name.}
              kind: {type: string, description: The default is Issuer.}
              group: {type: string, description: The default is cert-manager.io.}
          namespace: {type: string, description: "The default is that of -n, or else of the context or pod."}
          settle: {$ref: "#/$defs/duration", description: The pause before each gate of a rotation opens.}
          bridge:
            $ref: "#/$defs/flag"
            description: Whether the chain carries the cross-signed bridge. The default is true.
      csr:
        description: A Kubernetes signer.
        type: [object, "null"]
        properties:
          signerName: {type: string, description: The signer.}
          approve: {$ref: "#/$defs/flag", description: Approve its own requests.}
          timeout: {$ref: "#/$defs/duration", description: How long a request may be pending. The default is 15m.}
          ca: {type: string, description: The signer's roots.}
          bootstrap: {$ref: "#/$defs/kubeconfig", description: For when no other credential of a kubeconfig works.}
          fallback: {$ref: "#/$defs/kubeconfig", description: Asks for a kubeconfig's first certificate.}
          profile: {enum: [gardener], description: Makes the request as gardenlet does.}
          settle: {$ref: "#/$defs/duration", description: The pause before each gate of a rotation opens.}
      files:
        description: A pair that something else renews.
        type: object
        required: [cert]
        properties:
          cert: {type: string, description: The chain.}
          key: {type: string, description: Its key. A .pfx or .p12 needs none.}
          ca: {type: string, description: The roots.}
          passwordFile: {type: string, description: "The password of a PKCS#12 file or an encrypted key."}
          settle: {$ref: "#/$defs/duration", description: The pause before each gate of a rotation opens.}
      secret:
        description: A Secret that something else renews.
        type: object
        required: [name]
        properties:
          namespace: {type: string, description: "The default is that of -n, or else of the context or pod."}
          name: {type: string, description: The Secret's name.}
          touchPods:
            $ref: "#/$defs/flag"
            description: "Touch the pods that mount it, so that they get a change at once. The default is true."
          settle: {$ref: "#/$defs/duration", description: The pause before each gate of a rotation opens.}
      exec:
        description: A command that fetches a pair.
        type: object
        required: [command]
        properties:
          command: {$ref: "#/$defs/command"}
          timeout: {$ref: "#/$defs/duration", description: The default is 60s.}
          settle: {$ref: "#/$defs/duration", description: The pause before each gate of a rotation opens.}
      etcd:
        description: A pair that something else writes to etcd.
        type: object
        required: [endpoints, cert, key]
        properties:
          endpoints:
            description: "1 to 16 URLs."
            anyOf: [{type: [array, "null"], items: {$ref: "#/$defs/text"}}, {$ref: "#/$defs/text"}]
          api: {enum: [v3, v2], description: The default is v3.}
          cert: {type: string, description: The etcd key of the chain.}
          key: {type: string, description: The etcd key of the private key.}
          ca: {type: string, description: The etcd key of the roots.}
          tls:
            description: For the connection to etcd.
            type: [object, "null"]
            properties:
              ca: {type: string, description: The roots of its certificate.}
              cert: {type: string, description: A client certificate.}
              key: {type: string, description: That one's key.}
          username: {type: string, description: A login.}
          passwordFile: {type: string, description: Its password.}
          settle: {$ref: "#/$defs/duration", description: The pause before each gate of a rotation opens.}

  ca:
    type: [object, "null"]
    properties:
      cert: {type: string, description: The chain.}
      key: {type: string, description: Its key. A .pfx or .p12 needs none.}
      ca: {type: string, description: The roots.}
      passwordFile: {type: string, description: "The password of a PKCS#12 file or an encrypted key."}
      lifetime: {$ref: "#/$defs/duration", description: Of each root of the built-in CA. The default is 10y.}
      secret: {$ref: "#/$defs/object", description: Keeps the built-in CA in place of the state folder.}
      signer:
        description: "Holds the key, from the next root on."
        type: object
        minProperties: 1
        properties:
          transit:
            description: Vault's Transit engine.
            type: object
            required: [url, login]
            properties:
              url: {type: string, description: Vault's address.}
              ca: {type: string, description: The roots for that address. The default is the system's.}
              namespace: {type: string, description: The Vault namespace.}
              login: {$ref: "#/$defs/vaultLogin"}
              mount: {type: string, description: The default is transit.}
          exec: {$ref: "#/$defs/exec", description: "A command that creates, signs and destroys."}
      settle: {$ref: "#/$defs/duration", description: The pause before each gate of a rotation opens.}
      bridge:
        $ref: "#/$defs/flag"
        description: Whether the chain carries the cross-signed bridge. The default is true.

  vaultLogin:
    description: How to log in to Vault.
    type: object
    minProperties: 1
    properties:
      tokenFile: {type: string, description: A file with a token.}
      tokenSecret: {$ref: "#/$defs/secretKey", description: A Secret with a token.}
      appRole:
        description: An AppRole.
        type: object
        required: [roleId]
        properties:
          roleId: {$ref: "#/$defs/text", description: Its role id.}
          secretIdFile: {type: string, description: A file with its secret id.}
          secretIdSecret: {$ref: "#/$defs/secretKey", description: A Secret with its secret id.}
          mount: {type: string, description: The default is approle.}
      kubernetes:
        description: A service account.
        type: object
        required: [role]
        properties:
          role: {type: string, description: The role to log in as.}
          tokenFile: {type: string, description: A file with its token.}
          tokenSecret: {$ref: "#/$defs/secretKey", description: A Secret with its token.}
          mount: {type: string, description: The default is kubernetes.}

  acme:
    type: object
    required: [directory, agreeToTerms, solver]
    properties:
      directory: {type: string, description: A name or a URL., examples: [letsencrypt, letsencrypt-staging]}
      agreeToTerms: {$ref: "#/$defs/flag", description: You agree to the CA's terms of service.}
      solver: {$ref: "#/$defs/solver", description: How names are proved.}
      email: {type: string, description: A contact for the account.}
      eab:
        description: An external account binding.
        type: object
        required: [keyId]
        properties:
          keyId: {$ref: "#/$defs/text", description: Its id.}
          keyFile: {type: string, description: A file with its key.}
          keySecret: {$ref: "#/$defs/secretKey", description: A Secret with its key.}
      accountKeyFile: {type: string, description: A file with the key of an account to use.}
      accountKeySecret: {$ref: "#/$defs/secretKey", description: A Secret with the key of an account to use.}
      profile: {type: string, description: One of the CA's profiles.}
      preferredChain: {type: string, description: The common name of the root that the chain should lead to.}
      ca: {type: string, description: The roots for the directory's address. The default is the system's.}
      roots: {type: string, description: The roots of a private CA's leaves.}
      selfCheck: {$ref: "#/$defs/flag", description: Fetch the challenge before the CA does. The default is true.}
      checkTimeout: {$ref: "#/$defs/duration", description: How long that check may fail.}
      wait: {$ref: "#/$defs/duration", description: A pause before the CA is told to look.}
      resolver: {type: string, description: "IP or IP:PORT, for that check and for CNAMEs."}
      staging: {type: string, description: The directory for check --online.}
      settle: {$ref: "#/$defs/duration", description: The pause before each gate of a rotation opens.}
      bridge:
        $ref: "#/$defs/flag"
        description: Whether the chain carries the cross-signed bridge. The default is true.

  solver:
    type: object
    minProperties: 1
    properties:
      http:
        description: http-01.
        type: [object, "null"]
        properties:
          webroot:
            type: [string, object]
            description: "The folder that your server serves on port 80, or one for each name."
          listen: {type: string, description: "Where certwheel answers by itself. The default is :80."}
          ingressClass: {type: string, description: Only on an Authority.}
          gateway: {type: object, description: Only on an Authority.}
      tlsAlpn:
        description: tls-alpn-01.
        type: [object, "null"]
        properties:
          listen: {type: string, description: "The default is :443."}
      dns:
        description: dns-01.
        type: object
        minProperties: 1
        properties:
          rfc2136:
            description: Dynamic updates.
            type: object
            required: [server]
            properties:
              server: {type: string, description: The zone's primary server.}
              keyFile: {type: string, description: A file with the TSIG key.}
              keySecret: {$ref: "#/$defs/secretKey", description: A Secret with the TSIG key.}
              keyName: {type: string, description: For a file with the secret alone.}
              algorithm: {enum: [hmac-sha256, hmac-sha384, hmac-sha512], description: The default is hmac-sha256.}
          cloudflare:
            description: Cloudflare's API.
            type: [object, "null"]
            properties:
              tokenFile: {type: string, description: A file with an API token.}
              tokenSecret: {$ref: "#/$defs/secretKey", description: A Secret with an API token.}
          exec: {$ref: "#/$defs/exec", description: A command that sets and removes the record.}

  trust:
    type: object
    minProperties: 1
    properties:
      file:
        description: A bundle on disk.
        type: object
        required: [path]
        properties:
          path: {type: string, description: "PEM, PKCS#7 or PKCS#12."}
          passwordFile: {type: string, description: "The password of a PKCS#12 file."}
      caBundle:
        description: The caBundle of an object.
        type: object
        required: [kind, name]
        properties:
          kind:
            enum: [MutatingWebhookConfiguration, ValidatingWebhookConfiguration, APIService, CustomResourceDefinition]
            description: The object's kind.
          name: {type: string, description: Its name.}
      configMap:
        description: A bundle in a ConfigMap.
        type: object
        required: [name]
        properties:
          namespace: {type: string, description: "The default is that of -n, or else of the context or pod."}
          name: {type: string, description: The ConfigMap's name.}
          key: {type: string, description: The default is ca.crt.}
          touchPods:
            $ref: "#/$defs/flag"
            description: "Touch the pods that mount it, so that they get a change at once. The default is true."

  store:
    type: object
    minProperties: 1
    properties:
      files:
        description: A folder.
        type: object
        required: [dir]
        properties:
          dir: {type: string, description: It is made if it is missing.}
          owner: {$ref: "#/$defs/text", description: "USER, USER:GROUP or :GROUP."}
          mode: {$ref: "#/$defs/text", description: Of the files that hold the key. The default is 0600.}
          formats: {$ref: "#/$defs/formats"}
          fileNames:
            description: Other names for the files.
            type: [object, "null"]
            properties:
              cert: {type: string, description: The default is tls.crt.}
              key: {type: string, description: The default is tls.key.}
              ca: {type: string, description: The default is ca.crt.}
              combined: {type: string, description: The default is tls-combined.pem.}
              leaf: {type: string, description: The default is leaf.crt.}
              chain: {type: string, description: The default is chain.crt.}
              keystore: {type: string, description: The default is keystore.p12.}
              truststore: {type: string, description: The default is truststore.p12.}
      secret:
        description: A Secret.
        type: object
        required: [name]
        properties:
          namespace: {type: string, description: "The default is that of -n, or else of the context or pod."}
          name: {type: string, description: The Secret's name.}
          labels: {type: object, description: To keep on it.}
          annotations: {type: object, description: To keep on it.}
          ownerRef:
            description: An owner in the same namespace.
            type: object
            required: [kind, name]
            properties:
              kind:
                enum: [Deployment, StatefulSet, DaemonSet, Service, Pod, Secret, ConfigMap]
                description: Its kind.
              name: {type: string, description: Its name.}
          formats: {$ref: "#/$defs/formats"}
          touchPods:
            $ref: "#/$defs/flag"
            description: "Touch the pods that mount it, so that they get a change at once. The default is true."
      kubeconfig:
        description: The client certificate of a kubeconfig. It needs source csr.
        type: [object, "null"]
        properties:
          path: {type: string, description: The file.}
          secret: {$ref: "#/$defs/object", description: A Secret with the key kubeconfig.}
          context: {type: string, description: The default is the current one.}

  formats:
    description: "More files beside tls.crt, tls.key and ca.crt."
    type: [object, "null"]
    properties:
      combined:
        description: The chain and the key in one file.
        type: [object, "null"]
        properties: {}
      split:
        description: The leaf and its issuers apart.
        type: [object, "null"]
        properties: {}
      pkcs12:
        description: A keystore and a truststore.
        type: [object, "null"]
        properties:
          passwordFile: {type: string, description: "A file with their password, in place of changeit."}
          passwordSecret:
            $ref: "#/$defs/secretKey"
            description: "A Secret with their password, in place of changeit."
          alias: {type: string, description: The name of the key's entry.}
          legacy: {$ref: "#/$defs/flag", description: "3DES and SHA-1, for old Java."}

  preflight:
    type: object
    minProperties: 1
    properties:
      exec: {$ref: "#/$defs/exec", description: A command that must exit 0.}

  reload:
    type: object
    minProperties: 1
    properties:
      signal:
        description: A signal to a process.
        type: object
        minProperties: 1
        properties:
          process: {type: string, description: Its name.}
          pidFile: {type: string, description: A file with its id.}
          pid: {$ref: "#/$defs/text", description: Its id.}
          signal: {$ref: "#/$defs/text", description: The default is HUP.}
      exec: {$ref: "#/$defs/exec", description: A command.}
      http:
        description: An HTTP request.
        type: object
        required: [url]
        properties:
          url: {type: string, description: Only a 2xx answer counts.}
          method: {enum: [POST, GET, PUT, PATCH, DELETE, HEAD], description: The default is POST.}
          timeout: {$ref: "#/$defs/duration", description: The default is 10s.}
      restart:
        description: A rollout of a workload.
        type: object
        required: [kind, name]
        properties:
          kind: {enum: [Deployment, StatefulSet, DaemonSet], description: Its kind.}
          namespace: {type: string, description: "The default is that of -n, or else of the context or pod."}
          name: {type: string, description: Its name.}
          interval: {$ref: "#/$defs/duration", description: The least time between two rollouts. The default is 1m.}

  verify:
    type: object
    minProperties: 1
    properties:
      address: {type: string, description: "HOST:PORT."}
      service:
        description: Each pod of a Service.
        type: object
        required: [name]
        properties:
          namespace: {type: string, description: "The default is that of -n, or else of the context or pod."}
          name: {type: string, description: The Service's name.}
          port: {type: [integer, string], description: By number or name.}
      pods:
        description: Each pod that mounts the Secret.
        type: [object, "null"]
        properties:
          port: {type: [integer, string], description: By number or name.}
      exec: {$ref: "#/$defs/exec", description: Your own client.}
      serverName: {type: string, description: The name that clients ask for.}
      starttls: {enum: [postgres, mysql, smtp, imap, pop3, ldap], description: The protocol inside which TLS begins.}
      proxyProtocol: {$ref: "#/$defs/flag", description: Send a PROXY header first.}
      checkRoots: {$ref: "#/$defs/flag", description: false for a server that takes its clients from other roots.}

  events:
    type: [object, "null"]
    properties:
      object:
        description: What the Events are about. The default is the Secret.
        type: object
        required: [kind, name]
        properties:
          kind:
            enum: [Deployment, StatefulSet, DaemonSet, Service, Pod, Secret, ConfigMap, Seed]
            description: Its kind.
          namespace: {type: string, description: "The default is that of -n, or else of the context or pod."}
          name: {type: string, description: Its name.}
      cluster: {enum: [local, remote], description: remote is the cluster of the stored kubeconfig.}
      component: {type: string, description: Whom they name as their source.}
      reason: {type: string, description: One reason for all.}
      messages:
        description: Your own texts.
        type: [object, "null"]
        properties:
          bootstrap: {type: string, description: For the first leaf.}
          rotated: {type: string, description: For each later one.}
          failed: {type: string, description: For a failing step.}

  notify:
    type: object
    minProperties: 1
    properties:
      http:
        description: "A POST of JSON, which Slack takes as it is."
        type: object
        minProperties: 1
        properties:
          url: {type: string, description: Where to send it.}
          urlFile: {type: string, description: A file with that URL.}
          timeout: {$ref: "#/$defs/duration", description: The default is 10s.}
      exec: {$ref: "#/$defs/exec", description: A command that reads the message on standard input.}
