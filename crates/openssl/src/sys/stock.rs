//! OpenSSL's own implementations of the algorithms that we stand in front of.
//!
//! Whatever is not a TLS handshake is passed on to these, so that it behaves as it always did.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;
use std::sync::Arc;

use super::abi::{self, Dispatch, Opaque, Output, Selection, functions};
use super::abi::{kem, keymgmt, operation, signature};
use super::crypto::LibraryContext;
use super::params::{Callback, Params, Questions, Receiver};

/// OpenSSL's default provider. Once active, it lasts as long as its library context.
#[derive(Clone, Copy)]
pub(crate) struct DefaultProvider {
    library: LibraryContext,
    raw: Opaque,
}

// SAFETY: OpenSSL lets threads share a provider.
unsafe impl Send for DefaultProvider {}
// SAFETY: as above.
unsafe impl Sync for DefaultProvider {}

impl DefaultProvider {
    /// Finds it if it is active. This loads nothing.
    pub(crate) fn of(library: LibraryContext) -> Option<Self> {
        unsafe extern "C" fn visit(provider: Opaque, found: Opaque) -> c_int {
            // SAFETY: `found` is the value below, and every provider has a name.
            unsafe {
                let found = &mut *found.cast::<DefaultProvider>();
                let name = (found.library.crypto.call.provider_name)(provider);
                if abi::text(name) == Some(c"default") {
                    found.raw = provider;
                }
            }
            1
        }
        let raw = ptr::null_mut();
        let mut found = Self { library, raw };
        // SAFETY: `visit` is called only before this returns.
        unsafe { (library.crypto.call.each_provider)(library.raw, visit, (&raw mut found).cast()) };
        (!found.raw.is_null()).then_some(found)
    }

    pub(crate) fn key_type(self, name: &CStr) -> Option<Arc<KeyType>> {
        let table = self.table(operation::KEYMGMT, name)?;
        // SAFETY: a key manager's functions have the types that their numbers imply.
        let (call, set_params) = unsafe {
            let look_up = |id| Dispatch::find(table, id);
            (KeyFunctions::find(look_up)?, ChangeFunction::find(look_up))
        };
        Some(Arc::new(KeyType {
            provider: self,
            call,
            set_params,
        }))
    }

    /// `None` also if it has a function that we would not pass on.
    pub(crate) fn scheme(self, name: &CStr) -> Option<Arc<Scheme>> {
        let table = self.table(operation::SIGNATURE, name)?;
        let mut passed_on = vec![];
        let mut look_up = |id| {
            passed_on.push(id);
            Dispatch::find(table, id)
        };
        // SAFETY: a signature's functions have the types that their numbers imply.
        let (call, streaming) = unsafe {
            let call = SchemeFunctions::find(&mut look_up)?;
            (call, StreamingFunctions::find(&mut look_up))
        };
        let is_whole = table.iter().all(|entry| passed_on.contains(&entry.id));
        is_whole.then(|| {
            Arc::new(Scheme {
                provider: self,
                call,
                streaming,
            })
        })
    }

    /// Tells `to` of the default provider's signature schemes, as if they were ours.
    pub(crate) fn offer_schemes(self, to: &Receiver) {
        let capabilities = self.library.crypto.call.provider_capabilities;
        // SAFETY: the provider is alive, and the argument is the callback's.
        unsafe { capabilities(self.raw, c"TLS-SIGALG".as_ptr(), to.callback, to.argument) };
    }

    pub(crate) fn kem(self, name: &CStr) -> Option<Kem> {
        let table = self.table(operation::KEM, name)?;
        // SAFETY: a KEM's functions have the types that their numbers imply.
        let call = unsafe { KemFunctions::find(|id| Dispatch::find(table, id)) }?;
        Some(Kem {
            provider: self,
            call,
        })
    }

    fn table(self, operation: c_int, name: &CStr) -> Option<&'static [Dispatch]> {
        // SAFETY: the default provider's lists are static, and end in an entry with no names.
        unsafe {
            let call = &self.library.crypto.call;
            let mut algorithm = (call.provider_algorithms)(self.raw, operation, &mut 0);
            loop {
                let names = abi::text(algorithm.as_ref()?.names)?.to_bytes();
                if (names.split(|byte| *byte == b':')).any(|alias| alias == name.to_bytes()) {
                    return Some(Dispatch::table((*algorithm).functions));
                }
                algorithm = algorithm.add(1);
            }
        }
    }

    fn context(self) -> Opaque {
        // SAFETY: the provider is alive.
        unsafe { (self.library.crypto.call.provider_context)(self.raw) }
    }
}

/// One of the default provider's key managers.
pub(crate) struct KeyType {
    provider: DefaultProvider,
    call: KeyFunctions,
    set_params: Option<ChangeFunction>,
}

impl KeyType {
    pub(crate) fn empty(self: &Arc<Self>) -> Option<StockKey> {
        // SAFETY: the context is this function's provider's.
        self.adopt(unsafe { (self.call.new)(self.provider.context()) })
    }

    pub(crate) fn generate(self: &Arc<Self>, selection: Selection) -> Option<StockKey> {
        let null = ptr::null_mut();
        // SAFETY: the generator is used only if it was made, and is freed once. It reports no progress.
        unsafe {
            let generator = (self.call.gen_init)(self.provider.context(), selection, Params::NONE);
            if generator.is_null() {
                return None;
            }
            let key = (self.call.generate)(generator, None, null);
            (self.call.gen_cleanup)(generator);
            self.adopt(key)
        }
    }

    fn adopt(self: &Arc<Self>, raw: Opaque) -> Option<StockKey> {
        let kind = self.clone();
        (!raw.is_null()).then(|| StockKey { kind, raw })
    }
}

/// A key of the default provider's.
pub(crate) struct StockKey {
    kind: Arc<KeyType>,
    raw: Opaque,
}

// SAFETY: OpenSSL lets threads share a key while none of them changes it.
unsafe impl Send for StockKey {}
// SAFETY: as above. Whatever changes it takes `&mut self`.
unsafe impl Sync for StockKey {}

impl StockKey {
    pub(crate) fn import(&mut self, selection: Selection, values: Params<'_>) -> Option<()> {
        // SAFETY: here and below, the key goes to its own manager, with well-formed lists.
        succeeded(unsafe { (self.kind.call.import)(self.raw, selection, values) })
    }

    pub(crate) fn set(&mut self, values: Params<'_>) -> Option<()> {
        let set_params = self.kind.set_params.as_ref()?.set_params;
        // SAFETY: as above.
        succeeded(unsafe { set_params(self.raw, values) })
    }

    pub(crate) fn export(&self, selection: Selection, to: &Receiver) -> Option<()> {
        // SAFETY: as above.
        succeeded(unsafe { (self.kind.call.export)(self.raw, selection, to.callback, to.argument) })
    }

    pub(crate) fn answer(&self, questions: Questions<'_>) -> Option<()> {
        // SAFETY: as above.
        succeeded(unsafe { (self.kind.call.get_params)(self.raw, questions) })
    }

    pub(crate) fn duplicate(&self, selection: Selection) -> Option<Self> {
        // SAFETY: as above.
        let raw = unsafe { (self.kind.call.duplicate)(self.raw, selection) };
        self.kind.adopt(raw)
    }

    pub(crate) fn has(&self, selection: Selection) -> bool {
        // SAFETY: as above.
        unsafe { (self.kind.call.has)(self.raw, selection) > 0 }
    }

    pub(crate) fn matches(&self, other: &Self, selection: Selection) -> bool {
        // SAFETY: as above, for both keys.
        Arc::ptr_eq(&self.kind, &other.kind)
            && unsafe { (self.kind.call.matches)(self.raw, other.raw, selection) > 0 }
    }
}

impl Drop for StockKey {
    fn drop(&mut self) {
        // SAFETY: the key is ours, and every operation that used it has gone.
        unsafe { (self.kind.call.free)(self.raw) }
    }
}

/// One of the default provider's KEMs. Its keys must be of the type that has its name.
pub(crate) struct Kem {
    provider: DefaultProvider,
    call: KemFunctions,
}

impl Kem {
    pub(crate) fn encapsulate(
        &self,
        key: &StockKey,
        answer: Output<'_>,
        secret: Output<'_>,
    ) -> Option<()> {
        // SAFETY: here and below, the key outlives the context, and each length is that of its buffer.
        self.with_context(|raw| unsafe {
            succeeded((self.call.encapsulate_init)(raw, key.raw, Params::NONE))?;
            succeeded((self.call.encapsulate)(
                raw,
                answer.data,
                answer.len,
                secret.data,
                secret.len,
            ))
        })
    }

    pub(crate) fn decapsulate(
        &self,
        key: &StockKey,
        answer: &[u8],
        secret: Output<'_>,
    ) -> Option<()> {
        // SAFETY: as above.
        self.with_context(|raw| unsafe {
            succeeded((self.call.decapsulate_init)(raw, key.raw, Params::NONE))?;
            succeeded((self.call.decapsulate)(
                raw,
                secret.data,
                secret.len,
                answer.as_ptr(),
                answer.len(),
            ))
        })
    }

    fn with_context(&self, work: impl FnOnce(Opaque) -> Option<()>) -> Option<()> {
        // SAFETY: the context is used only if it was made, and is freed once.
        unsafe {
            let raw = (self.call.new)(self.provider.context());
            (!raw.is_null()).then(|| {
                let outcome = work(raw);
                (self.call.free)(raw);
                outcome
            })?
        }
    }
}

/// One of the default provider's signature algorithms.
pub(crate) struct Scheme {
    provider: DefaultProvider,
    call: SchemeFunctions,
    streaming: Option<StreamingFunctions>,
}

impl Scheme {
    /// `key` must be of the type that has this scheme's name.
    pub(crate) fn operation(self: &Arc<Self>, key: Arc<StockKey>) -> Option<StockOperation> {
        // SAFETY: the context is this function's provider's.
        let raw = unsafe { (self.call.new)(self.provider.context(), ptr::null()) };
        let scheme = self.clone();
        (!raw.is_null()).then(|| StockOperation { scheme, key, raw })
    }

    pub(crate) fn gettable(&self) -> Params<'static> {
        // SAFETY: it may be asked without an operation, and its list is static.
        unsafe { (self.call.gettable)(ptr::null_mut(), self.provider.context()) }
    }

    pub(crate) fn settable(&self, operation: Option<&StockOperation>) -> Params<'static> {
        let raw = operation.map_or(ptr::null_mut(), |operation| operation.raw);
        // SAFETY: as above.
        unsafe { (self.call.settable)(raw, self.provider.context()) }
    }
}

/// The four ways to begin. OpenSSL's `EVP_DigestSign` and `EVP_DigestVerify` use the last two.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    SignMessage,
    VerifyMessage,
    DigestSign,
    DigestVerify,
}

/// A signing or verification by the default provider.
pub(crate) struct StockOperation {
    scheme: Arc<Scheme>,
    /// OpenSSL's side only borrows it.
    key: Arc<StockKey>,
    raw: Opaque,
}

impl StockOperation {
    pub(crate) fn begin(
        &mut self,
        purpose: Purpose,
        digest: Option<&CStr>,
        values: Params<'_>,
    ) -> Option<()> {
        let (call, raw, key) = (&self.scheme.call, self.raw, self.key.raw);
        let digest = digest.map_or(ptr::null(), CStr::as_ptr);
        // SAFETY: here and below, the operation goes to its own scheme, with a key that outlives it,
        // and each length is that of its buffer.
        succeeded(unsafe {
            match purpose {
                Purpose::SignMessage => (call.sign_message_init)(raw, key, values),
                Purpose::VerifyMessage => (call.verify_message_init)(raw, key, values),
                Purpose::DigestSign => (call.digest_sign_init)(raw, digest, key, values),
                Purpose::DigestVerify => (call.digest_verify_init)(raw, digest, key, values),
            }
        })
    }

    pub(crate) fn sign(&mut self, purpose: Purpose, message: &[u8], to: Output<'_>) -> Option<()> {
        let sign = match purpose {
            Purpose::DigestSign => self.scheme.call.digest_sign,
            _ => self.scheme.call.sign,
        };
        let (data, len) = (message.as_ptr(), message.len());
        // SAFETY: as above.
        succeeded(unsafe { sign(self.raw, to.data, to.len, to.capacity, data, len) })
    }

    pub(crate) fn verify(&mut self, purpose: Purpose, message: &[u8], sig: &[u8]) -> Option<()> {
        let verify = match purpose {
            Purpose::DigestVerify => self.scheme.call.digest_verify,
            _ => self.scheme.call.verify,
        };
        let (data, len) = (message.as_ptr(), message.len());
        // SAFETY: as above.
        succeeded(unsafe { verify(self.raw, sig.as_ptr(), sig.len(), data, len) })
    }

    pub(crate) fn update(&mut self, purpose: Purpose, part: &[u8]) -> Option<()> {
        let call = self.scheme.streaming.as_ref()?;
        let update = match purpose {
            Purpose::SignMessage => call.sign_update,
            _ => call.verify_update,
        };
        // SAFETY: as above.
        succeeded(unsafe { update(self.raw, part.as_ptr(), part.len()) })
    }

    pub(crate) fn finish_signing(&mut self, to: Output<'_>) -> Option<()> {
        let finish = self.scheme.streaming.as_ref()?.sign_final;
        // SAFETY: as above.
        succeeded(unsafe { finish(self.raw, to.data, to.len, to.capacity) })
    }

    pub(crate) fn finish_verifying(&mut self) -> Option<()> {
        // SAFETY: as above.
        succeeded(unsafe { (self.scheme.streaming.as_ref()?.verify_final)(self.raw) })
    }

    pub(crate) fn set(&mut self, values: Params<'_>) -> Option<()> {
        // SAFETY: as above.
        succeeded(unsafe { (self.scheme.call.set_params)(self.raw, values) })
    }

    pub(crate) fn answer(&mut self, questions: Questions<'_>) -> Option<()> {
        // SAFETY: as above.
        succeeded(unsafe { (self.scheme.call.get_params)(self.raw, questions) })
    }

    pub(crate) fn duplicate(&self) -> Option<Self> {
        // SAFETY: as above. The copy keeps the key alive too.
        let raw = unsafe { (self.scheme.call.duplicate)(self.raw) };
        let (scheme, key) = (self.scheme.clone(), self.key.clone());
        (!raw.is_null()).then(|| Self { scheme, key, raw })
    }
}

impl Drop for StockOperation {
    fn drop(&mut self) {
        // SAFETY: the operation is ours.
        unsafe { (self.scheme.call.free)(self.raw) }
    }
}

fn succeeded(status: c_int) -> Option<()> {
    (status > 0).then_some(())
}

type Bytes = *const u8;

functions! {
    struct KeyFunctions by c_int {
        new[keymgmt::NEW]: fn(Opaque) -> Opaque;
        free[keymgmt::FREE]: fn(Opaque);
        duplicate[keymgmt::DUP]: fn(Opaque, Selection) -> Opaque;
        gen_init[keymgmt::GEN_INIT]: fn(Opaque, Selection, Params<'_>) -> Opaque;
        generate[keymgmt::GEN]: fn(Opaque, Option<Callback>, Opaque) -> Opaque;
        gen_cleanup[keymgmt::GEN_CLEANUP]: fn(Opaque);
        get_params[keymgmt::GET_PARAMS]: fn(Opaque, Questions<'_>) -> c_int;
        has[keymgmt::HAS]: fn(Opaque, Selection) -> c_int;
        matches[keymgmt::MATCH]: fn(Opaque, Opaque, Selection) -> c_int;
        import[keymgmt::IMPORT]: fn(Opaque, Selection, Params<'_>) -> c_int;
        export[keymgmt::EXPORT]: fn(Opaque, Selection, Callback, Opaque) -> c_int;
    }
}

functions! {
    /// ML-DSA's keys do without this one.
    struct ChangeFunction by c_int {
        set_params[keymgmt::SET_PARAMS]: fn(Opaque, Params<'_>) -> c_int;
    }
}

functions! {
    struct KemFunctions by c_int {
        new[kem::NEWCTX]: fn(Opaque) -> Opaque;
        free[kem::FREECTX]: fn(Opaque);
        encapsulate_init[kem::ENCAPSULATE_INIT]: fn(Opaque, Opaque, Params<'_>) -> c_int;
        encapsulate[kem::ENCAPSULATE]: fn(Opaque, *mut u8, &mut usize, *mut u8, &mut usize) -> c_int;
        decapsulate_init[kem::DECAPSULATE_INIT]: fn(Opaque, Opaque, Params<'_>) -> c_int;
        decapsulate[kem::DECAPSULATE]: fn(Opaque, *mut u8, &mut usize, Bytes, usize) -> c_int;
    }
}

functions! {
    struct SchemeFunctions by c_int {
        new[signature::NEWCTX]: fn(Opaque, *const c_char) -> Opaque;
        free[signature::FREECTX]: fn(Opaque);
        duplicate[signature::DUPCTX]: fn(Opaque) -> Opaque;
        sign_message_init[signature::SIGN_MESSAGE_INIT]: fn(Opaque, Opaque, Params<'_>) -> c_int;
        verify_message_init[signature::VERIFY_MESSAGE_INIT]: fn(Opaque, Opaque, Params<'_>) -> c_int;
        digest_sign_init[signature::DIGEST_SIGN_INIT]:
            fn(Opaque, *const c_char, Opaque, Params<'_>) -> c_int;
        digest_verify_init[signature::DIGEST_VERIFY_INIT]:
            fn(Opaque, *const c_char, Opaque, Params<'_>) -> c_int;
        sign[signature::SIGN]: fn(Opaque, *mut u8, &mut usize, usize, Bytes, usize) -> c_int;
        digest_sign[signature::DIGEST_SIGN]:
            fn(Opaque, *mut u8, &mut usize, usize, Bytes, usize) -> c_int;
        verify[signature::VERIFY]: fn(Opaque, Bytes, usize, Bytes, usize) -> c_int;
        digest_verify[signature::DIGEST_VERIFY]: fn(Opaque, Bytes, usize, Bytes, usize) -> c_int;
        get_params[signature::GET_CTX_PARAMS]: fn(Opaque, Questions<'_>) -> c_int;
        set_params[signature::SET_CTX_PARAMS]: fn(Opaque, Params<'_>) -> c_int;
        gettable[signature::GETTABLE_CTX_PARAMS]: fn(Opaque, Opaque) -> Params<'static>;
        settable[signature::SETTABLE_CTX_PARAMS]: fn(Opaque, Opaque) -> Params<'static>;
    }
}

functions! {
    /// These came with OpenSSL 3.6.
    struct StreamingFunctions by c_int {
        sign_update[signature::SIGN_MESSAGE_UPDATE]: fn(Opaque, Bytes, usize) -> c_int;
        sign_final[signature::SIGN_MESSAGE_FINAL]: fn(Opaque, *mut u8, &mut usize, usize) -> c_int;
        verify_update[signature::VERIFY_MESSAGE_UPDATE]: fn(Opaque, Bytes, usize) -> c_int;
        verify_final[signature::VERIFY_MESSAGE_FINAL]: fn(Opaque) -> c_int;
    }
}
