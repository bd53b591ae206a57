//! The key managers and the KEM of our key exchange groups.

use std::ffi::c_int;
use std::sync::Arc;

use super::context::Context;
use super::guard::{free, object, status, table, truth};
use crate::provider::Provider;
use crate::share::{ENCODED, Order, ShareKey};
use crate::sys::abi::{self, Dispatch, Opaque, Output, Selection, kem, keymgmt};
use crate::sys::params::{Callback, INTEGER, OCTETS, Param, Params, Questions, Receiver, TEXT};

macro_rules! key_manager {
    ($is_hqc:literal) => {
        // SAFETY: a key is a `ShareKey`, and a generator is an `Order`. OpenSSL changes a key only
        // while no other thread uses it.
        table!(unsafe {
            keymgmt::NEW => new_key::<$is_hqc>,
            keymgmt::FREE => free::<ShareKey>,
            keymgmt::GEN_INIT => new_order::<$is_hqc>,
            keymgmt::GEN_SET_PARAMS => set_order,
            keymgmt::GEN_SETTABLE_PARAMS => order_settable,
            keymgmt::GEN => fill_order,
            keymgmt::GEN_CLEANUP => free::<Order>,
            keymgmt::GET_PARAMS => describe,
            keymgmt::GETTABLE_PARAMS => gettable,
            keymgmt::SET_PARAMS => set,
            keymgmt::SETTABLE_PARAMS => settable,
            keymgmt::IMPORT => import,
            keymgmt::IMPORT_TYPES => parts,
            keymgmt::EXPORT => export,
            keymgmt::EXPORT_TYPES => parts,
            keymgmt::DUP => duplicate,
            keymgmt::HAS => has,
            keymgmt::MATCH => matches,
        })
    };
}

pub(super) const HYBRID_KEYS: &[Dispatch] = key_manager!(false);
pub(super) const HQC_KEYS: &[Dispatch] = key_manager!(true);

// SAFETY: a context is an `Exchange`. Its key comes from this provider's manager of the same name.
pub(super) const KEM: &[Dispatch] = table!(unsafe {
    kem::NEWCTX => new_exchange,
    kem::ENCAPSULATE_INIT => begin,
    kem::ENCAPSULATE => encapsulate,
    kem::DECAPSULATE_INIT => begin,
    kem::DECAPSULATE => decapsulate,
    kem::FREECTX => free::<Exchange>,
});

extern "C" fn new_key<const IS_HQC: bool>(context: &Context) -> Option<Box<ShareKey>> {
    object(|| {
        let provider = context.provider().filter(|_| !IS_HQC)?;
        provider.hybrid.empty().map(ShareKey::from)
    })
}

extern "C" fn new_order<const IS_HQC: bool>(
    context: &Context,
    selection: Selection,
    values: Params<'_>,
) -> Option<Box<Order>> {
    object(|| {
        let mut order = Order::new(context.provider()?.clone(), selection, IS_HQC);
        order.set(values).map(|()| order)
    })
}

extern "C" fn set_order(order: Option<&mut Order>, values: Params<'_>) -> c_int {
    status(|| order?.set(values))
}

extern "C" fn fill_order(
    order: Option<&Order>,
    _progress: Opaque,
    _: Opaque,
) -> Option<Box<ShareKey>> {
    object(|| order?.fill())
}

extern "C" fn describe(key: Option<&ShareKey>, questions: Questions<'_>) -> c_int {
    status(|| match key? {
        ShareKey::Handshake(share) => share.answer(questions),
        ShareKey::Stock(key) => key.answer(questions),
    })
}

extern "C" fn set(key: Option<&mut ShareKey>, values: Params<'_>) -> c_int {
    status(|| match key? {
        ShareKey::Handshake(share) => Arc::get_mut(share)?.set(values),
        ShareKey::Stock(key) => Arc::get_mut(key)?.set(values),
    })
}

extern "C" fn import(
    key: Option<&mut ShareKey>,
    selection: Selection,
    values: Params<'_>,
) -> c_int {
    status(|| match key? {
        ShareKey::Handshake(_) => None,
        ShareKey::Stock(key) => Arc::get_mut(key)?.import(selection, values),
    })
}

unsafe extern "C" fn export(
    key: Option<&ShareKey>,
    selection: Selection,
    callback: Callback,
    argument: Opaque,
) -> c_int {
    // SAFETY: the argument is the callback's.
    let receiver = unsafe { Receiver::new(callback, argument) };
    status(|| match key? {
        ShareKey::Handshake(share) => share.export(selection, &receiver),
        ShareKey::Stock(key) => key.export(selection, &receiver),
    })
}

extern "C" fn duplicate(key: Option<&ShareKey>, selection: Selection) -> Option<Box<ShareKey>> {
    object(|| match key? {
        // The copy shares the private key, which can still be used only once.
        ShareKey::Handshake(share) => Some(ShareKey::Handshake(share.clone())),
        ShareKey::Stock(key) => key.duplicate(selection).map(ShareKey::from),
    })
}

extern "C" fn has(key: Option<&ShareKey>, selection: Selection) -> c_int {
    truth(|| match key? {
        ShareKey::Handshake(share) => Some(share.has(selection)),
        ShareKey::Stock(key) => Some(key.has(selection)),
    })
}

extern "C" fn matches(
    one: Option<&ShareKey>,
    other: Option<&ShareKey>,
    selection: Selection,
) -> c_int {
    truth(|| match (one?, other?) {
        (ShareKey::Handshake(one), ShareKey::Handshake(other)) => Some(one.matches(other)),
        (ShareKey::Stock(one), ShareKey::Stock(other)) => Some(one.matches(other, selection)),
        _ => None,
    })
}

extern "C" fn order_settable(_order: Opaque, _: &Context) -> Params<'static> {
    Params::new(const { &[Param::describe(c"group", TEXT), Param::END] })
}

extern "C" fn gettable(_: &Context) -> Params<'static> {
    const LIST: &[Param<'_>] = &[
        Param::describe(c"bits", INTEGER),
        Param::describe(c"security-bits", INTEGER),
        Param::describe(c"max-size", INTEGER),
        Param::describe(ENCODED, OCTETS),
        Param::END,
    ];
    Params::new(LIST)
}

extern "C" fn settable(_: &Context) -> Params<'static> {
    Params::new(const { &[Param::describe(ENCODED, OCTETS), Param::END] })
}

extern "C" fn parts(_: Selection) -> Params<'static> {
    const LIST: &[Param<'_>] = &[
        Param::describe(c"pub", OCTETS),
        Param::describe(c"priv", OCTETS),
        Param::END,
    ];
    Params::new(LIST)
}

struct Exchange {
    provider: Arc<Provider>,
    key: Option<ShareKey>,
}

extern "C" fn new_exchange(context: &Context) -> Option<Box<Exchange>> {
    object(|| {
        let provider = context.provider()?.clone();
        Some(Exchange {
            provider,
            key: None,
        })
    })
}

extern "C" fn begin(
    exchange: Option<&mut Exchange>,
    key: Option<&ShareKey>,
    _: Params<'_>,
) -> c_int {
    status(|| {
        exchange?.key = Some(key?.clone());
        Some(())
    })
}

unsafe extern "C" fn encapsulate(
    exchange: Option<&Exchange>,
    answer: *mut u8,
    answer_len: Option<&mut usize>,
    secret: *mut u8,
    secret_len: Option<&mut usize>,
) -> c_int {
    status(|| {
        // SAFETY: each length comes in as the size of its buffer.
        let (answer, secret) =
            unsafe { (output(answer, answer_len?), output(secret, secret_len?)) };
        let Exchange { provider, key } = exchange?;
        match key.as_ref()? {
            ShareKey::Handshake(share) => share.encapsulate(answer, secret),
            ShareKey::Stock(key) => provider.hybrid_kem.encapsulate(key, answer, secret),
        }
    })
}

unsafe extern "C" fn decapsulate(
    exchange: Option<&Exchange>,
    secret: *mut u8,
    secret_len: Option<&mut usize>,
    answer: *const u8,
    answer_len: usize,
) -> c_int {
    status(|| {
        // SAFETY: each length comes in as the size of its buffer.
        let (answer, secret) =
            unsafe { (abi::bytes(answer, answer_len), output(secret, secret_len?)) };
        let Exchange { provider, key } = exchange?;
        match key.as_ref()? {
            ShareKey::Handshake(share) => share.decapsulate(answer, secret),
            ShareKey::Stock(key) => provider.hybrid_kem.decapsulate(key, answer, secret),
        }
    })
}

/// # Safety
/// `buffer` must be null, or have room for `len` bytes.
unsafe fn output(buffer: *mut u8, len: &mut usize) -> Output<'_> {
    let capacity = if buffer.is_null() { 0 } else { *len };
    // SAFETY: the caller has promised this.
    unsafe { Output::new(buffer, len, capacity) }
}
