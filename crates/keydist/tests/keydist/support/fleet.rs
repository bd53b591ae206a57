//! Identities, endpoints and records under one CA.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use weftls::internal::Record;
use weftls::pki::{Algorithm, Authority, Identity, Request};
use weftls::{Builder, Credentials, Endpoint, Looma, ParameterSet};
use weftls_looma::{Clock, Instance, Mode, OwnerId, OwnerKey, Signer, SignerOptions};

pub(crate) struct Fleet(pub(crate) Authority);

impl Fleet {
    pub(crate) fn new() -> Self {
        Self(Authority::generate("fleet root", Algorithm::MlDsa44).unwrap())
    }

    pub(crate) fn identity(&self, name: &str) -> Identity {
        self.0.issue(&Request::new(name)).unwrap()
    }

    pub(crate) fn credentials(&self, identity: &Identity) -> Credentials {
        Credentials::new(self.0.trust()).identity(identity.clone())
    }

    pub(crate) fn builder(&self, identity: &Identity) -> Builder {
        Endpoint::builder(self.credentials(identity))
    }

    pub(crate) fn endpoint(&self, name: &str) -> Endpoint {
        self.builder(&self.identity(name)).build().unwrap()
    }

    /// An endpoint without a pool, which is quick to make.
    pub(crate) fn plain(&self, identity: &Identity) -> Endpoint {
        self.builder(identity).looma(Looma::Off).build().unwrap()
    }
}

/// One mutual handshake in memory, which must pass.
pub(crate) async fn handshake(client: &Endpoint, server: &Endpoint, name: &'static str) {
    let (near, far) = tokio::io::duplex(1 << 16);
    tokio::try_join!(
        server.accept(far),
        client.connect(name.try_into().unwrap(), near)
    )
    .unwrap();
}

/// Makes genuine records quickly, of batches with two keys.
pub(crate) struct Mint {
    identity: Identity,
    age: Duration,
}

impl Mint {
    pub(crate) fn new(identity: &Identity) -> Self {
        Self::aged(identity, Duration::ZERO)
    }

    /// Its clock is behind by `age`. A record expires 15 minutes after it was made.
    pub(crate) fn aged(identity: &Identity, age: Duration) -> Self {
        Self {
            identity: identity.clone(),
            age,
        }
    }

    /// The first batch of a new instance.
    pub(crate) fn record(&self) -> Record {
        self.records(1).remove(0)
    }

    /// Successive batches of one new instance.
    pub(crate) fn records(&self, count: usize) -> Vec<Record> {
        let instance = Instance::with_clock(Mode::Dual, Arc::new(Behind(self.age, Instant::now())));
        let (sender, made) = std::sync::mpsc::channel();
        instance.on_new_batch(move |endorsement| sender.send(endorsement.clone()).is_ok());
        let owner = OwnerId::from_spki(self.identity.leaf().spki());
        let key = Arc::new(Key(self.identity.clone()));
        let options = SignerOptions::new(ParameterSet::Compact).batch_height(1);
        let signer = Signer::start(instance, owner, key, options).unwrap();
        let next = || loop {
            assert!(signer.wait_ready(Duration::from_secs(60)));
            match made.try_recv() {
                Ok(endorsement) => break Record::new(endorsement, self.identity.chain().to_vec()),
                Err(_) => drop(
                    signer
                        .sign_for(b"spend a key", &Default::default())
                        .unwrap(),
                ),
            }
        };
        std::iter::repeat_with(next).take(count).collect()
    }
}

struct Behind(Duration, Instant);

impl Clock for Behind {
    fn wall(&self) -> SystemTime {
        SystemTime::now() - self.0
    }

    fn monotonic(&self) -> Duration {
        self.1.elapsed()
    }
}

struct Key(Identity);

impl OwnerKey for Key {
    fn scheme(&self) -> u16 {
        self.0.algorithm().tls_schemes()[0].into()
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>> {
        let signer = self.0.signing_key().choose_scheme(&[self.scheme().into()]);
        Ok(signer
            .ok_or("the key refuses its own scheme")?
            .sign(message)?)
    }
}
