# HAProxy reads the chain and the key from one file, and its master reloads on USR2.
version: 1
certificates:
  proxy:
    names: [localhost, 127.0.0.1]
    store: [{files: {dir: tls, formats: {combined: {}}}}]
    # Name the file that HAProxy is started with.
    preflight: [{exec: {command: haproxy -c -f haproxy.cfg}}]
    reload: [{signal: {pidFile: haproxy.pid, signal: USR2}}]
    verify: [{address: "127.0.0.1:8443"}]
