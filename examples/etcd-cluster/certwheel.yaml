# For the member db1, once it has joined: certwheel invite db1 --names db1,10.0.0.11
# etcd reads its leaf for each handshake, so it needs no reload. It reads its roots only as it starts.
version: 1
certificates:
  etcd:
    source: {hub: {}}
    names: [db1, 10.0.0.11]
    # Else a handshake during a renewal could meet the old leaf with the new key.
    reuseKey: true
    store: [{files: {dir: tls}}]
    verify:
      - address: "10.0.0.11:2379"
      - address: "10.0.0.11:2380"
      # A member is back only once it is part of the cluster again.
      - exec:
          command: >-
            etcdctl --endpoints https://10.0.0.11:2379
            --cacert tls/ca.crt --cert tls/tls.crt --key tls/tls.key endpoint health
    verifyTimeout: 30s
    escalate: [{exec: {command: systemctl restart etcd}}]
    # The members with this word restart one at a time, and only while the others are up.
    turns: etcd
