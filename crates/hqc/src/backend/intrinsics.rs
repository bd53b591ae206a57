//! The one `unsafe` block behind every intrinsic.

/// Defines methods whose bodies are intrinsics, for a type that proves the processor has them.
macro_rules! intrinsics {
    ($($(#[$doc:meta])* $visibility:vis fn $name:ident($self:ident $(, $argument:ident: $type:ty)* $(,)?) $(-> $result:ty)? $body:block)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        $visibility fn $name($self $(, $argument: $type)*) $(-> $result)? {
            // SAFETY: `self` proves that the processor has these instructions. Each pointer comes
            // from a reference to at least the bytes accessed, and needs no alignment. Each
            // `transmute` is between plain integers and registers of one size.
            unsafe { $body }
        }
    )*};
}
pub(super) use intrinsics;
