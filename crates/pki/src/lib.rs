//! Keys and certificates for weftls: reading, checking and issuing.
