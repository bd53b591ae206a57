//! Leaves out a chain that the peer has promised to hold, and puts back one that we hold.
//!
//! This is a certificate compression algorithm (RFC 8879) whose output is the SHA-256 of its input.
//! The verifier and the application still get the whole chain.
//!
//! rustls does not tell a compressor which connection it is working for, and a wrong guess would
//! fail a handshake. So each handshake's key owns an [`Addressee`], which rustls keeps alive from
//! the resolver's call until the chain has been sent. The one to use is found in one of three ways:
//!
//! - A server compresses in the same call as it resolves, so it is this thread's latest.
//! - A client inside a [`Handshake`](crate::Handshake) finds it there.
//! - Any other client leaves its chain out only if that suits all of its live addressees.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use arc_swap::ArcSwapOption;
use rustls::CertificateCompressionAlgorithm;
use rustls::compress::{
    CertCompressor, CertDecompressor, CompressionFailed, CompressionLevel, DecompressionFailed,
};
use weftls_looma::{ChainId, Instance, InstanceId};
use weftls_os::ForkLocal;
use weftls_os::sync::lock;

use crate::addressee::Addressee;
use crate::facts::{Role, note};

/// One configuration's use of a [`Codec`], which lasts as long as its resolver or its verifier.
///
/// rustls wants a `'static` codec, so codecs are never freed. They are used again instead.
#[derive(Debug)]
pub(crate) struct Lease(&'static Codec);

impl Lease {
    pub(crate) fn new(instance: Arc<Instance>, own_role: Role) -> Self {
        // Nobody waits for this lock, which a forked child could inherit while it is held.
        let idle = IDLE.try_lock().ok().and_then(|mut idle| idle.pop());
        let codec = idle.unwrap_or_else(|| Box::leak(Box::default()));
        codec.0.store(Some(Arc::new(Tenant {
            instance,
            own_role,
            addressees: ForkLocal::empty(),
        })));
        Self(codec)
    }

    pub(crate) fn codec(&self) -> &'static Codec {
        self.0
    }

    /// Announces a handshake that will send our chain, unless it is retried or resumed.
    pub(crate) fn expect(&self, addressee: &Arc<Addressee>) {
        match self.0.0.load().as_deref() {
            Some(tenant) if tenant.own_role == Role::Client => {
                note(|facts| facts.addressee = Arc::downgrade(addressee));
                let mut all = tenant.addressees();
                all.retain(|peer| peer.strong_count() > 0);
                all.push(Arc::downgrade(addressee));
            }
            _ => addressee.answer_on_this_thread(),
        }
    }

    /// On a client, the addressee of the handshake in which `server` has just signed.
    ///
    /// Outside a `Handshake` there is none if two claim that id, since one of them may be lying.
    pub(crate) fn addressee_of(&self, server: InstanceId) -> Option<Arc<Addressee>> {
        note(|facts| facts.addressee.upgrade()).unwrap_or_else(|| {
            let tenant = self.0.0.load();
            let all = tenant.as_ref()?.addressees();
            let live = all.iter().filter_map(Weak::upgrade);
            let mut claimants = live.filter(|peer| peer.instance() == Some(server));
            claimants.next().filter(|_| claimants.next().is_none())
        })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.0.store(None);
        if let Ok(mut idle) = IDLE.try_lock() {
            idle.push(self.0);
        }
    }
}

#[derive(Default)]
pub(crate) struct Codec(ArcSwapOption<Tenant>);

impl CertCompressor for Codec {
    /// When this fails, rustls sends an ordinary Certificate message.
    fn compress(
        &self,
        input: Vec<u8>,
        level: CompressionLevel,
    ) -> Result<Vec<u8>, CompressionFailed> {
        // The other level means that the application has turned rustls's cache back on, which
        // would give the result to other peers.
        let tenant = self.0.load();
        let tenant = tenant
            .as_ref()
            .filter(|_| level == CompressionLevel::Interactive);
        let id = tenant.and_then(|tenant| tenant.omit(&input));
        Ok(id.ok_or(CompressionFailed)?.as_bytes().to_vec())
    }

    fn algorithm(&self) -> CertificateCompressionAlgorithm {
        ALGORITHM
    }
}

impl CertDecompressor for Codec {
    fn decompress(&self, input: &[u8], output: &mut [u8]) -> Result<(), DecompressionFailed> {
        let id = ChainId::from_bytes(input.try_into().or(Err(DecompressionFailed))?);
        let held = self
            .0
            .load()
            .as_ref()
            .and_then(|tenant| tenant.instance.held_chain(&id));
        let held = held.filter(|chain| chain.len() == output.len());
        output.copy_from_slice(&held.ok_or(DecompressionFailed)?);
        Ok(())
    }

    fn algorithm(&self) -> CertificateCompressionAlgorithm {
        ALGORITHM
    }
}

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Codec").finish_non_exhaustive()
    }
}

struct Tenant {
    instance: Arc<Instance>,
    own_role: Role,
    /// A client's, one for each connection between CertificateRequest and the server's Finished.
    addressees: ForkLocal<Mutex<Vec<Weak<Addressee>>>>,
}

impl Tenant {
    /// The id of `message`, if whoever may be about to get it has promised to hold it.
    fn omit(&self, message: &[u8]) -> Option<ChainId> {
        let candidates = match (self.own_role, note(|facts| facts.addressee.upgrade())) {
            (Role::Server, _) => vec![Addressee::of_this_hello()?],
            (Role::Client, Some(watched)) => vec![watched?],
            (Role::Client, None) => self.addressees().iter().filter_map(Weak::upgrade).collect(),
        };
        let mut candidates = (candidates
            .iter()
            .filter(|peer| peer.chain.message == message))
        .peekable();
        let id = candidates.peek()?.chain.id;
        let instances: Option<Vec<_>> = candidates.map(|peer| peer.instance()).collect();
        self.instance.omit_chain(&id, &instances?).then_some(id)
    }

    fn addressees(&self) -> MutexGuard<'_, Vec<Weak<Addressee>>> {
        let addressees = self.addressees.get_or_make(|_| Mutex::default());
        lock(addressees)
    }
}

/// From the range for experimental use.
const ALGORITHM: CertificateCompressionAlgorithm = CertificateCompressionAlgorithm::Unknown(0xFE2C);

static IDLE: Mutex<Vec<&'static Codec>> = Mutex::new(Vec::new());
