//! The chain that uses Looma, with the KeyDist service that tells its members of new batches.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use weftls::{Credentials, Endpoint, Stats};
use weftls_keydist::{Client, Listening, Server, Store};
use weftls_pki::{Algorithm, Authority, Request};

use super::chain::{Chain, SERVICES, Tls, USER};

pub(super) struct Fleet {
    members: Vec<(Endpoint, Client)>,
    _keydist: Listening,
}

impl Fleet {
    pub(super) async fn start() -> Result<(Chain, Self)> {
        let ca = Authority::generate("demo root", Algorithm::MlDsa44)?;
        let endpoint = |name: &str| -> Result<Endpoint> {
            let identity = ca.issue(&Request::new(name))?;
            Ok(Endpoint::builder(Credentials::new(ca.trust()).identity(identity)).build()?)
        };
        let keydist = Server::new(endpoint("keydist")?, Store::default());
        let keydist = keydist.listen("127.0.0.1:0").await?;

        let mut members = Vec::new();
        let chain = Chain::start(|name| {
            let endpoint = endpoint(name)?;
            let peers = SERVICES
                .into_iter()
                .chain([USER])
                .filter(|peer| *peer != name);
            let client = Client::builder(&endpoint).address(keydist.address());
            let client = peers
                .fold(client, |client, peer| client.follow(peer))
                .start()?;
            let tls = Tls::new(endpoint.server_config(), endpoint.client_config());
            members.push((endpoint, client));
            Ok(tls)
        });
        let chain = chain.await?;
        // KeyDist runs on this thread, so waiting for it must not block.
        let deadline = Instant::now() + PATIENCE;
        while !members
            .iter()
            .all(|(_, client)| client.wait_ready(Duration::ZERO))
        {
            ensure!(Instant::now() < deadline, "KeyDist did not answer");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok((
            chain,
            Self {
                members,
                _keydist: keydist,
            },
        ))
    }

    pub(super) fn summary(&self) -> String {
        let sum = |count: fn(Stats) -> u64| -> u64 {
            self.members
                .iter()
                .map(|(endpoint, _)| count(endpoint.stats()))
                .sum()
        };
        format!(
            "\nIn the first chain, {} signatures were by one-time keys and {} by ML-DSA keys.\n\
             With KeyDist announcing batches, {} of them needed an ML-DSA check in the handshake.",
            sum(|it| it.signed_ready + it.signed_seed),
            sum(|it| it.signed_owner),
            sum(|it| it.verified_endorsed + it.verified_owner),
        )
    }
}

const PATIENCE: Duration = Duration::from_secs(30);
