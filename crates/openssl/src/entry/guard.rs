//! Keeps panics on our side of the boundary, and turns results into C's.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// A panic becomes a failure of this one call.
pub(super) fn guard<T>(work: impl FnOnce() -> Option<T>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok().flatten()
}

pub(super) fn status(work: impl FnOnce() -> Option<()>) -> c_int {
    guard(work).is_some().into()
}

pub(super) fn truth(work: impl FnOnce() -> Option<bool>) -> c_int {
    (guard(work) == Some(true)).into()
}

/// Makes an object for OpenSSL to keep until it calls [`free`].
pub(super) fn object<T>(make: impl FnOnce() -> Option<T>) -> Option<Box<T>> {
    guard(make).map(Box::new)
}

pub(super) extern "C" fn free<T>(object: Option<Box<T>>) {
    guard(|| object.map(drop));
}

/// Lists functions by their numbers. It says `unsafe` because OpenSSL will call each with the type
/// that `openssl/core_dispatch.h` gives for its number, and nothing checks that.
macro_rules! table {
    (unsafe { $($id:expr => $function:expr,)+ }) => {
        &[
            $($crate::sys::abi::Dispatch { id: $id, function: $function as *const std::ffi::c_void },)+
            $crate::sys::abi::Dispatch::END,
        ]
    };
}
pub(super) use table;
