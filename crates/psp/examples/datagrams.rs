//! Two processes exchange PSP keys over mutual TLS, and then protected datagrams over UDP.
//!
//! The first process makes a CA and starts the second, which echoes. That one rotates its master
//! key after every third datagram, so the first has to renew its keys.

use std::env;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::time::timeout;
use weftls::Endpoint;
use weftls::pki::{Algorithm, Authority, Request};
use weftls_psp::{Device, Exchange, Packet, SoftwareDevice, Version};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Result<()> {
    let limit = Duration::from_secs(60);
    if let Some(folder) = env::var_os("PSP_ECHO_IDENTITY") {
        return timeout(limit, echo(folder.as_ref())).await?;
    }
    let folder = tempfile::tempdir()?;
    let ca = Authority::generate("example root", Algorithm::MlDsa44)?;
    for name in ["echo", "caller"] {
        ca.export(&ca.issue(&Request::new(name))?, folder.path().join(name))?;
    }
    let mut child = Command::new(env::current_exe()?)
        .env("PSP_ECHO_IDENTITY", folder.path().join("echo"))
        .stdout(Stdio::piped())
        .spawn()?;
    let mut addresses = BufReader::new(child.stdout.take().ok_or("no pipe")?).lines();
    let mut address = || addresses.next().ok_or("the echo process did not start");
    let (tcp, udp) = (address()??, address()??);

    timeout(limit, call(&folder.path().join("caller"), &tcp, &udp)).await??;
    match child.wait()?.success() {
        true => Ok(()),
        false => Err("the echo process failed".into()),
    }
}

async fn call(identity: &Path, tcp_address: &str, udp_address: &str) -> Result<()> {
    let exchange = host(identity)?;
    let udp = UdpSocket::bind("127.0.0.1:0").await?;
    udp.connect(udp_address).await?;
    let mut buffer = [0; 1500];
    for _ in 0..SESSIONS {
        let tcp = TcpStream::connect(tcp_address).await?;
        let (mut sealer, mut opener, mut session) =
            exchange.connect("echo".try_into()?, tcp).await?;
        let info = session.info();
        println!(
            "keys from echo, signed with {}, over {}",
            info.peer_auth(),
            info.group()
        );
        for number in 1..=DATAGRAMS {
            let text = format!("datagram {number}");
            let packet = sealer.seal(PRIVATE_PROTOCOL, text.as_bytes())?;
            udp.send(&packet).await?;
            let length = udp.recv(&mut buffer).await?;
            assert_eq!(
                opener.open(&mut buffer[..length])?.payload(),
                text.as_bytes()
            );
            let spi = Packet::peek_spi(&packet).ok_or("no SPI")?;
            println!("  {text} went under SPI {spi:#010x} and came back");
        }
        session.renewal_due().await;
    }
    Ok(())
}

async fn echo(identity: &Path) -> Result<()> {
    let exchange = host(identity)?;
    let tcp = TcpListener::bind("127.0.0.1:0").await?;
    let udp = UdpSocket::bind("127.0.0.1:0").await?;
    println!("{}\n{}", tcp.local_addr()?, udp.local_addr()?);
    let mut buffer = [0; 1500];
    for _ in 0..SESSIONS {
        let (mut sealer, mut opener, mut session) = exchange.accept(tcp.accept().await?.0).await?;
        let mut echoed = 0;
        while echoed < DATAGRAMS {
            let (length, from) = udp.recv_from(&mut buffer).await?;
            match opener.open(&mut buffer[..length]) {
                Ok(packet) => {
                    udp.send_to(&sealer.seal(packet.next_header(), packet.payload())?, from)
                        .await?;
                    echoed += 1;
                }
                Err(refusal) => eprintln!("dropped a packet from {from}: {refusal}"),
            }
        }
        exchange.device().rotate()?;
        session.renewal_due().await;
    }
    Ok(())
}

fn host(identity: &Path) -> Result<Exchange<SoftwareDevice>> {
    let [cert, key, roots] = ["tls.crt", "tls.key", "ca.crt"].map(|name| identity.join(name));
    let endpoint = Endpoint::from_files(cert, key, roots)?;
    Ok(Exchange::new(
        &endpoint,
        SoftwareDevice::new()?,
        Version::AesGcm128,
    ))
}

const SESSIONS: usize = 3;
const DATAGRAMS: usize = 3;
const PRIVATE_PROTOCOL: u8 = 253;
