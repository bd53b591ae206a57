//! The layouts and numbers of `openssl/core.h` and `openssl/core_dispatch.h`, which never change.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::{ptr, slice};

/// A pointer to an object whose insides only OpenSSL knows.
pub(crate) type Opaque = *mut c_void;

/// `OSSL_DISPATCH`: a function, and the number that implies its type.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Dispatch {
    pub(crate) id: c_int,
    pub(crate) function: *const c_void,
}

impl Dispatch {
    pub(crate) const END: Self = Self {
        id: 0,
        function: ptr::null(),
    };

    /// # Safety
    /// `table` must end in [`Self::END`], and last for `'a`.
    pub(crate) unsafe fn table<'a>(table: *const Self) -> &'a [Self] {
        // SAFETY: no entry past the end is read.
        unsafe {
            let len = (0..).take_while(|&at| (*table.add(at)).id != 0).count();
            slice::from_raw_parts(table, len)
        }
    }

    pub(crate) fn find(table: &[Self], id: c_int) -> Option<*const c_void> {
        let entry = table.iter().find(|entry| entry.id == id)?;
        Some(entry.function).filter(|function| !function.is_null())
    }
}

/// `OSSL_ALGORITHM`.
#[repr(C)]
pub(crate) struct Algorithm {
    pub(crate) names: *const c_char,
    pub(crate) properties: *const c_char,
    pub(crate) functions: *const Dispatch,
    pub(crate) description: *const c_char,
}

impl Algorithm {
    pub(crate) const END: Self = Self {
        names: ptr::null(),
        properties: ptr::null(),
        functions: ptr::null(),
        description: ptr::null(),
    };
}

/// Declares a struct of C functions, and `find`, which fills it by looking up each one's key.
macro_rules! functions {
    ($(#[$doc:meta])* $visibility:vis struct $name:ident by $key_type:ty {
        $($field:ident[$key:expr]: fn($($argument:tt)*) $(-> $output:ty)?;)+
    }) => {
        $(#[$doc])*
        $visibility struct $name {
            $($visibility $field: unsafe extern "C" fn($($argument)*) $(-> $output)?,)+
        }

        impl $name {
            /// # Safety
            /// `look_up` must give functions of the declared types, which stay loaded.
            $visibility unsafe fn find(
                mut look_up: impl FnMut($key_type) -> Option<*const std::ffi::c_void>,
            ) -> Option<Self> {
                Some(Self {$(
                    // SAFETY: the caller has promised the type.
                    $field: unsafe {
                        std::mem::transmute::<
                            *const std::ffi::c_void,
                            unsafe extern "C" fn($($argument)*) $(-> $output)?,
                        >(look_up($key)?)
                    },
                )+})
            }
        }
    };
}
pub(crate) use functions;

/// # Safety
/// `data` must be null, or point to `len` bytes that do not change during `'a`.
pub(crate) unsafe fn bytes<'a>(data: *const u8, len: usize) -> &'a [u8] {
    match data.is_null() {
        true => &[],
        // SAFETY: the caller has promised this.
        false => unsafe { slice::from_raw_parts(data, len) },
    }
}

/// # Safety
/// `text` must be null, or point to a string that does not change during `'a`.
pub(crate) unsafe fn text<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller has promised this.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

/// A caller's buffer, and the place for the length of what was written. With no buffer, the caller
/// asks only how large one must be.
pub(crate) struct Output<'a> {
    pub(super) data: *mut u8,
    pub(super) len: &'a mut usize,
    pub(super) capacity: usize,
    buffer: PhantomData<&'a mut [u8]>,
}

impl<'a> Output<'a> {
    /// # Safety
    /// `data` must be null, or have room for `capacity` bytes during `'a`.
    pub(crate) unsafe fn new(data: *mut u8, len: &'a mut usize, capacity: usize) -> Self {
        Self {
            data,
            len,
            capacity,
            buffer: PhantomData,
        }
    }

    pub(crate) fn asks_for_length(&self) -> bool {
        self.data.is_null()
    }

    pub(crate) fn state_length(self, len: usize) -> Option<()> {
        *self.len = len;
        Some(())
    }

    pub(crate) fn write(self, bytes: &[u8]) -> Option<()> {
        if self.asks_for_length() || self.capacity < bytes.len() {
            return None;
        }
        // SAFETY: there is room, and the caller's buffer is none of ours.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.data, bytes.len()) };
        self.state_length(bytes.len())
    }
}

/// Which parts of a key an operation is about.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct Selection(c_int);

impl Selection {
    pub(crate) const KEY_PAIR: Self = Self(3);

    pub(crate) fn private(self) -> bool {
        self.0 & 1 != 0
    }

    pub(crate) fn public(self) -> bool {
        self.0 & 2 != 0
    }
}

/// The kinds of algorithm.
pub(crate) mod operation {
    use std::ffi::c_int;

    pub(crate) const KEYMGMT: c_int = 10;
    pub(crate) const SIGNATURE: c_int = 12;
    pub(crate) const KEM: c_int = 14;
}

/// The functions of a key manager.
pub(crate) mod keymgmt {
    use std::ffi::c_int;

    pub(crate) const NEW: c_int = 1;
    pub(crate) const GEN_INIT: c_int = 2;
    pub(crate) const GEN_SET_PARAMS: c_int = 4;
    pub(crate) const GEN_SETTABLE_PARAMS: c_int = 5;
    pub(crate) const GEN: c_int = 6;
    pub(crate) const GEN_CLEANUP: c_int = 7;
    pub(crate) const FREE: c_int = 10;
    pub(crate) const GET_PARAMS: c_int = 11;
    pub(crate) const GETTABLE_PARAMS: c_int = 12;
    pub(crate) const SET_PARAMS: c_int = 13;
    pub(crate) const SETTABLE_PARAMS: c_int = 14;
    pub(crate) const HAS: c_int = 21;
    pub(crate) const VALIDATE: c_int = 22;
    pub(crate) const MATCH: c_int = 23;
    pub(crate) const IMPORT: c_int = 40;
    pub(crate) const IMPORT_TYPES: c_int = 41;
    pub(crate) const EXPORT: c_int = 42;
    pub(crate) const EXPORT_TYPES: c_int = 43;
    pub(crate) const DUP: c_int = 44;
}

/// The functions of a KEM.
pub(crate) mod kem {
    use std::ffi::c_int;

    pub(crate) const NEWCTX: c_int = 1;
    pub(crate) const ENCAPSULATE_INIT: c_int = 2;
    pub(crate) const ENCAPSULATE: c_int = 3;
    pub(crate) const DECAPSULATE_INIT: c_int = 4;
    pub(crate) const DECAPSULATE: c_int = 5;
    pub(crate) const FREECTX: c_int = 6;
}

/// The functions of a signature algorithm.
pub(crate) mod signature {
    use std::ffi::c_int;

    pub(crate) const NEWCTX: c_int = 1;
    pub(crate) const SIGN: c_int = 3;
    pub(crate) const VERIFY: c_int = 5;
    pub(crate) const DIGEST_SIGN_INIT: c_int = 8;
    pub(crate) const DIGEST_SIGN: c_int = 11;
    pub(crate) const DIGEST_VERIFY_INIT: c_int = 12;
    pub(crate) const DIGEST_VERIFY: c_int = 15;
    pub(crate) const FREECTX: c_int = 16;
    pub(crate) const DUPCTX: c_int = 17;
    pub(crate) const GET_CTX_PARAMS: c_int = 18;
    pub(crate) const GETTABLE_CTX_PARAMS: c_int = 19;
    pub(crate) const SET_CTX_PARAMS: c_int = 20;
    pub(crate) const SETTABLE_CTX_PARAMS: c_int = 21;
    pub(crate) const SIGN_MESSAGE_INIT: c_int = 27;
    pub(crate) const SIGN_MESSAGE_UPDATE: c_int = 28;
    pub(crate) const SIGN_MESSAGE_FINAL: c_int = 29;
    pub(crate) const VERIFY_MESSAGE_INIT: c_int = 30;
    pub(crate) const VERIFY_MESSAGE_UPDATE: c_int = 31;
    pub(crate) const VERIFY_MESSAGE_FINAL: c_int = 32;
}
