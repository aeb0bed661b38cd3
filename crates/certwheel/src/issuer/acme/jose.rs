//! An account's key, and the JSON Web Signatures that it makes.

use aws_lc_rs::encoding::{AsDer, Pkcs8V1Der};
use aws_lc_rs::hmac;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeyPairComponents, PublicKeyComponents};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair, RsaKeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use certwheel_core::Problem;
use certwheel_core::pki::{Fingerprint, PrivateKey, pem};
use serde::Deserialize;
use serde_json::{Value, json};

pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

/// CAs hand keys out with and without padding, and in both alphabets.
pub fn decode(text: &str) -> Option<Vec<u8>> {
    let plain: String = text
        .trim_end_matches('=')
        .replace('+', "-")
        .replace('/', "_");
    URL_SAFE_NO_PAD.decode(plain).ok()
}

pub struct AccountKey {
    key: PrivateKey,
    /// A JWS wants an ECDSA signature in another form than a certificate does. `None` is RSA.
    ecdsa: Option<EcdsaKeyPair>,
    /// With its members in the order that RFC 7638 asks for.
    jwk: String,
}

/// As certbot stores it.
#[derive(Deserialize)]
struct RsaJwk {
    n: String,
    e: String,
    d: String,
    p: String,
    q: String,
    dp: String,
    dq: String,
    qi: String,
}

impl AccountKey {
    pub fn new(key: PrivateKey) -> Result<Self, Problem> {
        let ecdsa: Option<EcdsaKeyPair> =
            EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, key.pkcs8()).ok();
        let jwk: String = match &ecdsa {
            Some(pair) => {
                // The point follows a byte that says that it is not compressed.
                let (x, y): (&[u8], &[u8]) = pair.public_key().as_ref()[1..].split_at(32);
                let (x, y): (String, String) = (encode(x), encode(y));
                format!(r#"{{"crv":"P-256","kty":"EC","x":"{x}","y":"{y}"}}"#)
            }
            None => {
                let pair = RsaKeyPair::from_pkcs8(key.pkcs8()).map_err(|_| unusable())?;
                let public: PublicKeyComponents<Vec<u8>> = pair.public_key().into();
                let (e, n): (String, String) = (encode(public.e), encode(public.n));
                format!(r#"{{"e":"{e}","kty":"RSA","n":"{n}"}}"#)
            }
        };
        Ok(Self { key, ecdsa, jwk })
    }

    /// From PEM, or from certbot's `private_key.json`.
    pub fn parse(text: &str) -> Result<Self, Problem> {
        if !text.starts_with('{') {
            return Self::new(pem::private_key(text.as_bytes())?);
        }
        let jwk: RsaJwk = serde_json::from_str(text).map_err(|_| unusable())?;
        Self::new(jwk.key().ok_or_else(unusable)?)
    }

    pub fn thumbprint(&self) -> String {
        encode(Fingerprint::of(self.jwk.as_bytes()))
    }

    /// The body of a request. With no `account` URL it carries the public key.
    pub fn sign(
        &self,
        url: &str,
        nonce: &str,
        account: Option<&str>,
        payload: &str,
    ) -> Result<String, Problem> {
        let algorithm: &str = if self.ecdsa.is_some() {
            "ES256"
        } else {
            "RS256"
        };
        let mut header: Value = json!({"alg": algorithm, "nonce": nonce, "url": url});
        match account {
            Some(account) => header["kid"] = account.into(),
            None => header["jwk"] = serde_json::from_str(&self.jwk).map_err(Problem::internal)?,
        }
        let input: String = signing_input(&header, payload);
        let signature = match &self.ecdsa {
            Some(pair) => pair
                .sign(&SystemRandom::new(), input.as_bytes())
                .map(|it| it.as_ref().to_vec()),
            None => self.key.sign(input.as_bytes()),
        };
        Ok(flattened(&input, &signature.map_err(Problem::internal)?).to_string())
    }

    /// Ties this key to an account that the user has at the CA (RFC 8555, 7.3.4).
    pub fn binding(&self, url: &str, key_id: &str, secret: &[u8]) -> Value {
        let header: Value = json!({"alg": "HS256", "kid": key_id, "url": url});
        let input: String = signing_input(&header, &self.jwk);
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret);
        flattened(&input, hmac::sign(&key, input.as_bytes()).as_ref())
    }
}

impl RsaJwk {
    fn key(&self) -> Option<PrivateKey> {
        let components: KeyPairComponents<Vec<u8>> = KeyPairComponents {
            public_key: PublicKeyComponents {
                n: decode(&self.n)?,
                e: decode(&self.e)?,
            },
            d: decode(&self.d)?,
            p: decode(&self.p)?,
            q: decode(&self.q)?,
            dP: decode(&self.dp)?,
            dQ: decode(&self.dq)?,
            qInv: decode(&self.qi)?,
        };
        let pair: RsaKeyPair = RsaKeyPair::from_components(&components).ok()?;
        let pkcs8: Pkcs8V1Der<'_> = pair.as_der().ok()?;
        PrivateKey::from_der(pkcs8.as_ref()).ok()
    }
}

fn signing_input(header: &Value, payload: &str) -> String {
    format!("{}.{}", encode(header.to_string()), encode(payload))
}

fn flattened(input: &str, signature: &[u8]) -> Value {
    let (protected, payload): (&str, &str) = input.split_once('.').unwrap_or_default();
    json!({"protected": protected, "payload": payload, "signature": encode(signature)})
}

fn unusable() -> Problem {
    Problem::new(
        "it is no key that an ACME account can have here",
        "give an ECDSA P-256 or RSA key in PEM, or certbot's private_key.json",
    )
}
