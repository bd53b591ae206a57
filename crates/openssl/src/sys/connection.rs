//! The host's libssl, and the little that we do to its contexts and connections.

use std::ffi::{CStr, c_int, c_long, c_void};
use std::marker::PhantomData;
use std::ptr;

use once_cell::race::OnceBox;

use super::abi::{self, Opaque, functions};
use super::crypto::{Crypto, HostKey, LibraryContext};
use super::library::{Library, base_of};

/// The one libssl that we serve in this process.
pub(crate) struct LibSsl {
    base: usize,
    pub(crate) call: Functions,
    flags_slot: c_int,
}

impl LibSsl {
    /// The library that holds `function`, if that is a libssl and we serve no other.
    pub(crate) fn containing(
        function: *const c_void,
        crypto: &'static Crypto,
    ) -> Option<&'static Self> {
        let base = base_of(function)?;
        let find = || {
            let mut library = Library::containing(function)?;
            // SAFETY: the types are those of the headers of 3.5 to 4, and the slot has no callbacks.
            unsafe {
                let call = Functions::find(|name| library.function(name))?;
                Some(Box::new(Self {
                    base,
                    flags_slot: crypto.reserve_slot(CONNECTIONS, None, None)?,
                    call,
                }))
            }
        };
        let libssl = LIBSSL.get_or_try_init(|| find().ok_or(())).ok()?;
        (libssl.base == base).then_some(libssl)
    }
}

/// An `SSL` in the middle of its handshake, which has called us on this thread.
pub(crate) struct Connection<'a> {
    libssl: &'static LibSsl,
    library: LibraryContext,
    raw: Opaque,
    callback: PhantomData<&'a ()>,
}

impl Connection<'_> {
    /// # Safety
    /// `raw` must be a connection of these libraries, and be inside a callback until this is dropped.
    pub(crate) unsafe fn new(
        libssl: &'static LibSsl,
        library: LibraryContext,
        raw: Opaque,
    ) -> Self {
        Self {
            libssl,
            library,
            raw,
            callback: PhantomData,
        }
    }

    pub(crate) fn step(&self) -> Step {
        // SAFETY: here and below, the connection is alive and no other thread is using it.
        match unsafe { (self.libssl.call.state)(self.raw) } {
            // `OSSL_HANDSHAKE_STATE`, as client and as server, each plain and compressed.
            14 | 15 | 25 | 26 => Step::WritingCertificate,
            43 => Step::ReadingServersSignature,
            33 => Step::ReadingClientsSignature,
            _ => Step::Other,
        }
    }

    pub(crate) fn is_server(&self) -> bool {
        // SAFETY: as above.
        unsafe { (self.libssl.call.is_server)(self.raw) != 0 }
    }

    /// The signature schemes that the peer has listed for this handshake.
    pub(crate) fn peers_schemes(&self) -> impl Iterator<Item = u16> {
        let get = |index| {
            let (mut low, mut high, null) = (0, 0, ptr::null_mut());
            let get = self.libssl.call.peers_scheme;
            // SAFETY: as above. The three outputs that we do not want may be null.
            let count = unsafe { get(self.raw, index, null, null, null, &mut low, &mut high) };
            (count > 0).then_some(u16::from_be_bytes([high, low]))
        };
        (0..).map_while(get)
    }

    pub(crate) fn own_certificate(&self) -> Option<Certificate<'_>> {
        // SAFETY: as above.
        self.certificate(unsafe { (self.libssl.call.own_certificate)(self.raw) })
    }

    pub(crate) fn peers_certificate(&self) -> Option<Certificate<'_>> {
        // SAFETY: as above.
        self.certificate(unsafe { (self.libssl.call.peers_certificate)(self.raw) })
    }

    pub(crate) fn own_key_is(&self, name: &CStr) -> bool {
        let is_a = self.library.crypto.call.key_is_a;
        // SAFETY: the connection holds the key.
        (self.own_key()).is_some_and(|key| unsafe { is_a(key, name.as_ptr()) } > 0)
    }

    pub(crate) fn hold_own_key(&self) -> Option<HostKey> {
        // SAFETY: the connection holds the key.
        unsafe { HostKey::hold(self.library, self.own_key()?) }
    }

    /// Has OpenSSL begin a signature with our own key, and abandon it.
    pub(crate) fn rehearse_signing(&self) {
        if let Some(key) = self.own_key() {
            let (can_sign, null) = (self.library.crypto.call.key_can_sign, ptr::null());
            // SAFETY: the connection holds the key, and the digest and the properties may be null.
            unsafe { can_sign(key, self.library.raw, null, null) };
        }
    }

    /// Gives this connection alone a new key from our key manager of this name.
    ///
    /// libssl refuses a key that is not the certificate's, and no certificate is touched.
    pub(crate) fn replace_own_key(&mut self, name: &CStr) -> bool {
        let use_key = self.libssl.call.use_key;
        // SAFETY: as above. The connection takes its own reference to the key.
        let replace = |key| unsafe { use_key(self.raw, key) } > 0;
        let library = self.library;
        (library.crypto).quietly(|| library.with_new_key(name, replace)) == Some(true)
    }

    pub(crate) fn has_callback(&self, callback: SecurityCallback) -> bool {
        // SAFETY: as above.
        let current = unsafe { (self.libssl.call.callback)(self.raw) };
        current.is_some_and(|current| ptr::fn_addr_eq(current, callback))
    }

    /// False if another connection has claimed the same place for its key, which
    /// `SSL_copy_session_id` makes two connections share. From then on it is false for both.
    ///
    /// The claim is kept as the security callback's argument, which libssl stores beside the key.
    /// Call this only while that callback is ours.
    pub(crate) fn claim_own_key(&mut self) -> bool {
        const SHARED: Opaque = ptr::without_provenance_mut(1);
        let call = &self.libssl.call;
        // SAFETY: as above. Neither our callback nor libssl's follows the argument.
        unsafe {
            let claim = (call.callback_argument)(self.raw);
            let is_own = claim.is_null() || claim == self.raw;
            (call.set_callback_argument)(self.raw, if is_own { self.raw } else { SHARED });
            is_own
        }
    }

    pub(crate) fn flag(&self, flag: Flag) -> bool {
        self.flags() & flag as usize != 0
    }

    /// False if there was no memory for it.
    pub(crate) fn set_flag(&mut self, flag: Flag, value: bool) -> bool {
        let others = self.flags() & !(flag as usize);
        let flags = ptr::without_provenance_mut(others | if value { flag as usize } else { 0 });
        // SAFETY: as above. The slot is ours, and nothing follows the pointer in it.
        unsafe { (self.libssl.call.set_slot)(self.raw, self.libssl.flags_slot, flags) > 0 }
    }

    fn flags(&self) -> usize {
        // SAFETY: as above.
        unsafe { (self.libssl.call.slot)(self.raw, self.libssl.flags_slot) }.addr()
    }

    fn own_key(&self) -> Option<Opaque> {
        // SAFETY: as above.
        Some(unsafe { (self.libssl.call.own_key)(self.raw) }).filter(|key| !key.is_null())
    }

    fn certificate(&self, raw: Opaque) -> Option<Certificate<'_>> {
        let crypto = self.library.crypto;
        (!raw.is_null()).then_some(Certificate { crypto, raw })
    }
}

/// The message that a handshake is working on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    WritingCertificate,
    ReadingServersSignature,
    ReadingClientsSignature,
    Other,
}

/// What we remember about a connection.
#[derive(Clone, Copy)]
pub(crate) enum Flag {
    ListedSignal = 1,
    ReplacedKey = 2,
    /// `ListedSignal` has been decided for the handshake under way.
    HasDecided = 4,
}

/// An `X509` that a connection holds.
pub(crate) struct Certificate<'a> {
    crypto: &'a Crypto,
    raw: Opaque,
}

impl Certificate<'_> {
    /// The bare key, if it is no longer than ML-DSA's longest.
    pub(crate) fn public_key(&self) -> Option<Vec<u8>> {
        let (call, mut public) = (&self.crypto.call, vec![0; 2592]);
        let mut len = public.len();
        // SAFETY: the certificate holds its key, and the length is that of the buffer.
        let is_read = self.crypto.quietly(|| unsafe {
            let key = (call.certificates_key)(self.raw);
            !key.is_null() && (call.raw_public_key)(key, public.as_mut_ptr(), &mut len) > 0
        });
        public.truncate(len);
        is_read.then_some(public)
    }

    /// `oid` is in DER, without its tag and length.
    pub(crate) fn has_extension(&self, oid: &[u8]) -> bool {
        let call = &self.crypto.call;
        // SAFETY: each index is in range, and each extension has an identifier of the stated length.
        unsafe {
            (0..(call.extension_count)(self.raw)).any(|index| {
                let id = (call.extension_oid)((call.extension)(self.raw, index));
                abi::bytes((call.oid_bytes)(id), (call.oid_len)(id)) == oid
            })
        }
    }
}

/// Asked whether a connection or else a context may use something: the operation, its strength, its
/// number, the thing itself, and the host's own argument.
pub(crate) type SecurityCallback =
    unsafe extern "C" fn(Opaque, Opaque, c_int, c_int, c_int, Opaque, Opaque) -> c_int;

/// The classes of object that have slots.
const CONNECTIONS: c_int = 0;
pub(crate) const CONTEXTS: c_int = 1;

static LIBSSL: OnceBox<LibSsl> = OnceBox::new();

type Nid = *mut c_int;

functions! {
    pub(crate) struct Functions by &CStr {
        context[c"SSL_get_SSL_CTX"]: fn(Opaque) -> Opaque;
        control_context[c"SSL_CTX_ctrl"]: fn(Opaque, c_int, c_long, *const c_void) -> c_long;
        context_slot[c"SSL_CTX_get_ex_data"]: fn(Opaque, c_int) -> Opaque;
        set_context_slot[c"SSL_CTX_set_ex_data"]: fn(Opaque, c_int, Opaque) -> c_int;
        context_callback[c"SSL_CTX_get_security_callback"]: fn(Opaque) -> Option<SecurityCallback>;
        set_context_callback[c"SSL_CTX_set_security_callback"]: fn(Opaque, SecurityCallback);
        callback[c"SSL_get_security_callback"]: fn(Opaque) -> Option<SecurityCallback>;
        callback_argument[c"SSL_get0_security_ex_data"]: fn(Opaque) -> Opaque;
        set_callback_argument[c"SSL_set0_security_ex_data"]: fn(Opaque, Opaque);
        slot[c"SSL_get_ex_data"]: fn(Opaque, c_int) -> Opaque;
        set_slot[c"SSL_set_ex_data"]: fn(Opaque, c_int, Opaque) -> c_int;
        is_server[c"SSL_is_server"]: fn(Opaque) -> c_int;
        state[c"SSL_get_state"]: fn(Opaque) -> c_int;
        peers_scheme[c"SSL_get_sigalgs"]: fn(Opaque, c_int, Nid, Nid, Nid, &mut u8, &mut u8) -> c_int;
        own_certificate[c"SSL_get_certificate"]: fn(Opaque) -> Opaque;
        peers_certificate[c"SSL_get0_peer_certificate"]: fn(Opaque) -> Opaque;
        own_key[c"SSL_get_privatekey"]: fn(Opaque) -> Opaque;
        use_key[c"SSL_use_PrivateKey"]: fn(Opaque, Opaque) -> c_int;
    }
}
