//! `OSSL_PARAM`, the lists of named values that OpenSSL passes for nearly everything.
//!
//! These are read and written by hand, because the provider must be able to say why it is not in
//! use even where it cannot find libcrypto's helpers.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::marker::PhantomData;
use std::ptr;

use super::abi::{self, Opaque};

/// One value, borrowed for `'a`.
#[repr(C)]
pub(crate) struct Param<'a> {
    key: *const c_char,
    kind: c_uint,
    data: Opaque,
    size: usize,
    written: usize,
    value: PhantomData<&'a [u8]>,
}

impl<'a> Param<'a> {
    pub(crate) const END: Self = Self::new(ptr::null(), 0, ptr::null(), 0);

    pub(crate) fn int(key: &'static CStr, value: &'a c_int) -> Self {
        let data = ptr::from_ref(value).cast();
        Self::new(key.as_ptr(), INTEGER, data, size_of::<c_int>())
    }

    pub(crate) fn text(key: &'static CStr, value: &'a CStr) -> Self {
        Self::new(
            key.as_ptr(),
            TEXT,
            value.as_ptr().cast(),
            value.count_bytes(),
        )
    }

    pub(crate) fn octets(key: &'static CStr, value: &'a [u8]) -> Self {
        Self::new(key.as_ptr(), OCTETS, value.as_ptr(), value.len())
    }

    /// Asks OpenSSL to point `place` at a string of its own.
    pub(crate) fn text_pointer(key: &'static CStr, place: &'a mut *const c_char) -> Self {
        Self::new(key.as_ptr(), TEXT_POINTER, ptr::from_mut(place).cast(), 0)
    }

    /// Names a value and its kind, for the lists that say what can be read or set.
    pub(crate) const fn describe(key: &'static CStr, kind: c_uint) -> Self {
        Self::new(key.as_ptr(), kind, ptr::null(), 0)
    }

    const fn new(key: *const c_char, kind: c_uint, data: *const u8, size: usize) -> Self {
        Self {
            key,
            kind,
            data: data.cast_mut().cast(),
            size,
            written: usize::MAX,
            value: PhantomData,
        }
    }
}

/// Values to read: null, or an array that ends in [`Param::END`].
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct Params<'a>(*const Param<'a>);

impl<'a> Params<'a> {
    pub(crate) const NONE: Self = Self(ptr::null());

    /// # Panics
    /// If the list does not end in [`Param::END`].
    pub(crate) const fn new(list: &'a [Param<'a>]) -> Self {
        assert!(list[list.len() - 1].key.is_null());
        Self(list.as_ptr())
    }

    pub(crate) fn has_nothing_but(self, key: &CStr) -> bool {
        // SAFETY: the list is well formed.
        unsafe { locate(self.0, |name| name != key) }.is_none()
    }

    pub(crate) fn octets(self, key: &CStr) -> Option<&'a [u8]> {
        self.value(key, OCTETS)
    }

    pub(crate) fn text(self, key: &CStr) -> Option<&'a [u8]> {
        self.value(key, TEXT)
    }

    fn value(self, key: &CStr, kind: c_uint) -> Option<&'a [u8]> {
        // SAFETY: the list is well formed, and a string has `size` bytes.
        unsafe {
            let param = &*locate(self.0, |name| name == key)?;
            (param.kind == kind).then(|| abi::bytes(param.data.cast(), param.size))
        }
    }
}

/// Values that OpenSSL asks for. Each setter does nothing if its value was not asked for, and fails
/// if the value does not fit.
#[repr(transparent)]
pub(crate) struct Questions<'a>(*mut Param<'a>);

impl Questions<'_> {
    pub(crate) fn answer_int(&mut self, key: &CStr, value: u16) -> Option<()> {
        let wide = self.find(key).is_some_and(|param| param.size == 8);
        let kinds = [INTEGER, UNSIGNED];
        match wide {
            true => self.answer(key, &kinds, &u64::from(value).to_ne_bytes()),
            false => self.answer(key, &kinds, &u32::from(value).to_ne_bytes()),
        }
    }

    pub(crate) fn answer_octets(&mut self, key: &CStr, value: &[u8]) -> Option<()> {
        self.answer(key, &[OCTETS], value)
    }

    pub(crate) fn answer_empty_text(&mut self, key: &CStr) -> Option<()> {
        self.answer(key, &[TEXT], &[0])?;
        if let Some(param) = self.find(key) {
            param.written = 0;
        }
        Some(())
    }

    /// # Safety
    /// `value` must last for as long as the caller may use it.
    pub(crate) unsafe fn answer_text_pointer(&mut self, key: &CStr, value: &CStr) -> Option<()> {
        let Some(param) = self.find(key) else {
            return Some(());
        };
        if param.kind != TEXT_POINTER {
            return None;
        }
        param.written = value.count_bytes();
        if !param.data.is_null() {
            // SAFETY: the data of this kind is a place for a pointer.
            unsafe { param.data.cast::<*const c_char>().write(value.as_ptr()) };
        }
        Some(())
    }

    fn answer(&mut self, key: &CStr, kinds: &[c_uint], value: &[u8]) -> Option<()> {
        let Some(param) = self.find(key) else {
            return Some(());
        };
        if !kinds.contains(&param.kind) {
            return None;
        }
        param.written = value.len();
        // SAFETY: a question has room for `size` bytes, unless it has no data.
        let output = unsafe { abi::Output::new(param.data.cast(), &mut param.written, param.size) };
        match output.asks_for_length() {
            true => Some(()),
            false => output.write(value),
        }
    }

    fn find(&mut self, key: &CStr) -> Option<&mut Param<'_>> {
        // SAFETY: the list is well formed, and OpenSSL has lent it for writing.
        unsafe { locate(self.0, |name| name == key).map(|param| &mut *param.cast_mut().cast()) }
    }
}

/// Somewhere to send values: an `OSSL_CALLBACK` and its argument.
pub(crate) struct Receiver {
    pub(super) callback: Callback,
    pub(super) argument: Opaque,
}

pub(crate) type Callback = unsafe extern "C" fn(Params<'_>, Opaque) -> c_int;

impl Receiver {
    /// # Safety
    /// `callback` must accept `argument` for as long as the receiver exists.
    pub(crate) unsafe fn new(callback: Callback, argument: Opaque) -> Self {
        Self { callback, argument }
    }

    pub(crate) fn send<'a>(&self, values: impl IntoIterator<Item = Param<'a>>) -> Option<()> {
        let list: Vec<_> = values.into_iter().chain([Param::END]).collect();
        // SAFETY: the list is well formed, and `new` was promised the rest.
        (unsafe { (self.callback)(Params::new(&list), self.argument) } > 0).then_some(())
    }
}

/// # Safety
/// `list` must be null, or end in [`Param::END`].
unsafe fn locate<'a>(
    mut list: *const Param<'a>,
    is_wanted: impl Fn(&CStr) -> bool,
) -> Option<*const Param<'a>> {
    // SAFETY: no entry past the end is read, and each key is a string.
    unsafe {
        while !is_wanted(abi::text(list.as_ref()?.key)?) {
            list = list.add(1);
        }
    }
    Some(list)
}

pub(crate) const INTEGER: c_uint = 1;
const UNSIGNED: c_uint = 2;
pub(crate) const TEXT: c_uint = 4;
pub(crate) const OCTETS: c_uint = 5;
pub(crate) const TEXT_POINTER: c_uint = 6;
