# The CA's keys are made in a PKCS#11 token, and never leave it. Put its PIN in the file `pin`.
# To try it with SoftHSM, first make a token: softhsm2-util --init-token --free --label ca
version: 1
certificates:
  web:
    names: [localhost]
    source:
      ca:
        signer:
          exec:
            command: PKCS11_MODULE=/usr/lib/softhsm/libsofthsm2.so PKCS11_TOKEN=ca PKCS11_PIN_FILE=pin ./sign
    store: [{files: {dir: tls}}]
