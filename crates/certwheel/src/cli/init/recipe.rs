//! What each server needs, with the paths and services of Debian's packages.

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Server {
    Nginx,
    Haproxy,
    #[value(alias = "postgres")]
    Postgresql,
    Redis,
    Etcd,
    Mosquitto,
    Java,
    Envoy,
}

/// `{dir}` stands for the folder of the files, and `{cert}` for the chain's path as a YAML string.
pub struct Recipe {
    pub name: &'static str,
    /// What to do with `serve`.
    pub instruction: &'static str,
    /// The server's own settings.
    pub serve: &'static [&'static str],
    /// Those with which it also demands client certificates.
    pub mutual: &'static [&'static str],
    /// More keys of the store `files`.
    pub store: &'static [&'static str],
    /// More keys of the certificate.
    pub keys: &'static [&'static str],
    /// For a CA that takes a wish.
    pub lifetime: &'static str,
    /// It reads its leaf and then its key for each handshake.
    pub needs_same_key: bool,
    pub address: &'static str,
    pub starttls: Option<&'static str>,
}

const PLAIN: Recipe = Recipe {
    name: "",
    instruction: "",
    serve: &[],
    mutual: &[],
    store: &[],
    keys: &[],
    lifetime: "24h",
    needs_same_key: false,
    address: "localhost:443",
    starttls: None,
};

const NGINX: Recipe = Recipe {
    name: "nginx",
    instruction: "Put these in nginx's server block, and reload it",
    serve: &[
        "listen 443 ssl;",
        "listen [::]:443 ssl;",
        "ssl_certificate {dir}/tls.crt;",
        "ssl_certificate_key {dir}/tls.key;",
    ],
    mutual: &[
        "ssl_client_certificate {dir}/ca.crt;",
        "ssl_verify_client on;",
        "ssl_verify_depth 2;",
    ],
    keys: &[
        "# If this fails, nothing is reloaded, and the last good pair goes back.",
        "preflight: [{exec: {command: nginx -t -q}}]",
        "reload: [{signal: {pidFile: /run/nginx.pid, signal: HUP}}]",
    ],
    ..PLAIN
};

const HAPROXY: Recipe = Recipe {
    name: "haproxy",
    instruction: "Put this in HAProxy's frontend, and reload it",
    serve: &["bind :443 ssl crt {dir}/tls-combined.pem"],
    mutual: &["ca-file {dir}/ca.crt verify required  # on the same line"],
    store: &[
        "# HAProxy reads the chain and the key from one file.",
        "formats: {combined: {}}",
    ],
    keys: &[
        "# If this fails, nothing is reloaded, and the last good pair goes back.",
        "preflight: [{exec: {command: haproxy -c -f /etc/haproxy/haproxy.cfg}}]",
        "# HAProxy must have a master (-W), as it has under systemd.",
        "reload: [{signal: {pidFile: /run/haproxy.pid, signal: USR2}}]",
    ],
    ..PLAIN
};

const POSTGRESQL: Recipe = Recipe {
    name: "postgresql",
    instruction: "Put these in postgresql.conf, and reload PostgreSQL",
    serve: &[
        "ssl = on",
        "ssl_cert_file = '{dir}/tls.crt'",
        "ssl_key_file = '{dir}/tls.key'",
    ],
    mutual: &["ssl_ca_file = '{dir}/ca.crt'  # and `cert` in pg_hba.conf"],
    store: &[
        "# PostgreSQL refuses a key that is not its own.",
        "owner: postgres:postgres",
    ],
    keys: &[
        "# With several clusters on this machine, give `pidFile` in place of `process`.",
        "reload: [{signal: {process: postgres, signal: HUP}}]",
    ],
    address: "localhost:5432",
    starttls: Some("postgres"),
    ..PLAIN
};

const REDIS: Recipe = Recipe {
    name: "redis",
    instruction: "Put these at the end of redis.conf, and restart Redis",
    serve: &[
        "port 0",
        "tls-port 6379",
        "tls-cert-file {dir}/tls.crt",
        "tls-key-file {dir}/tls.key",
        "tls-auth-clients no",
        "unixsocket /run/redis/redis-server.sock",
        "unixsocketperm 600",
    ],
    mutual: &["tls-ca-cert-file {dir}/ca.crt", "tls-auth-clients yes"],
    store: &["owner: redis"],
    keys: &[
        "# Setting one file makes Redis read them all again. Without -e, a refusal exits 0.",
        "# If Redis has a password, give certwheel the variable REDISCLI_AUTH.",
        "reload:",
        "  - exec:",
        "      command: [redis-cli, -e, -s, /run/redis/redis-server.sock, config, set, tls-cert-file, {cert}]",
    ],
    address: "localhost:6379",
    ..PLAIN
};

const ETCD: Recipe = Recipe {
    name: "etcd",
    instruction: "Put these in /etc/default/etcd, and restart etcd",
    serve: &[
        "ETCD_LISTEN_CLIENT_URLS=https://127.0.0.1:2379",
        "ETCD_ADVERTISE_CLIENT_URLS=https://127.0.0.1:2379",
        "ETCD_CERT_FILE={dir}/tls.crt",
        "ETCD_KEY_FILE={dir}/tls.key",
    ],
    mutual: &[
        "ETCD_TRUSTED_CA_FILE={dir}/ca.crt",
        "ETCD_CLIENT_CERT_AUTH=true",
    ],
    store: &["owner: etcd"],
    keys: &[
        "# etcd reads its leaf for each handshake, but its roots only as it starts.",
        "# So it is restarted once it has lacked a root for this long.",
        "verifyTimeout: 5s",
        "escalate: [{exec: {command: systemctl restart etcd}}]",
        "# Under a hub, members with the same word restart one at a time:",
        "# turns: etcd",
    ],
    needs_same_key: true,
    address: "localhost:2379",
    ..PLAIN
};

const MOSQUITTO: Recipe = Recipe {
    name: "mosquitto",
    instruction: "Put these in /etc/mosquitto/conf.d/tls.conf, and restart Mosquitto",
    serve: &[
        "listener 8883",
        "certfile {dir}/tls.crt",
        "keyfile {dir}/tls.key",
    ],
    mutual: &[
        "cafile {dir}/ca.crt",
        "require_certificate true",
        "use_identity_as_username true",
    ],
    store: &["owner: mosquitto"],
    keys: &[
        "reload: [{signal: {pidFile: /run/mosquitto/mosquitto.pid, signal: HUP}}]",
        "# It reads its roots only as it starts, so it is restarted once it has lacked one for this long.",
        "verifyTimeout: 5s",
        "escalate: [{exec: {command: systemctl restart mosquitto}}]",
    ],
    address: "localhost:8883",
    ..PLAIN
};

const JAVA: Recipe = Recipe {
    name: "java",
    instruction: "A JVM reads its stores once. So add `-- java ...` to `certwheel run`, which then restarts it, with",
    serve: &[
        "-Djavax.net.ssl.keyStore={dir}/keystore.p12",
        "-Djavax.net.ssl.keyStorePassword=changeit",
    ],
    mutual: &[
        "-Djavax.net.ssl.trustStore={dir}/truststore.p12",
        "-Djavax.net.ssl.trustStorePassword=changeit",
    ],
    store: &[
        "# `passwordFile` here gives the stores another password.",
        "formats: {pkcs12: {}}",
    ],
    // Each renewal is a restart.
    lifetime: "30d",
    address: "localhost:8443",
    ..PLAIN
};

const ENVOY: Recipe = Recipe {
    name: "envoy",
    instruction: "Put these in a secret that Envoy reads from a file by SDS. It follows them with no reload",
    serve: &[
        "tls_certificate:",
        "  certificate_chain: {filename: {dir}/tls.crt}",
        "  private_key: {filename: {dir}/tls.key}",
    ],
    mutual: &["validation_context: {trusted_ca: {filename: {dir}/ca.crt}}  # in a second secret"],
    store: &["# If Envoy runs as another user, add `owner`."],
    ..PLAIN
};

impl Server {
    pub fn recipe(self) -> Recipe {
        match self {
            Self::Nginx => NGINX,
            Self::Haproxy => HAPROXY,
            Self::Postgresql => POSTGRESQL,
            Self::Redis => REDIS,
            Self::Etcd => ETCD,
            Self::Mosquitto => MOSQUITTO,
            Self::Java => JAVA,
            Self::Envoy => ENVOY,
        }
    }
}
