//! ML-DSA's key manager and signature. `LEVEL` is an index into [`LEVELS`].

use std::ffi::{CStr, c_char, c_int};

use zeroize::Zeroizing;

use super::context::Context;
use super::guard::{free, guard, object, status, table, truth};
use crate::key::{Key, PRIVATE, PUBLIC, SEED};
use crate::level::LEVELS;
use crate::operation::Operation;
use crate::provider::MlDsa;
use crate::sys::abi::{self, Dispatch, Opaque, Output, Selection, keymgmt, signature};
use crate::sys::params::{Callback, INTEGER, OCTETS, Param, Params, Questions, Receiver, TEXT};
use crate::sys::stock::Purpose;

type Table = &'static [Dispatch];

/// For each level: its name, its key manager and its signature.
pub(super) fn tables() -> [(&'static CStr, Table, Table); 3] {
    [
        (LEVELS[0].name, Tables::<0>::KEYS, Tables::<0>::SIGNATURE),
        (LEVELS[1].name, Tables::<1>::KEYS, Tables::<1>::SIGNATURE),
        (LEVELS[2].name, Tables::<2>::KEYS, Tables::<2>::SIGNATURE),
    ]
}

struct Tables<const LEVEL: usize>;

impl<const LEVEL: usize> Tables<LEVEL> {
    // SAFETY: a key is a `KeyData`, and a generator is an `Order`. OpenSSL shares a key between
    // threads only after its import.
    const KEYS: Table = table!(unsafe {
        keymgmt::NEW => new_key::<LEVEL>,
        keymgmt::FREE => free::<KeyData>,
        keymgmt::GEN_INIT => new_order::<LEVEL>,
        keymgmt::GEN_SET_PARAMS => set_order,
        keymgmt::GEN_SETTABLE_PARAMS => order_settable,
        keymgmt::GEN => fill_order,
        keymgmt::GEN_CLEANUP => free::<Order>,
        keymgmt::DUP => duplicate_key,
        keymgmt::VALIDATE => validate,
        keymgmt::IMPORT => import,
        keymgmt::IMPORT_TYPES => parts,
        keymgmt::EXPORT => export,
        keymgmt::EXPORT_TYPES => parts,
        keymgmt::GET_PARAMS => describe_key,
        keymgmt::GETTABLE_PARAMS => key_gettable,
        keymgmt::HAS => has,
        keymgmt::MATCH => matches,
    });

    // SAFETY: a context is an `Operation`, which one thread uses at a time. Its key comes from this
    // provider's manager of the key's own type, which OpenSSL has checked to be ML-DSA.
    const SIGNATURE: Table = table!(unsafe {
        signature::NEWCTX => new_operation::<LEVEL>,
        signature::FREECTX => free::<Operation>,
        signature::DUPCTX => duplicate,
        signature::DIGEST_SIGN_INIT => digest_sign_init,
        signature::DIGEST_VERIFY_INIT => digest_verify_init,
        signature::SIGN_MESSAGE_INIT => sign_message_init,
        signature::VERIFY_MESSAGE_INIT => verify_message_init,
        signature::DIGEST_SIGN => sign,
        signature::SIGN => sign,
        signature::DIGEST_VERIFY => verify,
        signature::VERIFY => verify,
        signature::SIGN_MESSAGE_UPDATE => sign_update,
        signature::SIGN_MESSAGE_FINAL => sign_final,
        signature::VERIFY_MESSAGE_UPDATE => verify_update,
        signature::VERIFY_MESSAGE_FINAL => verify_final,
        signature::GET_CTX_PARAMS => describe_operation,
        signature::GETTABLE_CTX_PARAMS => gettable::<LEVEL>,
        signature::SET_CTX_PARAMS => set_options,
        signature::SETTABLE_CTX_PARAMS => settable::<LEVEL>,
    });
}

/// libssl offers a signature scheme only if it has a key manager. The signal's never makes a key.
// SAFETY: the first makes nothing, so the others are given only null.
pub(super) const NO_KEYS: Table = table!(unsafe {
    keymgmt::NEW => no_key,
    keymgmt::FREE => free::<KeyData>,
    keymgmt::HAS => has,
});

struct KeyData {
    kind: MlDsa,
    key: Option<Key>,
}

extern "C" fn no_key(_: &Context) -> Option<Box<KeyData>> {
    None
}

extern "C" fn new_key<const LEVEL: usize>(context: &Context) -> Option<Box<KeyData>> {
    object(|| {
        let kind = context.provider()?.ml_dsa[LEVEL].clone();
        Some(KeyData { kind, key: None })
    })
}

/// A key that is about to be made.
struct Order {
    kind: MlDsa,
    /// The host may choose it.
    seed: Option<Zeroizing<Vec<u8>>>,
}

extern "C" fn new_order<const LEVEL: usize>(
    context: &Context,
    _: Selection,
    values: Params<'_>,
) -> Option<Box<Order>> {
    object(|| {
        let kind = context.provider()?.ml_dsa[LEVEL].clone();
        let seed = values.octets(SEED).map(|seed| seed.to_vec().into());
        Some(Order { kind, seed })
    })
}

extern "C" fn set_order(order: Option<&mut Order>, values: Params<'_>) -> c_int {
    status(|| {
        if let Some(seed) = values.octets(SEED) {
            order?.seed = Some(seed.to_vec().into());
        }
        Some(())
    })
}

extern "C" fn order_settable(_order: Opaque, _: &Context) -> Params<'static> {
    Params::new(const { &[Param::describe(SEED, OCTETS), Param::END] })
}

extern "C" fn fill_order(
    order: Option<&mut Order>,
    _progress: Opaque,
    _: Opaque,
) -> Option<Box<KeyData>> {
    object(|| {
        let Order { kind, seed } = order?;
        let mut fresh = Zeroizing::new(vec![0; 32]);
        weftls_os::fill_random(&mut fresh).ok()?;
        let key = Key::complete(kind, None, Some(&seed.take().unwrap_or(fresh)))?;
        Some(KeyData {
            kind: kind.clone(),
            key: Some(key),
        })
    })
}

extern "C" fn duplicate_key(data: Option<&KeyData>, selection: Selection) -> Option<Box<KeyData>> {
    object(|| {
        let KeyData { kind, key } = data?;
        let key = key.as_ref().and_then(|key| key.duplicate(selection));
        Some(KeyData {
            kind: kind.clone(),
            key,
        })
    })
}

/// OpenSSL's own manager imports only a key whose parts belong together.
extern "C" fn validate(data: Option<&KeyData>, selection: Selection, _depth: c_int) -> c_int {
    truth(|| Some(data?.key.as_ref()?.stock()?.has(selection)))
}

extern "C" fn import(
    data: Option<&mut KeyData>,
    selection: Selection,
    values: Params<'_>,
) -> c_int {
    status(|| {
        let data = data?;
        data.key = Some(Key::import(&data.kind, selection, values)?);
        Some(())
    })
}

unsafe extern "C" fn export(
    data: Option<&KeyData>,
    selection: Selection,
    callback: Callback,
    argument: Opaque,
) -> c_int {
    // SAFETY: the argument is the callback's.
    let receiver = unsafe { Receiver::new(callback, argument) };
    status(|| receiver.send(data?.key.as_ref()?.values(selection)))
}

extern "C" fn describe_key(data: Option<&KeyData>, questions: Questions<'_>) -> c_int {
    status(|| data?.key.as_ref()?.answer(questions))
}

extern "C" fn has(data: Option<&KeyData>, selection: Selection) -> c_int {
    truth(|| Some(data?.key.as_ref()?.has(selection)))
}

extern "C" fn matches(one: Option<&KeyData>, other: Option<&KeyData>, _: Selection) -> c_int {
    truth(|| Some(one?.key.as_ref()?.spki() == other?.key.as_ref()?.spki()))
}

/// The values that can be imported and exported: the public key, the private key and the seed.
extern "C" fn parts(_: Selection) -> Params<'static> {
    Params::new(&KEY_VALUES[4..])
}

extern "C" fn key_gettable(_: &Context) -> Params<'static> {
    Params::new(KEY_VALUES)
}

const KEY_VALUES: &[Param<'_>] = &[
    Param::describe(c"bits", INTEGER),
    Param::describe(c"security-bits", INTEGER),
    Param::describe(c"max-size", INTEGER),
    Param::describe(c"mandatory-digest", TEXT),
    Param::describe(PUBLIC, OCTETS),
    Param::describe(PRIVATE, OCTETS),
    Param::describe(SEED, OCTETS),
    Param::END,
];

extern "C" fn new_operation<const LEVEL: usize>(
    context: &Context,
    _properties: *const c_char,
) -> Option<Box<Operation>> {
    object(|| {
        let provider = context.provider()?;
        Some(Operation::new(
            provider.clone(),
            provider.ml_dsa[LEVEL].clone(),
        ))
    })
}

extern "C" fn duplicate(operation: Option<&Operation>) -> Option<Box<Operation>> {
    object(|| operation?.duplicate())
}

unsafe extern "C" fn digest_sign_init(
    operation: Option<&mut Operation>,
    digest: *const c_char,
    data: Option<&KeyData>,
    options: Params<'_>,
) -> c_int {
    // SAFETY: the digest's name is null or a string.
    let digest = unsafe { abi::text(digest) };
    begin(operation, Purpose::DigestSign, data, digest, options)
}

unsafe extern "C" fn digest_verify_init(
    operation: Option<&mut Operation>,
    digest: *const c_char,
    data: Option<&KeyData>,
    options: Params<'_>,
) -> c_int {
    // SAFETY: the digest's name is null or a string.
    let digest = unsafe { abi::text(digest) };
    begin(operation, Purpose::DigestVerify, data, digest, options)
}

extern "C" fn sign_message_init(
    operation: Option<&mut Operation>,
    data: Option<&KeyData>,
    options: Params<'_>,
) -> c_int {
    begin(operation, Purpose::SignMessage, data, None, options)
}

extern "C" fn verify_message_init(
    operation: Option<&mut Operation>,
    data: Option<&KeyData>,
    options: Params<'_>,
) -> c_int {
    begin(operation, Purpose::VerifyMessage, data, None, options)
}

fn begin(
    operation: Option<&mut Operation>,
    purpose: Purpose,
    data: Option<&KeyData>,
    digest: Option<&CStr>,
    options: Params<'_>,
) -> c_int {
    status(|| {
        let key = match data {
            Some(data) => Some(data.key.as_ref()?),
            None => None,
        };
        operation?.begin(purpose, key, digest, options)
    })
}

unsafe extern "C" fn sign(
    operation: Option<&mut Operation>,
    signature: *mut u8,
    len: Option<&mut usize>,
    capacity: usize,
    message: *const u8,
    message_len: usize,
) -> c_int {
    status(|| {
        // SAFETY: here and below, each buffer has the length that comes with it.
        let output = unsafe { Output::new(signature, len?, capacity) };
        // SAFETY: as above.
        operation?.sign(unsafe { abi::bytes(message, message_len) }, output)
    })
}

unsafe extern "C" fn verify(
    operation: Option<&mut Operation>,
    signature: *const u8,
    signature_len: usize,
    message: *const u8,
    message_len: usize,
) -> c_int {
    // SAFETY: as above.
    let (message, signature) = unsafe {
        (
            abi::bytes(message, message_len),
            abi::bytes(signature, signature_len),
        )
    };
    status(|| operation?.verify(message, signature))
}

unsafe extern "C" fn sign_update(
    operation: Option<&mut Operation>,
    part: *const u8,
    len: usize,
) -> c_int {
    // SAFETY: as above.
    let part = unsafe { abi::bytes(part, len) };
    status(|| operation?.stock()?.update(Purpose::SignMessage, part))
}

unsafe extern "C" fn verify_update(
    operation: Option<&mut Operation>,
    part: *const u8,
    len: usize,
) -> c_int {
    // SAFETY: as above.
    let part = unsafe { abi::bytes(part, len) };
    status(|| operation?.stock()?.update(Purpose::VerifyMessage, part))
}

unsafe extern "C" fn sign_final(
    operation: Option<&mut Operation>,
    signature: *mut u8,
    len: Option<&mut usize>,
    capacity: usize,
) -> c_int {
    status(|| {
        // SAFETY: as above.
        let output = unsafe { Output::new(signature, len?, capacity) };
        operation?.stock()?.finish_signing(output)
    })
}

extern "C" fn verify_final(operation: Option<&mut Operation>) -> c_int {
    status(|| operation?.stock()?.finish_verifying())
}

extern "C" fn describe_operation(
    operation: Option<&mut Operation>,
    questions: Questions<'_>,
) -> c_int {
    status(|| operation?.stock()?.answer(questions))
}

extern "C" fn set_options(operation: Option<&mut Operation>, options: Params<'_>) -> c_int {
    status(|| operation?.stock()?.set(options))
}

extern "C" fn gettable<const LEVEL: usize>(_: Opaque, context: &Context) -> Params<'static> {
    let list = guard(|| Some(context.provider()?.ml_dsa[LEVEL].scheme.gettable()));
    list.unwrap_or(Params::NONE)
}

extern "C" fn settable<const LEVEL: usize>(
    operation: Option<&Operation>,
    context: &Context,
) -> Params<'static> {
    let list = guard(|| match operation {
        Some(operation) => Some(operation.settable()),
        None => Some(context.provider()?.ml_dsa[LEVEL].scheme.settable(None)),
    });
    list.unwrap_or(Params::NONE)
}
