version: 1
certificates:
  web:
    names: [localhost]
    source:
      stepCa:
        url: https://ca.example.test
        fingerprint: "0000000000000000000000000000000000000000000000000000000000000000"
        provisioner: admin
        passwordFile: password
    store: [{files: {dir: tls}}]
