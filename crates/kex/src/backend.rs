//! The one place that decides which code runs each algorithm on this processor.

use crate::algorithm::Algorithm;
use crate::part::Part;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use crate::part::{Curve, MlKem};

pub(crate) mod aws_lc;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) mod graviola;
mod hqc;

pub(crate) fn choose(part: &Part) -> &dyn Algorithm {
    match part {
        #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
        Part::Ecdh(Curve::X25519) if graviola::is_supported() => &graviola::X25519,
        #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
        Part::MlKem(MlKem::K768) if graviola::is_supported() => &graviola::MlKem768,
        Part::Ecdh(curve) => curve,
        Part::MlKem(set) => set,
        Part::Hqc(params) => params,
    }
}
