# The server's side. Run client.yaml with the same state folder, and both share one CA.
version: 1
certificates:
  server:
    names: [localhost, 127.0.0.1]
    usages: [server]
    source: {ca: {settle: 2s, bridge: true}}
    store: [{files: {dir: server-tls}}]
    preflight: [{exec: {command: nginx -t -q -p . -c nginx.conf -e stderr}}]
    reload: [{signal: {pidFile: nginx.pid}}]
    verify: [{address: "127.0.0.1:8443"}]
