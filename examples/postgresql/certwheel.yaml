# Run as root. PostgreSQL refuses a key that is not its own user's, or that others can read.
version: 1
certificates:
  database:
    names: [localhost, 127.0.0.1]
    store: [{files: {dir: tls, owner: "postgres:postgres", mode: "0600"}}]
    reload: [{signal: {pidFile: data/postmaster.pid, signal: HUP}}]
    verify: [{address: "127.0.0.1:5432", starttls: postgres}]
