//! Loading: the one function that the module exports, and what the provider says of itself.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;

use weftls_looma::IN_BAND_SIGNAL;
use weftls_os::clones;

use super::context::Context;
use super::guard::{free, guard, status, table};
use super::{hooks, ml_dsa, shares};
use crate::provider::{Loaded, Version, hqc_groups};
use crate::settings::Settings;
use crate::sys::abi::{self, Algorithm, Dispatch, Opaque, functions, operation};
use crate::sys::crypto::{Crypto, LibraryContext};
use crate::sys::params::{Callback, INTEGER, Param, Params, Questions, Receiver, TEXT_POINTER};
use crate::sys::stack;
use crate::{handshake, memory};

/// It succeeds even if we then stay out of the way, because a failure would make OpenSSL drop the
/// rest of the configuration.
///
/// # Safety
/// Only OpenSSL may call it, as it loads a provider.
#[unsafe(no_mangle)]
unsafe extern "C" fn OSSL_provider_init(
    handle: Opaque,
    core: *const Dispatch,
    functions: *mut *const Dispatch,
    context: *mut *mut Context,
) -> c_int {
    // SAFETY: the arguments are OpenSSL's: our handle, its table, and two places to fill.
    status(|| unsafe {
        let loaded = load(
            handle,
            Core::find(|id| Dispatch::find(Dispatch::table(core), id))?,
        );
        context.write(Box::into_raw(Box::new(Context::new(loaded))));
        functions.write(PROVIDER.as_ptr());
        Some(())
    })
}

/// # Safety
/// `handle` must be the one that came with `core`.
unsafe fn load(handle: Opaque, core: Core) -> Result<Loaded, String> {
    let value = |name| {
        let mut value = ptr::null();
        let mut question = [Param::text_pointer(name, &mut value), Param::END];
        // SAFETY: the list is well formed, and the answer is null or a string of OpenSSL's.
        unsafe {
            (core.get_params)(handle, question.as_mut_ptr());
            Some(abi::text(value)?.to_bytes().to_vec())
        }
    };
    let version = Version::parse(&String::from_utf8_lossy(
        &value(c"openssl-version").unwrap_or_default(),
    ))?;
    let settings = Settings::read(value)?;
    // SAFETY: the version is one that we know. In those, the core's context is the library context,
    // which outlives the providers in it.
    let library = unsafe {
        let crypto = Crypto::containing(core.get_params as *const c_void)?;
        LibraryContext::new(crypto, (core.library_context)(handle))
    };
    if settings.never_cloned {
        clones::declare_never_cloned();
    }
    weftls_os::keep_priorities_if_filtered();
    // Each of these is slow on its first call. Calling them now spares the children of a server that
    // forks for each connection.
    weftls_os::fork_generation();
    stack::has_room();
    memory::detect_processor();
    Ok(Loaded {
        settings,
        library,
        version,
    })
}

functions! {
    struct Core by c_int {
        get_params[2]: fn(Opaque, *mut Param<'_>) -> c_int;
        library_context[4]: fn(Opaque) -> Opaque;
    }
}

// SAFETY: each takes the context first, and then the arguments that the header lists.
const PROVIDER: &[Dispatch] = table!(unsafe {
    1024 => free::<Context>, // TEARDOWN
    1025 => gettable,        // GETTABLE_PARAMS
    1026 => describe,        // GET_PARAMS
    1027 => algorithms,      // QUERY_OPERATION
    1030 => capabilities,    // GET_CAPABILITIES
});

extern "C" fn gettable(_: &Context) -> Params<'static> {
    const LIST: &[Param<'_>] = &[
        Param::describe(c"name", TEXT_POINTER),
        Param::describe(c"version", TEXT_POINTER),
        Param::describe(c"buildinfo", TEXT_POINTER),
        Param::describe(c"status", INTEGER),
        Param::END,
    ];
    Params::new(LIST)
}

extern "C" fn describe(context: &Context, mut questions: Questions<'_>) -> c_int {
    status(|| {
        let version =
            CStr::from_bytes_with_nul(concat!(env!("CARGO_PKG_VERSION"), "\0").as_bytes());
        // SAFETY: the strings last as long as the provider.
        unsafe {
            questions.answer_text_pointer(c"name", c"weftls")?;
            questions.answer_text_pointer(c"version", version.ok()?)?;
            questions.answer_text_pointer(c"buildinfo", context.summary())?;
        }
        questions.answer_int(c"status", context.provider().is_some().into())
    })
}

extern "C" fn algorithms(
    context: &Context,
    kind: c_int,
    _no_cache: *mut c_int,
) -> *const Algorithm {
    let list = guard(|| {
        let kinds = [operation::KEYMGMT, operation::SIGNATURE, operation::KEM];
        let index = kinds.iter().position(|known| *known == kind)?;
        let settings = &context.provider()?.settings;
        let lists = context
            .algorithms
            .get_or_init(|| Box::new(list_algorithms(settings)));
        Some(lists[index].as_ptr())
    });
    list.unwrap_or(ptr::null())
}

fn list_algorithms(settings: &Settings) -> [Vec<Algorithm>; 3] {
    const ORDINARY: &CStr = c"provider=weftls";
    const PREFERRED: &CStr = c"provider=weftls,weftls.prefer=yes,weftls.insist=yes";
    const SHADOW: &CStr = c"provider=weftls,weftls.shadow=yes";
    let entry =
        |names: &'static CStr, properties: &'static CStr, table: &'static [Dispatch]| Algorithm {
            names: names.as_ptr(),
            properties: properties.as_ptr(),
            functions: table.as_ptr(),
            ..Algorithm::END
        };
    let (mut keys, mut signatures, mut kems) = (vec![], vec![], vec![]);
    if settings.needs_ml_dsa() {
        for (name, key_table, signature_table) in ml_dsa::tables() {
            keys.push(entry(name, SHADOW, key_table));
            signatures.push(entry(name, PREFERRED, signature_table));
        }
    }
    if settings.looma_verifying {
        keys.push(entry(SIGNAL, ORDINARY, ml_dsa::NO_KEYS));
    }
    if settings.prepared_shares {
        keys.push(entry(c"X25519MLKEM768", PREFERRED, shares::HYBRID_KEYS));
        // OpenSSL's KEM is tried first, and ours gets the keys that refuse to be exported to it.
        kems.push(entry(c"X25519MLKEM768", SHADOW, shares::KEM));
    }
    if settings.hqc {
        keys.push(entry(HQC, ORDINARY, shares::HQC_KEYS));
        kems.push(entry(HQC, ORDINARY, shares::KEM));
    }
    let mut lists = [keys, signatures, kems];
    lists.iter_mut().for_each(|list| list.push(Algorithm::END));
    lists
}

/// libssl asks for these as it makes each `SSL_CTX`.
unsafe extern "C" fn capabilities(
    context: &Context,
    name: *const c_char,
    callback: Callback,
    argument: Opaque,
) -> c_int {
    // SAFETY: the name is a string, and the argument is the callback's.
    let (name, receiver) = unsafe { (abi::text(name), Receiver::new(callback, argument)) };
    guard(|| {
        let provider = context.provider()?;
        match name?.to_bytes() {
            b"TLS-GROUP" if provider.settings.hqc => offer_groups(&receiver),
            b"TLS-SIGALG" => {
                // libssl takes a scheme only from the provider whose key manager it finds.
                if provider.settings.needs_ml_dsa() {
                    provider.stock.offer_schemes(&receiver);
                }
                hooks::expect_context(provider, callback as *const c_void)?;
                provider
                    .verifies_looma()
                    .then(|| offer_signal_and_veto(&receiver))?
            }
            _ => None,
        }
    });
    // A failure would leave the host without a context.
    1
}

fn offer_groups(receiver: &Receiver) -> Option<()> {
    hqc_groups().try_for_each(|group| {
        let name = CString::new(group.name()).ok()?;
        let (code, strength) = (group.code().into(), group.security_bits().into());
        let values = [
            Param::text(c"tls-group-name", &name),
            Param::text(c"tls-group-name-internal", &name),
            Param::text(c"tls-group-alg", HQC),
            Param::int(c"tls-group-id", &code),
            Param::int(c"tls-group-sec-bits", &strength),
            Param::int(c"tls-group-is-kem", &1),
        ];
        receiver.send(values.into_iter().chain(only_tls_1_3()))
    })
}

fn offer_signal_and_veto(receiver: &Receiver) -> Option<()> {
    offer_scheme(receiver, SIGNAL, IN_BAND_SIGNAL)?;
    handshake::veto().try_for_each(|code| {
        let name = CString::new(format!("weftls_veto_{code:x}")).ok()?;
        offer_scheme(receiver, &name, code)
    })
}

fn offer_scheme(receiver: &Receiver, name: &CStr, code: u16) -> Option<()> {
    let code = code.into();
    let values = [
        Param::text(c"tls-sigalg-name", SIGNAL),
        Param::text(c"tls-sigalg-iana-name", name),
        Param::int(c"tls-sigalg-code-point", &code),
        // With no strength, libssl refuses a signature under it, and lists it only if our hook agrees.
        Param::int(c"tls-sigalg-sec-bits", &0),
    ];
    receiver.send(values.into_iter().chain(only_tls_1_3()))
}

fn only_tls_1_3<'a>() -> [Param<'a>; 4] {
    [
        Param::int(c"tls-min-tls", &0x0304),
        Param::int(c"tls-max-tls", &0),
        Param::int(c"tls-min-dtls", &-1),
        Param::int(c"tls-max-dtls", &-1),
    ]
}

const SIGNAL: &CStr = c"weftls_looma";
/// One kind of key serves every HQC group, as `EC` does every curve.
const HQC: &CStr = c"weftls-hqc";
