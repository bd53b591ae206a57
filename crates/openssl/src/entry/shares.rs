//! The key managers and the KEM of our key exchange groups.

use std::ffi::c_int;
use std::sync::Arc;

use super::context::Context;
use super::guard::{free, object, status, table, truth};
use crate::share::{ENCODED, Order, Share, ShareKey};
use crate::sys::abi::{self, Dispatch, Opaque, Output, Selection, keymgmt};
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
    1 => new_exchange,     // NEWCTX
    2 => begin,            // ENCAPSULATE_INIT
    3 => encapsulate,      // ENCAPSULATE
    4 => begin,            // DECAPSULATE_INIT
    5 => decapsulate,      // DECAPSULATE
    6 => free::<Exchange>, // FREECTX
});

extern "C" fn new_key<const IS_HQC: bool>(context: &Context) -> Option<Box<ShareKey>> {
    object(|| {
        let provider = context.provider().filter(|_| !IS_HQC)?;
        provider.hybrid.empty().map(ShareKey::Stock)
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
        ShareKey::Stock(key) => key.set(values),
    })
}

extern "C" fn import(
    key: Option<&mut ShareKey>,
    selection: Selection,
    values: Params<'_>,
) -> c_int {
    status(|| match key? {
        ShareKey::Handshake(_) => None,
        ShareKey::Stock(key) => key.import(selection, values),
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
        ShareKey::Stock(key) => key.duplicate(selection).map(ShareKey::Stock),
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

struct Exchange(Option<Arc<Share>>);

extern "C" fn new_exchange(_: &Context) -> Option<Box<Exchange>> {
    object(|| Some(Exchange(None)))
}

extern "C" fn begin(
    exchange: Option<&mut Exchange>,
    key: Option<&ShareKey>,
    _: Params<'_>,
) -> c_int {
    status(|| {
        let ShareKey::Handshake(share) = key? else {
            return None;
        };
        exchange?.0 = Some(share.clone());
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
        exchange?.0.as_ref()?.encapsulate(answer, secret)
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
        exchange?.0.as_ref()?.decapsulate(answer, secret)
    })
}

/// # Safety
/// `buffer` must be null, or have room for `len` bytes.
unsafe fn output(buffer: *mut u8, len: &mut usize) -> Output<'_> {
    let capacity = if buffer.is_null() { 0 } else { *len };
    // SAFETY: the caller has promised this.
    unsafe { Output::new(buffer, len, capacity) }
}
