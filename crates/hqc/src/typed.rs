//! HQC behind the RustCrypto [`kem`] traits, with its parameters fixed at compile time.
//!
//! ```
//! use weftls_hqc::kem::{Decapsulate, Encapsulate, Kem};
//! use weftls_hqc::typed::Hqc3;
//!
//! let mut rng = rand_core::UnwrapErr(getrandom::SysRng);
//! let (private, public) = Hqc3::generate_keypair_from_rng(&mut rng);
//! let (ciphertext, sent) = public.encapsulate_with_rng(&mut rng);
//! assert_eq!(private.decapsulate(&ciphertext), sent);
//! ```

use std::marker::PhantomData;

use hybrid_array::sizes::{U32, U2241, U4433, U4514, U7237, U8978, U14421};
use hybrid_array::{Array, ArraySize};
use kem::{
    Ciphertext, Decapsulate, Decapsulator, Encapsulate, Generate, InvalidKey, Kem, Key, KeyExport,
    KeyInit, KeySizeUser, SharedKey, TryKeyInit,
};
use rand_core::{CryptoRng, TryCryptoRng};
use zeroize::{ZeroizeOnDrop, Zeroizing};

use crate::{Level, Params, Revision};

/// A level and a revision as a type. It cannot be implemented outside this crate.
pub trait ParameterSet: Kem<SharedKeySize = U32> + sealed::Sealed {
    /// The same parameters as a value.
    const PARAMS: Params;
    /// The length of an encapsulation key.
    type EncapsulationKeySize: ArraySize;
}

macro_rules! parameter_sets {
    ($($(#[$doc:meta])* $name:ident: $level:ident, $revision:ident, $key:ty, $ciphertext:ty;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
        pub struct $name;

        impl Kem for $name {
            type DecapsulationKey = DecapsulationKey<Self>;
            type EncapsulationKey = EncapsulationKey<Self>;
            type SharedKeySize = U32;
            type CiphertextSize = $ciphertext;
        }

        impl ParameterSet for $name {
            const PARAMS: Params = Params::new(Level::$level, Revision::$revision);
            type EncapsulationKeySize = $key;
        }

        impl sealed::Sealed for $name {}
    )*};
}

parameter_sets! {
    /// HQC-1, version 5.1.
    Hqc1: Hqc1, V5_1, U2241, U4433;
    /// HQC-3, version 5.1.
    Hqc3: Hqc3, V5_1, U4514, U8978;
    /// HQC-5, version 5.1.
    Hqc5: Hqc5, V5_1, U7237, U14421;
    /// HQC-1, revision 2026-02.
    Hqc1V2026_02: Hqc1, V2026_02, U2241, U4433;
    /// HQC-3, revision 2026-02.
    Hqc3V2026_02: Hqc3, V2026_02, U4514, U8978;
    /// HQC-5, revision 2026-02.
    Hqc5V2026_02: Hqc5, V2026_02, U7237, U14421;
}

/// A [`crate::DecapsulationKey`] for `P`. It is imported and exported as its seed.
#[derive(Debug)]
pub struct DecapsulationKey<P> {
    private: crate::DecapsulationKey,
    public: EncapsulationKey<P>,
}

impl<P> KeySizeUser for DecapsulationKey<P> {
    type KeySize = U32;
}

impl<P: ParameterSet> KeyInit for DecapsulationKey<P> {
    fn new(seed: &Key<Self>) -> Self {
        let private = crate::DecapsulationKey::from_seed(P::PARAMS, &seed.0);
        let public = EncapsulationKey(private.encapsulation_key().clone(), PhantomData);
        Self { private, public }
    }
}

impl<P> KeyExport for DecapsulationKey<P> {
    fn to_bytes(&self) -> Key<Self> {
        Array(*self.private.seed())
    }
}

impl<P: ParameterSet> Generate for DecapsulationKey<P> {
    fn try_generate_from_rng<R: TryCryptoRng + ?Sized>(rng: &mut R) -> Result<Self, R::Error> {
        let mut seed = Zeroizing::new([0; 32]);
        rng.try_fill_bytes(&mut *seed)?;
        Ok(Self::new((&*seed).into()))
    }
}

impl<P> Decapsulator for DecapsulationKey<P>
where
    P: ParameterSet<EncapsulationKey = EncapsulationKey<P>>,
{
    type Kem = P;

    fn encapsulation_key(&self) -> &EncapsulationKey<P> {
        &self.public
    }
}

impl<P> Decapsulate for DecapsulationKey<P>
where
    P: ParameterSet<EncapsulationKey = EncapsulationKey<P>>,
{
    fn decapsulate(&self, ciphertext: &Ciphertext<P>) -> SharedKey<P> {
        Array(*self.private.decapsulate_exact(ciphertext).as_bytes())
    }
}

impl<P> ZeroizeOnDrop for DecapsulationKey<P> {}

/// A [`crate::EncapsulationKey`] for `P`.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct EncapsulationKey<P>(crate::EncapsulationKey, PhantomData<P>);

impl<P: ParameterSet> KeySizeUser for EncapsulationKey<P> {
    type KeySize = P::EncapsulationKeySize;
}

impl<P: ParameterSet> TryKeyInit for EncapsulationKey<P> {
    fn new(bytes: &Key<Self>) -> Result<Self, InvalidKey> {
        let key = crate::EncapsulationKey::from_bytes(P::PARAMS, bytes).map_err(|_| InvalidKey)?;
        Ok(Self(key, PhantomData))
    }
}

impl<P: ParameterSet> KeyExport for EncapsulationKey<P> {
    fn to_bytes(&self) -> Key<Self> {
        self.0.as_bytes().iter().copied().collect()
    }
}

impl<P: ParameterSet> Encapsulate for EncapsulationKey<P> {
    type Kem = P;

    fn encapsulate_with_rng<R>(&self, rng: &mut R) -> (Ciphertext<P>, SharedKey<P>)
    where
        R: CryptoRng + ?Sized,
    {
        let (ciphertext, secret) = self.0.encapsulate_with_rng(rng);
        (ciphertext.into_iter().collect(), Array(*secret.as_bytes()))
    }
}

mod sealed {
    pub trait Sealed {}
}
