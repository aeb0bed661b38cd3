//! Certificates that certwheel did not make.

use super::Site;

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

impl Site {
    /// Makes `NAME.crt` and `NAME.key`. With no issuer it is a root.
    pub fn openssl_ca(&self, name: &str, issuer: Option<&str>, days: u32) {
        self.openssl(
            name,
            issuer,
            &format!("-days {days} -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign"),
        );
    }

    /// For `localhost`. With no issuer it is self-signed and CA:TRUE, as OpenSSL makes it by default.
    pub fn openssl_leaf(&self, name: &str, issuer: Option<&str>) {
        let constraints = if issuer.is_some() {
            "-addext basicConstraints=CA:FALSE"
        } else {
            ""
        };
        self.openssl(
            name,
            issuer,
            &format!("-days 2 -addext subjectAltName=DNS:localhost,IP:127.0.0.1 {constraints}"),
        );
    }

    /// Under `issuer`, with a key of this kind, such as `rsa:2048`.
    pub fn openssl_leaf_with(&self, name: &str, issuer: &str, key: &str, days: u32) {
        self.sh(&format!(
            "openssl req -x509 -newkey {key} -nodes -subj /CN={name} -keyout {name}.key -out {name}.crt \
             -CA {issuer}.crt -CAkey {issuer}.key -days {days} \
             -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        ))
        .ok();
    }

    /// Makes `NAME.crt` and `NAME.key` the one file `supplied.pem`, in one step.
    pub fn supply(&self, name: &str) {
        self.sh(&format!(
            "cat {name}.crt {name}.key >next && mv next supplied.pem"
        ))
        .ok();
    }

    fn openssl(&self, name: &str, issuer: Option<&str>, options: &str) {
        let signer = issuer
            .map(|issuer| format!("-CA {issuer}.crt -CAkey {issuer}.key"))
            .unwrap_or_default();
        self.sh(&format!(
            "openssl req -x509 {NEW_KEY} -subj /CN={name} -keyout {name}.key -out {name}.crt {signer} {options}"
        ))
        .ok();
    }
}
