//! The HQC key encapsulation mechanism, tuned for AVX2, AVX-512 and GFNI.
