//! How we hear of the moments in a handshake.
//!
//! libssl tells a provider nothing about connections. But it calls the owner of a slot in `SSL_CTX`
//! whenever it makes one, and there we put our own security callback in front of libssl's. libssl
//! consults that about each signature scheme and certificate just before it uses them.

use std::cell::Cell;
use std::ffi::{CString, c_int, c_long, c_void};
use std::sync::{Arc, Weak};
use std::{mem, ptr};

use once_cell::race::OnceBox;
use weftls_looma::IN_BAND_SIGNAL;

use super::guard::{guard, truth};
use crate::handshake;
use crate::lasting::Lasting;
use crate::level::LEVELS;
use crate::provider::Provider;
use crate::share::hqc_groups;
use crate::sys::abi::Opaque;
use crate::sys::connection::{CHAIN_CHECKS, CONNECTIONS, CONTEXTS};
use crate::sys::connection::{Connection, Flag, LibSsl, SecurityCallback, Step};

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
        crypto.reserve_slot(
            CHAIN_CHECKS,
            Some(on_new_chain_check),
            Some(on_chain_checked),
        )?;
        Some(Box::new(Hooks {
            libssl,
            context_slot: crypto.reserve_slot(
                CONTEXTS,
                Some(on_new_context),
                Some(on_free_context),
            )?,
            displaced_slot: crypto.reserve_slot(CONNECTIONS, None, Some(on_free_connection))?,
            libssls_callback: OnceBox::new(),
        }))
    };
    HOOKS.get_or_try_init(|| install().ok_or(())).ok()?;
    MAKING_CONTEXT_FOR.with(|it| it.put(Arc::downgrade(provider)));
    Some(())
}

struct Hooks {
    libssl: &'static LibSsl,
    /// Holds an `Arc<Provider>` in each context that we have hooked.
    context_slot: c_int,
    /// Holds the host's security callback in each connection where [`stand_in`] has taken its place.
    displaced_slot: c_int,
    libssls_callback: OnceBox<SecurityCallback>,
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
        if provider.settings.hqc {
            // Last of all, so that they are chosen only for a peer that has nothing else.
            let names = Vec::from_iter(hqc_groups().map(|group| format!("?{group}")));
            let list = CString::new(format!("DEFAULT/{}", names.join(":"))).ok()?;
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

/// Gives libssl's own verdict on everything but the signal.
unsafe extern "C" fn security_callback(
    ssl: Opaque,
    context: Opaque,
    question: c_int,
    strength: c_int,
    number: c_int,
    subject: Opaque,
    argument: Opaque,
) -> c_int {
    let Some((hooks, libssls)) = HOOKS
        .get()
        .and_then(|it| Some((it, it.libssls_callback.get()?)))
    else {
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
    guard(|| match question {
        _ if verdict <= 0 => None,
        USE_OWN_CERTIFICATE => {
            let (provider, mut connection) = ours()?;
            handshake::choose_how_to_sign(provider, &mut connection)
        }
        SHARE_SCHEME if is_ml_dsa(scheme) => ours().map(|it| handshake::withdraw_permit(&it.1)),
        ACCEPT_SCHEME if is_ml_dsa(scheme) => handshake::expect_signature(&ours()?.1),
        _ => None,
    });
    verdict
}

/// A host that has set its own security callback may have let the signal through, and then the peer
/// signs with Looma. The end of the check of its chain is our last chance to hear of that signature.
unsafe extern "C" fn on_chain_checked(
    check: Opaque,
    _: Opaque,
    _: Opaque,
    _: c_int,
    _: c_long,
    _: Opaque,
) {
    // A host's own check may name a connection too, and outlive it.
    if !replace_open_check(check.addr(), 0) {
        return;
    }
    // SAFETY: the check began on this thread, which has freed no connection since. libssl's own checks
    // end inside the handshake. For a host's own, we rely on its not having another thread free the
    // connection meanwhile. The slot holds only security callbacks.
    guard(|| unsafe {
        let hooks = HOOKS.get()?;
        let (call, ssl) = (&hooks.libssl.call, hooks.libssl.connection_of(check));
        let (provider, mut connection) = hooks.connection(ssl)?;
        let hosts = (call.callback)(ssl)? as Opaque;
        let displaced = (call.slot)(ssl, hooks.displaced_slot);
        let is_needed = provider.settings.looma_verifying
            && connection.step() == Step::ReadingCertificate
            && ![security_callback as Opaque, stand_in as Opaque].contains(&hosts)
            // Only one callback is ever displaced. A later one of the host's might itself call
            // `stand_in`, and the two would then call each other for ever.
            && [ptr::null_mut(), hosts].contains(&displaced);
        (is_needed && (call.set_slot)(ssl, hooks.displaced_slot, hosts) > 0).then(|| {
            connection.set_flag(Flag::ListedSignal, true);
            (call.set_callback)(ssl, stand_in);
        })
    });
}

extern "C" fn on_new_chain_check(
    check: Opaque,
    _: Opaque,
    _: Opaque,
    _: c_int,
    _: c_long,
    _: Opaque,
) {
    replace_open_check(0, check.addr());
}

extern "C" fn on_free_connection(_: Opaque, _: Opaque, _: Opaque, _: c_int, _: c_long, _: Opaque) {
    OPEN_CHECKS.take();
}

/// Replaces one address in [`OPEN_CHECKS`], where 0 is a free place. False if `old` is not there.
fn replace_open_check(old: usize, new: usize) -> bool {
    let mut checks = OPEN_CHECKS.get();
    let place = checks.iter_mut().find(|it| **it == old);
    let is_found = place.map(|it| *it = new).is_some();
    OPEN_CHECKS.set(checks);
    is_found
}

/// Takes the place of a host's own security callback. It always returns that callback's verdict, and
/// only notes when the peer's signature is about to be checked.
unsafe extern "C" fn stand_in(
    ssl: Opaque,
    context: Opaque,
    question: c_int,
    strength: c_int,
    number: c_int,
    subject: Opaque,
    argument: Opaque,
) -> c_int {
    let Some(hooks) = HOOKS.get().filter(|_| !ssl.is_null()) else {
        return 0;
    };
    // SAFETY: as in `security_callback`. The slot is empty, or holds the host's callback.
    unsafe {
        let hosts = (hooks.libssl.call.slot)(ssl, hooks.displaced_slot);
        let Some(hosts) = mem::transmute::<Opaque, Option<SecurityCallback>>(hosts) else {
            return 0;
        };
        let verdict = hosts(ssl, context, question, strength, number, subject, argument);
        if verdict > 0 && question == ACCEPT_SCHEME && is_ml_dsa(scheme_in(question, subject)) {
            guard(|| handshake::expect_signature(&hooks.connection(ssl)?.1));
        }
        verdict
    }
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
    /// The addresses of the chain checks that this thread has begun since it last freed a connection.
    static OPEN_CHECKS: Cell<[usize; 8]> = const { Cell::new([0; 8]) };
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
