//! A JWK provisioner's key, and the one-time tokens that it signs. This only lays out JOSE's
//! formats; aws-lc does the cryptography.

use std::num::NonZeroU32;

use aws_lc_rs::aead::{AES_128_GCM, AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::key_wrap::{AES_128, AesKek, KeyWrap};
use aws_lc_rs::pbkdf2::{self, PBKDF2_HMAC_SHA256};
use aws_lc_rs::rand::{self, SystemRandom};
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED_SIGNING, ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair,
};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use certwheel_core::Problem;
use certwheel_core::pki::{Fingerprint, Request};
use certwheel_core::time::Timestamp;
use serde::Deserialize;
use serde_json::json;

const WRAPPING: &str = "PBES2-HS256+A128KW";
const MAX_ROUNDS: u32 = 5_000_000;
const TOKEN_SECONDS: i64 = 300;

pub struct ProvisionerKey {
    pair: EcdsaKeyPair,
    algorithm: &'static str,
}

/// It holds a private key, and so has no `Debug`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Jwk {
    crv: String,
    d: String,
    x: String,
    y: String,
}

#[derive(Deserialize)]
struct JweHeader {
    alg: String,
    #[serde(default)]
    enc: String,
    #[serde(rename = "p2c")]
    rounds: NonZeroU32,
    #[serde(default, rename = "p2s")]
    salt: String,
}

impl ProvisionerKey {
    /// `sealed` is a compact JWE. This takes a few tenths of a second.
    pub fn open(sealed: &str, password: &str) -> Result<Self, Problem> {
        let wrong = || {
            Problem::new(
                "the password does not open its key",
                "give the provisioner's password",
            )
        };
        let jwk: Jwk = serde_json::from_slice(&decrypt(sealed, password).ok_or_else(wrong)?)
            .unwrap_or_default();
        let unsupported = || {
            Problem::new(
                "its key is not ECDSA on P-256 or P-384",
                "use a provisioner with step's default key",
            )
        };
        let (curve, algorithm) = match jwk.crv.as_str() {
            "P-256" => (&ECDSA_P256_SHA256_FIXED_SIGNING, "ES256"),
            "P-384" => (&ECDSA_P384_SHA384_FIXED_SIGNING, "ES384"),
            _ => return Err(unsupported()),
        };
        let [d, x, y] =
            [&jwk.d, &jwk.x, &jwk.y].map(|part| URL_SAFE_NO_PAD.decode(part).unwrap_or_default());
        let pair = EcdsaKeyPair::from_private_key_and_public_key(
            curve,
            &d,
            &[&[4], &x[..], &y[..]].concat(),
        );
        Ok(Self {
            pair: pair.map_err(|_| unsupported())?,
            algorithm,
        })
    }

    /// `iat` is left out: step-ca refuses one from before its own start, with no leeway for clocks.
    pub fn token(
        &self,
        provisioner: &str,
        key_id: &str,
        audience: &str,
        request: &Request,
    ) -> Result<String, Problem> {
        let now: i64 = Timestamp::now().as_second();
        let mut nonce: [u8; 32] = [0; 32];
        rand::fill(&mut nonce).map_err(Problem::internal)?;
        let names: Vec<String> = request.names.iter().map(ToString::to_string).collect();
        let claims = json!({
            "iss": provisioner,
            "aud": audience,
            "sub": request.subject.common_name().or_else(|| names.first().cloned()),
            "sans": names,
            "nbf": now,
            "exp": now + TOKEN_SECONDS,
            "jti": Fingerprint::of(&nonce),
        });
        let header = json!({"alg": self.algorithm, "typ": "JWT", "kid": key_id});
        let signed = [header, claims]
            .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        let signature = self
            .pair
            .sign(&SystemRandom::new(), signed.as_bytes())
            .map_err(Problem::internal)?;
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }
}

fn decrypt(sealed: &str, password: &str) -> Option<Vec<u8>> {
    let parts: Vec<Vec<u8>> = sealed
        .split('.')
        .map(|part| URL_SAFE_NO_PAD.decode(part).ok())
        .collect::<Option<_>>()?;
    let [header, wrapped, nonce, ciphertext, tag] = &parts[..] else {
        return None;
    };
    let header: JweHeader = serde_json::from_slice(header).ok()?;
    if header.alg != WRAPPING || header.rounds.get() > MAX_ROUNDS {
        return None;
    }
    let salt = [
        WRAPPING.as_bytes(),
        &[0],
        &URL_SAFE_NO_PAD.decode(&header.salt).ok()?,
    ]
    .concat();
    let mut wrapping_key: [u8; 16] = [0; 16];
    let mut content_key: [u8; 32] = [0; 32];
    pbkdf2::derive(
        PBKDF2_HMAC_SHA256,
        header.rounds,
        &salt,
        password.as_bytes(),
        &mut wrapping_key,
    );
    let content_key = AesKek::new(&AES_128, &wrapping_key)
        .ok()?
        .unwrap(wrapped, &mut content_key)
        .ok()?;
    let cipher = UnboundKey::new(
        if header.enc == "A128GCM" {
            &AES_128_GCM
        } else {
            &AES_256_GCM
        },
        content_key,
    )
    .ok()?;
    let mut content: Vec<u8> = [&ciphertext[..], tag].concat();
    let nonce: Nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
    Some(
        LessSafeKey::new(cipher)
            .open_in_place(nonce, Aad::from(sealed.split('.').next()?), &mut content)
            .ok()?
            .to_vec(),
    )
}
