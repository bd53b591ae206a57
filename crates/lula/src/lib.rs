//! A stateless hash-based signature that signs quickly from an untrusted cache.
