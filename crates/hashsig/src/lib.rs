//! FIPS 205 SHA2 tweakable hashes over many lanes, Winternitz chains and Merkle trees.
