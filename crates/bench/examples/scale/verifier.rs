//! The memory of a verifier that has met many owners, and prefetched a second batch of each.

use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use weftls_keydist::{Server, Store};

use crate::Result;
use crate::child::Child;
use crate::fleet::{Fleet, Mint};
use crate::http::publish;

pub(crate) async fn measure(owners: usize) -> Result {
    let fleet = Fleet::new();
    let keydist = Server::new(fleet.endpoint("keydist"), Store::default());
    let listening = keydist.listen("127.0.0.1:0").await?;
    let (mut verifier, address) = Child::start(&fleet, "verifier", Some(listening.address()))?;
    let (idle, cpu) = (verifier.peak_mib()?, verifier.cpu()?);

    for number in 1..=owners {
        let identity = fleet.identity(&format!("owner-{number}"));
        publish(
            &fleet.plain(&identity),
            listening.address(),
            &Mint::new(&identity).records(1),
        )
        .await;
        // A real endpoint with a full batch, which is where most of the time goes.
        let owner = fleet.builder(&identity).build()?;
        let tcp = TcpStream::connect(address).await?;
        let (mut tls, _) = owner.connect("verifier".try_into()?, tcp).await?;
        tls.read_to_end(&mut Vec::new()).await?;

        if number == owners / 10 || number == owners {
            tokio::time::sleep(Duration::from_secs(1)).await;
            println!(
                "{number} owners: {:.1} MiB over an idle {idle:.1}, {:.0?} of CPU for each; {}",
                verifier.peak_mib()? - idle,
                (verifier.cpu()? - cpu) / number as u32,
                verifier.report()?,
            );
        }
    }
    Ok(())
}
