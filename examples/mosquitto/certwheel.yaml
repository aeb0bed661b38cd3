# On HUP, Mosquitto reads its leaf again. It reads its roots only as it starts.
version: 1
certificates:
  broker:
    names: [localhost, 127.0.0.1]
    # Started as root, Mosquitto becomes the user mosquitto. Then add `owner: mosquitto`.
    store: [{files: {dir: tls}}]
    reload: [{signal: {pidFile: mosquitto.pid, signal: HUP}}]
    verify: [{address: "127.0.0.1:8443"}]
    verifyTimeout: 5s
    # ./serve starts it again. Under systemd: [{exec: {command: systemctl restart mosquitto}}]
    escalate: [{signal: {pidFile: mosquitto.pid, signal: TERM}}]
