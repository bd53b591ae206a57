//! How we hear of the moments in a handshake.
//!
//! libssl tells a provider nothing about connections. But it calls the owner of a slot in `SSL_CTX`
//! whenever it makes one, and there we put our own security callback in front of libssl's. libssl
//! consults that about each signature scheme and certificate just before it uses them.

use std::ffi::{c_int, c_long, c_void};
use std::sync::{Arc, Weak};

use once_cell::race::OnceBox;
use weftls_looma::IN_BAND_SIGNAL;

use super::guard::{guard, truth};
use crate::handshake;
use crate::lasting::Lasting;
use crate::level::LEVELS;
use crate::provider::Provider;
use crate::sys::abi::Opaque;
use crate::sys::connection::{CONTEXTS, Connection, LibSsl, SecurityCallback};

/// Hooks the context that libssl is making on this thread. `function` is any of that libssl's.
pub(super) fn expect_context(provider: &Arc<Provider>, function: *const c_void) -> Option<()> {
    let crypto = provider.library.crypto;
    let libssl = (crypto.has_usual_slots()).then(|| LibSsl::containing(function, crypto));
    let Some(libssl) = libssl.flatten() else {
        (provider.settings).log(format_args!(
            "no Looma: cannot follow this context's handshakes"
        ));
        return None;
    };
    // If threads race here, the loser's slots stay empty and its callbacks find nothing to do.
    // SAFETY: each callback is written for its class, and the module is never unloaded.
    let install = || unsafe {
        Some(Box::new(Hooks {
            libssl,
            context_slot: crypto.reserve_slot(
                CONTEXTS,
                Some(on_new_context),
                Some(on_free_context),
            )?,
            libssls_callback: OnceBox::new(),
            veto: handshake::veto().collect(),
        }))
    };
    HOOKS.get_or_try_init(|| install().ok_or(())).ok()?;
    MAKING_CONTEXT_FOR.with(|place| place.put(Arc::downgrade(provider)));
    Some(())
}

struct Hooks {
    libssl: &'static LibSsl,
    /// Holds an `Arc<Provider>` in each context that we have hooked.
    context_slot: c_int,
    libssls_callback: OnceBox<SecurityCallback>,
    /// libssl asks about schemes well over a hundred times in a handshake.
    veto: Vec<u16>,
}

impl Hooks {
    /// # Safety
    /// `raw` must be null, or a connection that is inside a callback for as long as `'a`.
    unsafe fn connection<'a>(&self, raw: Opaque) -> Option<(&'a Provider, Connection<'a>)> {
        let call = &self.libssl.call;
        // SAFETY: the connection holds its context, and that holds the provider.
        unsafe {
            let context = (!raw.is_null()).then(|| (call.context)(raw))?;
            let provider = (call.context_slot)(context, self.context_slot);
            let provider = provider.cast::<Provider>().as_ref()?;
            Some((
                provider,
                Connection::new(self.libssl, provider.library, raw),
            ))
        }
    }
}

/// Called for a new `SSL_CTX`, after libssl has set its defaults and before it applies the operator's
/// and the host's settings.
unsafe extern "C" fn on_new_context(
    context: Opaque,
    _: Opaque,
    _: Opaque,
    _: c_int,
    _: c_long,
    _: Opaque,
) {
    const SET_GROUPS_LIST: c_int = 92;
    guard(|| {
        let (hooks, provider) = (
            HOOKS.get()?,
            MAKING_CONTEXT_FOR.with(Lasting::take)?.upgrade()?,
        );
        let call = &hooks.libssl.call;
        if let Some(list) = &provider.groups {
            // SAFETY: this request takes a string.
            let set = || unsafe {
                (call.control_context)(context, SET_GROUPS_LIST, 0, list.as_ptr().cast())
            };
            provider.library.crypto.quietly(set);
        }
        // SAFETY: no other thread has the context yet. If the slot takes the reference,
        // `on_free_context` gives it up.
        unsafe {
            let libssls = (call.context_callback)(context)?;
            hooks.libssls_callback.get_or_init(|| Box::new(libssls));
            let provider = Arc::into_raw(provider);
            match (call.set_context_slot)(context, hooks.context_slot, provider.cast_mut().cast()) {
                1 => (call.set_context_callback)(context, security_callback),
                _ => drop(Arc::from_raw(provider)),
            }
        }
        Some(())
    });
}

unsafe extern "C" fn on_free_context(
    _: Opaque,
    provider: Opaque,
    _: Opaque,
    _: c_int,
    _: c_long,
    _: Opaque,
) {
    if !provider.is_null() {
        // SAFETY: the slot holds what `on_new_context` put there.
        let provider = unsafe { Arc::from_raw(provider.cast::<Provider>()) };
        guard(|| Arc::into_inner(provider).map(drop));
    }
}

/// Gives libssl's own verdict on everything but the signal and the veto.
unsafe extern "C" fn security_callback(
    ssl: Opaque,
    context: Opaque,
    question: c_int,
    strength: c_int,
    number: c_int,
    subject: Opaque,
    argument: Opaque,
) -> c_int {
    let Some(hooks) = HOOKS.get() else {
        return 0;
    };
    let Some(libssls) = hooks.libssls_callback.get() else {
        return 0;
    };
    // SAFETY: the arguments are libssl's own, and the connection is inside this callback.
    let (verdict, scheme, ours) = unsafe {
        let verdict = libssls(ssl, context, question, strength, number, subject, argument);
        (verdict, scheme_in(question, subject), || {
            hooks.connection(ssl)
        })
    };
    if scheme == Some(IN_BAND_SIGNAL) {
        return truth(|| {
            let (provider, mut connection) = ours()?;
            Some(question == LIST_SCHEME && handshake::lists_signal(provider, &mut connection))
        });
    }
    if scheme.is_some_and(|scheme| hooks.veto.contains(&scheme)) {
        return 0;
    }
    guard(|| match question {
        _ if verdict <= 0 => None,
        USE_OWN_CERTIFICATE => {
            let (provider, mut connection) = ours()?;
            // To a host's callback that calls ours, the argument belongs to the host.
            (connection.has_callback(security_callback))
                .then(|| handshake::choose_how_to_sign(provider, &mut connection))?
        }
        SHARE_SCHEME if is_ml_dsa(scheme) => handshake::withdraw_permit(&ours()?.1),
        ACCEPT_SCHEME if is_ml_dsa(scheme) => handshake::expect_signature(&mut ours()?.1),
        _ => None,
    });
    verdict
}

/// # Safety
/// The arguments must be those of one call to a security callback.
unsafe fn scheme_in(question: c_int, subject: Opaque) -> Option<u16> {
    let is_scheme = [LIST_SCHEME, SHARE_SCHEME, ACCEPT_SCHEME].contains(&question);
    // SAFETY: the subject of these questions is a code point's two bytes.
    let bytes = is_scheme.then(|| unsafe { subject.cast::<[u8; 2]>().as_ref() })??;
    Some(u16::from_be_bytes(*bytes))
}

fn is_ml_dsa(scheme: Option<u16>) -> bool {
    LEVELS.iter().any(|level| Some(level.scheme) == scheme)
}

static HOOKS: OnceBox<Hooks> = OnceBox::new();

thread_local! {
    static MAKING_CONTEXT_FOR: Lasting<Weak<Provider>> = const { Lasting::empty() };
}

/// `SSL_SECOP_SIGALG_SUPPORTED`.
const LIST_SCHEME: c_int = 0x5000B;
/// `SSL_SECOP_SIGALG_SHARED`.
const SHARE_SCHEME: c_int = 0x5000C;
/// `SSL_SECOP_SIGALG_CHECK`.
const ACCEPT_SCHEME: c_int = 0x5000D;
/// `SSL_SECOP_EE_KEY`.
const USE_OWN_CERTIFICATE: c_int = 0x60010;
