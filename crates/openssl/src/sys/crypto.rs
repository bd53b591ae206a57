//! The host's libcrypto.

use std::ffi::{CStr, CString, c_char, c_int, c_long, c_void};
use std::ptr;

use once_cell::race::OnceBox;

use super::abi::{self, Algorithm, Opaque, Output, Selection, functions};
use super::library::{Library, base_of};
use super::params::{Callback, Params};

/// The one libcrypto that we serve in this process.
pub(crate) struct Crypto {
    base: usize,
    pub(super) call: Functions,
}

impl Crypto {
    /// Finds the library that holds `function`, or says why it cannot be used.
    ///
    /// # Safety
    /// `function` must be one of libcrypto's, of version 3.5 to 4.
    pub(crate) unsafe fn containing(
        function: *const c_void,
    ) -> Result<&'static Self, &'static str> {
        let hidden = "this program does not export the functions of its OpenSSL";
        let base = base_of(function).ok_or(hidden)?;
        let crypto = CRYPTO.get_or_try_init(|| {
            let mut library = Library::containing(function).ok_or(hidden)?;
            // SAFETY: the types are those of these versions' headers.
            let call = unsafe { Functions::find(|name| library.function(name)) }.ok_or(hidden)?;
            Ok::<_, &str>(Box::new(Self { base, call }))
        })?;
        match crypto.base == base {
            true => Ok(crypto),
            false => Err("it already serves another copy of OpenSSL in this process"),
        }
    }

    /// Adds to the errors that the host will report for the call that is failing.
    pub(crate) fn report(&self, reason: &str) {
        const PROVIDER_ROUTINES: c_int = 57;
        const OPERATION_FAILED: c_int = 263 | (3 << 18);
        let reason = CString::new(format!("weftls: {reason}")).unwrap_or_default();
        // SAFETY: the format takes one string, which OpenSSL copies.
        unsafe {
            (self.call.new_error)();
            (self.call.set_error)(
                PROVIDER_ROUTINES,
                OPERATION_FAILED,
                c"%s".as_ptr(),
                reason.as_ptr(),
            );
        }
    }

    /// Runs `work` and removes any errors that it leaves, which the host would take for its own.
    pub(crate) fn quietly<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: it takes no arguments.
        unsafe { (self.call.set_mark)() };
        let output = work();
        // SAFETY: it takes no arguments.
        unsafe { (self.call.pop_to_mark)() };
        output
    }

    /// Whether this thread's default library context is the process's. Each context numbers its slots
    /// separately and OpenSSL looks them up in the thread's default, so ours are valid only then.
    pub(crate) fn has_usual_slots(&self) -> bool {
        // SAFETY: given null, the first only reads the thread's default.
        unsafe { (self.call.set_threads_default)(ptr::null_mut()) == (self.call.process_default)() }
    }

    /// Reserves a slot in each object of a class, with functions to call as one is made and freed.
    ///
    /// # Safety
    /// The functions must be ready for any object of that class, for the life of the process.
    pub(crate) unsafe fn reserve_slot(
        &self,
        class: c_int,
        on_new: Option<SlotCallback>,
        on_free: Option<SlotCallback>,
    ) -> Option<c_int> {
        let null = ptr::null_mut();
        // SAFETY: the caller has promised the functions, and the rest may be null.
        let slot = unsafe { (self.call.new_slot)(class, 0, null, on_new, null, on_free) };
        (slot >= 0).then_some(slot)
    }
}

/// It is given the object, what the slot holds, and four arguments that we do not need.
pub(crate) type SlotCallback = unsafe extern "C" fn(Opaque, Opaque, Opaque, c_int, c_long, Opaque);

/// `OSSL_LIB_CTX`: the set of providers into which ours has been loaded.
#[derive(Clone, Copy)]
pub(crate) struct LibraryContext {
    pub(crate) crypto: &'static Crypto,
    pub(super) raw: Opaque,
}

// SAFETY: OpenSSL lets threads share a library context.
unsafe impl Send for LibraryContext {}
// SAFETY: as above.
unsafe impl Sync for LibraryContext {}

impl LibraryContext {
    /// # Safety
    /// `raw` must be a library context of `crypto` that outlives every use of the result. OpenSSL
    /// requires that of its callers for every key and connection made in the context.
    pub(crate) unsafe fn new(crypto: &'static Crypto, raw: Opaque) -> Self {
        Self { crypto, raw }
    }

    /// The query by which OpenSSL chooses among providers.
    pub(crate) fn default_properties(self) -> String {
        let call = &self.crypto.call;
        // SAFETY: the result is null or a string that is ours to free.
        unsafe {
            let query = (call.default_properties)(self.raw);
            let copy = abi::text(query)
                .unwrap_or_default()
                .to_string_lossy()
                .into();
            (call.free)(query.cast(), c"".as_ptr(), 0);
            copy
        }
    }

    /// Has our own key manager of this name import an empty key, and lends that to `work`.
    pub(super) fn with_new_key<T>(self, name: &CStr, work: impl FnOnce(Opaque) -> T) -> Option<T> {
        let call = &self.crypto.call;
        let mut key = ptr::null_mut();
        // SAFETY: each object is used only if it was made, and is freed once. Freeing null is allowed.
        unsafe {
            let maker =
                (call.new_key_context)(self.raw, name.as_ptr(), c"provider=weftls".as_ptr());
            let is_made = !maker.is_null()
                && (call.begin_import)(maker) > 0
                && (call.import)(maker, &mut key, Selection::KEY_PAIR, Params::NONE) > 0;
            (call.free_key_context)(maker);
            let output = is_made.then(|| work(key));
            (call.free_key)(key);
            output
        }
    }
}

/// A reference to one of the host's `EVP_PKEY`s.
pub(crate) struct HostKey {
    library: LibraryContext,
    raw: Opaque,
}

// SAFETY: OpenSSL lets threads share a key and count its references.
unsafe impl Send for HostKey {}
// SAFETY: as above.
unsafe impl Sync for HostKey {}

impl HostKey {
    /// # Safety
    /// `raw` must be a live key of `library`.
    pub(super) unsafe fn hold(library: LibraryContext, raw: Opaque) -> Option<Self> {
        // SAFETY: the caller has promised this.
        (unsafe { (library.crypto.call.hold_key)(raw) } > 0).then(|| Self { library, raw })
    }

    pub(crate) fn sign_with_default_provider(&self, message: &[u8], to: Output<'_>) -> Option<()> {
        let call = &self.library.crypto.call;
        let (library, query) = (self.library.raw, c"provider=default".as_ptr());
        *to.len = to.capacity;
        // SAFETY: the context is used only if it was made, and each length is that of its buffer.
        unsafe {
            let signing = (call.new_signing)();
            let is_signed = !signing.is_null()
                && (call.begin_signing)(
                    signing,
                    ptr::null_mut(),
                    ptr::null(),
                    library,
                    query,
                    self.raw,
                    Params::NONE,
                ) > 0
                && (call.sign)(signing, to.data, to.len, message.as_ptr(), message.len()) > 0;
            (call.free_signing)(signing);
            is_signed.then_some(())
        }
    }
}

impl Drop for HostKey {
    fn drop(&mut self) {
        // SAFETY: this gives up the reference that `hold` took.
        unsafe { (self.library.crypto.call.free_key)(self.raw) }
    }
}

static CRYPTO: OnceBox<Crypto> = OnceBox::new();

type Text = *const c_char;

functions! {
    pub(super) struct Functions by &CStr {
        free[c"CRYPTO_free"]: fn(Opaque, Text, c_int);
        new_slot[c"CRYPTO_get_ex_new_index"]:
            fn(c_int, c_long, Opaque, Option<SlotCallback>, Opaque, Option<SlotCallback>) -> c_int;
        new_error[c"ERR_new"]: fn();
        set_error[c"ERR_set_error"]: fn(c_int, c_int, Text, ...);
        set_mark[c"ERR_set_mark"]: fn() -> c_int;
        pop_to_mark[c"ERR_pop_to_mark"]: fn() -> c_int;
        default_properties[c"EVP_get1_default_properties"]: fn(Opaque) -> *mut c_char;
        new_key_context[c"EVP_PKEY_CTX_new_from_name"]: fn(Opaque, Text, Text) -> Opaque;
        free_key_context[c"EVP_PKEY_CTX_free"]: fn(Opaque);
        begin_import[c"EVP_PKEY_fromdata_init"]: fn(Opaque) -> c_int;
        import[c"EVP_PKEY_fromdata"]: fn(Opaque, &mut Opaque, Selection, Params<'_>) -> c_int;
        hold_key[c"EVP_PKEY_up_ref"]: fn(Opaque) -> c_int;
        raw_public_key[c"EVP_PKEY_get_raw_public_key"]: fn(Opaque, *mut u8, &mut usize) -> c_int;
        free_key[c"EVP_PKEY_free"]: fn(Opaque);
        key_is_a[c"EVP_PKEY_is_a"]: fn(Opaque, Text) -> c_int;
        key_can_sign[c"EVP_PKEY_digestsign_supports_digest"]: fn(Opaque, Opaque, Text, Text) -> c_int;
        new_signing[c"EVP_MD_CTX_new"]: fn() -> Opaque;
        free_signing[c"EVP_MD_CTX_free"]: fn(Opaque);
        begin_signing[c"EVP_DigestSignInit_ex"]:
            fn(Opaque, Opaque, Text, Opaque, Text, Opaque, Params<'_>) -> c_int;
        sign[c"EVP_DigestSign"]: fn(Opaque, *mut u8, &mut usize, *const u8, usize) -> c_int;
        set_threads_default[c"OSSL_LIB_CTX_set0_default"]: fn(Opaque) -> Opaque;
        process_default[c"OSSL_LIB_CTX_get0_global_default"]: fn() -> Opaque;
        oid_bytes[c"OBJ_get0_data"]: fn(Opaque) -> *const u8;
        oid_len[c"OBJ_length"]: fn(Opaque) -> usize;
        each_provider[c"OSSL_PROVIDER_do_all"]:
            fn(Opaque, unsafe extern "C" fn(Opaque, Opaque) -> c_int, Opaque) -> c_int;
        provider_name[c"OSSL_PROVIDER_get0_name"]: fn(Opaque) -> Text;
        provider_context[c"OSSL_PROVIDER_get0_provider_ctx"]: fn(Opaque) -> Opaque;
        provider_capabilities[c"OSSL_PROVIDER_get_capabilities"]:
            fn(Opaque, Text, Callback, Opaque) -> c_int;
        provider_algorithms[c"OSSL_PROVIDER_query_operation"]:
            fn(Opaque, c_int, &mut c_int) -> *const Algorithm;
        certificates_key[c"X509_get0_pubkey"]: fn(Opaque) -> Opaque;
        extension[c"X509_get_ext"]: fn(Opaque, c_int) -> Opaque;
        extension_count[c"X509_get_ext_count"]: fn(Opaque) -> c_int;
        extension_oid[c"X509_EXTENSION_get_object"]: fn(Opaque) -> Opaque;
    }
}
