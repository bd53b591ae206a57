//! Every long-term signature algorithm, in one table.

use std::fmt;
use std::str::FromStr;

use rustls::SignatureScheme;
use rustls_pki_types::{AlgorithmIdentifier, alg_id};

use crate::asn1::{INTEGER, OID, Reader, SEQUENCE, explicit};
use crate::{Error, text};

/// The algorithm of a long-term key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// ML-DSA-44 (FIPS 204).
    #[default]
    MlDsa44,
    /// ML-DSA-65 (FIPS 204).
    MlDsa65,
    /// ML-DSA-87 (FIPS 204).
    MlDsa87,
    /// FN-DSA-512 as the `fn-dsa` crate 0.4 has it. Not standardised.
    FnDsa512,
    /// LULA with the Q40 parameters. Not standardised.
    Lula,
    /// SLH-DSA-SHA2-128s (FIPS 205).
    SlhDsaSha2_128s,
    /// SLH-DSA-SHA2-128f (FIPS 205).
    SlhDsaSha2_128f,
    /// SLH-DSA-SHA2-192s (FIPS 205).
    SlhDsaSha2_192s,
    /// SLH-DSA-SHA2-192f (FIPS 205).
    SlhDsaSha2_192f,
    /// SLH-DSA-SHA2-256s (FIPS 205).
    SlhDsaSha2_256s,
    /// SLH-DSA-SHA2-256f (FIPS 205).
    SlhDsaSha2_256f,
    /// SLH-DSA-SHAKE-128s (FIPS 205).
    SlhDsaShake128s,
    /// SLH-DSA-SHAKE-128f (FIPS 205).
    SlhDsaShake128f,
    /// SLH-DSA-SHAKE-192s (FIPS 205).
    SlhDsaShake192s,
    /// SLH-DSA-SHAKE-192f (FIPS 205).
    SlhDsaShake192f,
    /// SLH-DSA-SHAKE-256s (FIPS 205).
    SlhDsaShake256s,
    /// SLH-DSA-SHAKE-256f (FIPS 205).
    SlhDsaShake256f,
    /// ECDSA on P-256.
    EcdsaP256,
    /// ECDSA on P-384.
    EcdsaP384,
    /// ECDSA on P-521.
    EcdsaP521,
    /// Ed25519.
    Ed25519,
    /// RSA of 2,048 to 8,192 bits. New keys have 3,072.
    Rsa,
}

impl Algorithm {
    /// Every algorithm, post-quantum ones first.
    pub const ALL: &'static [Self] = &{
        let mut all = [Self::MlDsa44; TABLE.len()];
        let mut index = 0;
        while index < all.len() {
            all[index] = TABLE[index].algorithm;
            assert!(all[index] as usize == index, "rows follow the enum");
            index += 1;
        }
        all
    };

    /// The name on the command line, in logs and in metrics, such as `ml-dsa-44`.
    pub fn name(self) -> &'static str {
        self.row().name
    }

    /// Whether it is believed to resist a quantum computer.
    pub fn is_post_quantum(self) -> bool {
        self.row().family != Family::Classical
    }

    /// Whether a published standard defines it and its place in certificates.
    pub fn is_standardised(self) -> bool {
        !matches!(self.row().family, Family::FnDsa | Family::Lula)
    }

    /// Its strength against a classical attacker: 128, 192 or 256 bits, and 112 for RSA, whose
    /// smallest accepted keys have that.
    pub fn security_bits(self) -> u16 {
        self.row().security_bits
    }

    /// Whether one signature takes from several milliseconds to seconds, which is too long for an
    /// async worker thread.
    pub fn signs_slowly(self) -> bool {
        matches!(self.row().family, Family::SlhDsa | Family::Lula)
    }

    /// The schemes with which such a key may sign a TLS 1.3 CertificateVerify, best first.
    pub fn tls_schemes(self) -> &'static [SignatureScheme] {
        self.row().schemes
    }

    pub(crate) fn family(self) -> Family {
        self.row().family
    }

    pub(crate) fn max_signature_len(self) -> usize {
        self.row().max_signature_len
    }

    pub(crate) const fn key_id(self) -> AlgorithmIdentifier {
        TABLE[self as usize].key_id
    }

    /// The scheme that signs certificates, and the name that X.509 has for it.
    pub(crate) fn x509_scheme(self) -> (SignatureScheme, AlgorithmIdentifier) {
        let scheme = self.tls_schemes()[0];
        match self {
            Self::EcdsaP256 => (scheme, alg_id::ECDSA_SHA256),
            Self::EcdsaP384 => (scheme, alg_id::ECDSA_SHA384),
            Self::EcdsaP521 => (scheme, alg_id::ECDSA_SHA512),
            Self::Rsa => (SignatureScheme::RSA_PKCS1_SHA256, alg_id::RSA_PKCS1_SHA256),
            _ => (scheme, self.key_id()),
        }
    }

    /// Looks up the contents of a key's AlgorithmIdentifier.
    pub(crate) fn of_key(id: &[u8]) -> Result<Self, Error> {
        let row = TABLE.iter().find(|row| row.key_id.as_ref() == id);
        row.map(|row| row.algorithm).ok_or_else(|| {
            Error::unsupported(format!(
                "the key algorithm {} is not supported",
                foreign_name(id)
            ))
        })
    }

    /// Looks up the contents of a signature's AlgorithmIdentifier. ECDSA's names a hash and no
    /// curve, so it stands for the curve that goes with that hash.
    pub(crate) fn of_signature(id: &[u8]) -> Option<Self> {
        let mut all = Self::ALL.iter().copied();
        all.find(|algorithm| algorithm.x509_scheme().1.as_ref() == id)
            .or_else(|| {
                let mut verifiers = webpki::ALL_VERIFICATION_ALGS.iter().rev();
                let verifier = verifiers.find(|stock| stock.signature_alg_id().as_ref() == id)?;
                Self::of_key(&verifier.public_key_alg_id()).ok()
            })
    }

    fn row(self) -> &'static Row {
        &TABLE[self as usize]
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Algorithm {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let row = TABLE.iter().find(|row| row.name.eq_ignore_ascii_case(name));
        row.map(|row| row.algorithm).ok_or_else(|| {
            let names: Vec<&str> = TABLE.iter().map(|row| row.name).collect();
            Error::unsupported(format!(
                "unknown algorithm \"{}\"; choose one of {}",
                text::escape(name),
                names.join(", ")
            ))
        })
    }
}

/// Completes a sentence about something whose signature has an identifier that no verifier has.
pub(crate) fn unsupported_signature(id: &[u8]) -> String {
    const RSASSA_PSS: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 1, 10];

    if without_stray_null(id).is_some() {
        return "has a NULL parameter in its signature's algorithm, which must have none".into();
    }
    let mut fields = Reader(id);
    if fields.contents(OID) != Some(RSASSA_PSS) {
        return format!(
            "is signed with {}, which is not supported",
            foreign_name(id)
        );
    }
    let mut parameters = fields.enter(SEQUENCE).unwrap_or(Reader(&[]));
    let _hashes = [0, 1].map(|number| parameters.element(explicit(number)));
    let salt = parameters.enter(explicit(2));
    let salt = salt.and_then(|mut it| der::Decode::from_der(it.element(INTEGER)?.encoded).ok());
    // RFC 4055 gives the default.
    let salt: u32 = salt.unwrap_or(20);
    format!(
        "is signed with RSASSA-PSS and a salt of {salt} bytes, in a form that is not supported: \
         the hash must be SHA-256, SHA-384 or SHA-512, for the mask too, and the salt as long as \
         the hash (in OpenSSL, -sigopt rsa_pss_saltlen:digest)"
    )
}

/// The supported identifier that `id` would be without its NULL parameter, if it is not one already.
pub(crate) fn without_stray_null(id: &[u8]) -> Option<&[u8]> {
    let is_supported = |id| Algorithm::of_signature(id).is_some();
    (id.strip_suffix(&[5, 0])).filter(|bare| is_supported(bare) && !is_supported(id))
}

/// Names an AlgorithmIdentifier that is not in the table, for a message.
pub(crate) fn foreign_name(id: &[u8]) -> String {
    let mut reader = Reader(id);
    let Some(oid) = reader.contents(OID) else {
        return "(malformed)".to_owned();
    };
    // An elliptic-curve key is better known by its curve, which is the parameter.
    let oid = text::oid(reader.contents(OID).unwrap_or(oid));
    let name = match oid.as_str() {
        "1.2.840.10040.4.1" => "DSA",
        "1.2.840.10045.2.1" => "ECDSA with explicit curve parameters",
        "1.2.840.10045.4.1" => "ECDSA with SHA-1",
        "1.2.840.113549.1.1.4" => "RSA with MD5",
        "1.2.840.113549.1.1.5" => "RSA with SHA-1",
        "1.2.840.113549.1.1.10" => "RSASSA-PSS",
        "1.3.101.110" => "X25519",
        "1.3.101.113" => "Ed448",
        "1.3.132.0.10" => "secp256k1",
        "1.3.132.0.33" => "P-224",
        oid if oid.starts_with("1.3.36.3.3.2.8.1.1.") => "Brainpool",
        oid if oid.starts_with("2.16.840.1.101.3.4.4.") => "ML-KEM",
        _ => return oid,
    };
    format!("{name} ({oid})")
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Family {
    MlDsa,
    FnDsa,
    Lula,
    SlhDsa,
    Classical,
}

struct Row {
    algorithm: Algorithm,
    name: &'static str,
    family: Family,
    security_bits: u16,
    max_signature_len: usize,
    key_id: AlgorithmIdentifier,
    schemes: &'static [SignatureScheme],
}

macro_rules! table {
    ($($algorithm:ident $name:literal $family:ident $bits:literal $len:literal $id:expr, $schemes:expr;)*) => {
        &[$(Row {
            algorithm: Algorithm::$algorithm,
            name: $name,
            family: Family::$family,
            security_bits: $bits,
            max_signature_len: $len,
            key_id: $id,
            schemes: &$schemes,
        }),*]
    };
}

/// An OID under NIST's signature arc, 2.16.840.1.101.3.4.3.
macro_rules! nist {
    ($arc:literal) => {
        AlgorithmIdentifier::from_slice(&[6, 9, 0x60, 0x86, 0x48, 1, 0x65, 3, 4, 3, $arc])
    };
}

/// An OID under 2.25.71364928169934538531913565278983305252. ITU-T X.667 gives such an arc to
/// whoever draws its UUID.
macro_rules! weftls {
    ($arc:literal) => {
        AlgorithmIdentifier::from_slice(&[
            0x06, 0x14, 0x69, 0xeb, 0xb0, 0xb1, 0xa7, 0xac, 0xd0, 0xca, 0x96, 0xb3, 0xa9, 0xc4,
            0xc7, 0xe8, 0x88, 0xdc, 0xe8, 0xf0, 0x24, $arc,
        ])
    };
}

/// An encrypted key of `weftls lula keygen`, which signs files and is no [`Algorithm`].
pub(crate) const LULA_FILE_KEY: AlgorithmIdentifier = weftls!(6);

use SignatureScheme as Tls;

// The OIDs of SLH-DSA are from RFC 9909, and its code points from draft-reddy-tls-slhdsa.
const TABLE: &[Row] = table! {
    MlDsa44         "ml-dsa-44"          MlDsa     128  2420 alg_id::ML_DSA_44, [Tls::ML_DSA_44];
    MlDsa65         "ml-dsa-65"          MlDsa     192  3309 alg_id::ML_DSA_65, [Tls::ML_DSA_65];
    MlDsa87         "ml-dsa-87"          MlDsa     256  4627 alg_id::ML_DSA_87, [Tls::ML_DSA_87];
    FnDsa512        "fn-dsa-512"         FnDsa     128   666 weftls!(2), [Tls::Unknown(0xfe31)];
    Lula            "lula"               Lula      128  5688 weftls!(1), [Tls::Unknown(0xfe30)];
    SlhDsaSha2_128s "slh-dsa-sha2-128s"  SlhDsa    128  7856 nist!(20), [Tls::Unknown(0x0911)];
    SlhDsaSha2_128f "slh-dsa-sha2-128f"  SlhDsa    128 17088 nist!(21), [Tls::Unknown(0x0912)];
    SlhDsaSha2_192s "slh-dsa-sha2-192s"  SlhDsa    192 16224 nist!(22), [Tls::Unknown(0x0913)];
    SlhDsaSha2_192f "slh-dsa-sha2-192f"  SlhDsa    192 35664 nist!(23), [Tls::Unknown(0x0914)];
    SlhDsaSha2_256s "slh-dsa-sha2-256s"  SlhDsa    256 29792 nist!(24), [Tls::Unknown(0x0915)];
    SlhDsaSha2_256f "slh-dsa-sha2-256f"  SlhDsa    256 49856 nist!(25), [Tls::Unknown(0x0916)];
    SlhDsaShake128s "slh-dsa-shake-128s" SlhDsa    128  7856 nist!(26), [Tls::Unknown(0x0917)];
    SlhDsaShake128f "slh-dsa-shake-128f" SlhDsa    128 17088 nist!(27), [Tls::Unknown(0x0918)];
    SlhDsaShake192s "slh-dsa-shake-192s" SlhDsa    192 16224 nist!(28), [Tls::Unknown(0x0919)];
    SlhDsaShake192f "slh-dsa-shake-192f" SlhDsa    192 35664 nist!(29), [Tls::Unknown(0x091a)];
    SlhDsaShake256s "slh-dsa-shake-256s" SlhDsa    256 29792 nist!(30), [Tls::Unknown(0x091b)];
    SlhDsaShake256f "slh-dsa-shake-256f" SlhDsa    256 49856 nist!(31), [Tls::Unknown(0x091c)];
    EcdsaP256       "ecdsa-p256"         Classical 128    72 alg_id::ECDSA_P256, [Tls::ECDSA_NISTP256_SHA256];
    EcdsaP384       "ecdsa-p384"         Classical 192   104 alg_id::ECDSA_P384, [Tls::ECDSA_NISTP384_SHA384];
    EcdsaP521       "ecdsa-p521"         Classical 256   139 alg_id::ECDSA_P521, [Tls::ECDSA_NISTP521_SHA512];
    Ed25519         "ed25519"            Classical 128    64 alg_id::ED25519, [Tls::ED25519];
    Rsa             "rsa"                Classical 112  1024 alg_id::RSA_ENCRYPTION,
        [Tls::RSA_PSS_SHA512, Tls::RSA_PSS_SHA384, Tls::RSA_PSS_SHA256];
};
