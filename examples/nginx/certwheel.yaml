# Keeps a certificate fresh for the nginx.conf beside this file.
version: 1
certificates:
  web:
    names: [localhost, 127.0.0.1]
    store: [{files: {dir: tls}}]
    preflight: [{exec: {command: nginx -t -q -p . -c nginx.conf -e stderr}}]
    reload: [{signal: {pidFile: nginx.pid, signal: HUP}}]
    verify: [{address: "127.0.0.1:8443"}]
