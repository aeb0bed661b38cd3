# etcd reads its leaf for each handshake, so it needs no reload. It reads its roots only as it starts.
version: 1
certificates:
  etcd:
    names: [localhost, 127.0.0.1]
    # Else a handshake during a renewal could meet the old leaf with the new key.
    reuseKey: true
    store: [{files: {dir: tls}}]
    verify: [{address: "127.0.0.1:8443"}]
    verifyTimeout: 5s
    # ./serve starts it again. Under systemd: [{exec: {command: systemctl restart etcd}}]
    escalate: [{signal: {pidFile: etcd.pid, signal: TERM}}]
