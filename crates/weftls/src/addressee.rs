//! The peer to which one handshake is about to send our chain and our signature.

use std::cell::RefCell;
use std::sync::{Arc, OnceLock, Weak};

use rustls::pki_types::CertificateDer;
use weftls_looma::{ChainId, InstanceId, Introduction};

use crate::token::Token;
use crate::token::server::KnownClients;

#[derive(Debug)]
pub(crate) struct Addressee {
    claim: Claim,
    /// Whether it is a weftls peer, and the chain is the one under which we sign with Looma.
    pub(crate) gets_looma: bool,
    pub(crate) chain: Arc<OwnChain>,
    /// On a client, what to tell this server once it has authenticated.
    pub(crate) introduction: OnceLock<Introduction>,
}

impl Addressee {
    pub(crate) fn new(claim: Claim, gets_looma: bool, chain: Arc<OwnChain>) -> Self {
        Self {
            claim,
            gets_looma,
            chain,
            introduction: OnceLock::new(),
        }
    }

    /// On a server, the client whose hello this thread is answering.
    pub(crate) fn of_this_hello() -> Option<Arc<Self>> {
        ANSWERING.with_borrow(Weak::upgrade)
    }

    pub(crate) fn answer_on_this_thread(self: &Arc<Self>) {
        ANSWERING.set(Arc::downgrade(self));
    }

    /// Spends the client's token, now that rustls has shown its key share.
    pub(crate) fn recognise(&self, share: &[u8]) {
        if let Claim::Token(token, clients, instance) = &self.claim {
            instance.get_or_init(|| clients.recognise(*token, share));
        }
    }

    /// The instance that it claims to be.
    pub(crate) fn instance(&self) -> Option<InstanceId> {
        match &self.claim {
            Claim::Nothing => None,
            Claim::Id(instance) => Some(*instance),
            Claim::Token(_, _, instance) => *instance.get()?,
        }
    }
}

/// What a peer's first flight says of its instance.
#[derive(Debug)]
pub(crate) enum Claim {
    Nothing,
    /// A server's, which is encrypted.
    Id(InstanceId),
    /// A client's, the table to look it up in, and the result.
    Token(Token, Arc<KnownClients>, OnceLock<Option<InstanceId>>),
}

/// One of our chains, as rustls will ask to have it compressed.
#[derive(Debug)]
pub(crate) struct OwnChain {
    pub(crate) message: Vec<u8>,
    pub(crate) id: ChainId,
}

impl OwnChain {
    pub(crate) fn new(chain: &[CertificateDer<'_>]) -> Self {
        let message = certificate_message(chain.iter());
        let id = ChainId::of(&message);
        Self { message, id }
    }
}

/// The body of a Certificate message with no context and no extensions (RFC 8446, section 4.4.2).
pub(crate) fn certificate_message<'a>(
    chain: impl Iterator<Item = &'a CertificateDer<'a>> + Clone,
) -> Vec<u8> {
    let three_bytes = |length: usize| (length as u32).to_be_bytes().into_iter().skip(1);
    let length = chain
        .clone()
        .map(|certificate| 3 + certificate.len() + 2)
        .sum();
    let mut message = Vec::with_capacity(4 + length);
    message.push(0);
    message.extend(three_bytes(length));
    for certificate in chain {
        message.extend(three_bytes(certificate.len()));
        message.extend_from_slice(certificate);
        message.extend([0, 0]);
    }
    message
}

/// Whether a result of [`certificate_message`] starts with this certificate.
pub(crate) fn has_leaf(message: &[u8], leaf: &CertificateDer<'_>) -> bool {
    // A certificate states its own length, so no other starts with all of it.
    message.get(7..).is_some_and(|rest| rest.starts_with(leaf))
}

thread_local! {
    static ANSWERING: RefCell<Weak<Addressee>> = const { RefCell::new(Weak::new()) };
}
