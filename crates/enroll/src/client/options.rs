//! What the operator of a host has chosen.

use std::path::PathBuf;

use weftls_pki::Algorithm;

use crate::wire::Fingerprint;

#[derive(Clone, Debug, Default)]
pub(super) struct Options {
    pub(super) ca: String,
    pub(super) directory: PathBuf,
    pub(super) token_file: Option<PathBuf>,
    pub(super) fingerprint: Option<Fingerprint>,
    pub(super) first_roots: Option<PathBuf>,
    pub(super) algorithm: Option<Algorithm>,
}
