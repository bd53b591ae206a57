//! A PSP device in software, whose packets travel in ordinary UDP datagrams.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use aws_lc_rs::cmac;
use aws_lc_rs::error::Unspecified;
use tokio::sync::watch;
use weftls_os::{clones, fork_generation};
use zeroize::Zeroizing;

use crate::device::{Association, Device, MASTER_KEY_BIT};
use crate::error::{Error, PacketError};
use crate::packet::{Cipher, OVERHEAD, Packet};
use crate::replay::Window;
use crate::version::Version;

/// A device whose master key is in this process's memory. Clones are the same device.
///
/// A network card derives the key again for each packet. Here each [`Opener`] keeps its own, so a
/// master key is wiped as soon as it stops being the active one.
#[derive(Clone, Debug)]
pub struct SoftwareDevice {
    active: Arc<Mutex<MasterKey>>,
    /// The active key's generation, which openers read without the lock.
    generation: watch::Sender<u64>,
    process: u64,
}

impl SoftwareDevice {
    /// A device with a random master key.
    pub fn new() -> Result<Self, Error> {
        Ok(Self {
            active: Arc::new(Mutex::new(MasterKey::generate()?)),
            generation: watch::Sender::new(0),
            process: fork_generation(),
        })
    }

    fn active(&self) -> Result<MutexGuard<'_, MasterKey>, Error> {
        check_process(self.process)?;
        Ok(weftls_os::sync::lock(&self.active))
    }
}

impl Device for SoftwareDevice {
    type Rx = Opener;
    type Tx = Sealer;

    fn rx_assoc(&self, version: Version) -> Result<(Opener, Association), Error> {
        let mut master = self.active()?;
        if master.issued == !MASTER_KEY_BIT {
            return Err(Error::OutOfSpis);
        }
        master.issued += 1;
        // Restored copies of this process would otherwise give different peers the same key.
        clones::check();
        if master.copy.is_none() || master.copy != clones::generation() {
            *master = MasterKey {
                issued: master.issued,
                ..MasterKey::generate()?
            };
        }
        let generation = *self.generation.borrow();
        let selector = (generation % 2) as u32 * MASTER_KEY_BIT;
        let association = derive(&master.key, version, selector | master.issued)?;
        let opener = Opener {
            cipher: Cipher::new(&association),
            generation,
            current: self.generation.subscribe(),
            window: Window::default(),
        };
        Ok((opener, association))
    }

    fn tx_assoc(&self, association: Association) -> Result<Sealer, Error> {
        check_process(self.process)?;
        Ok(Sealer {
            cipher: Cipher::new(&association),
            sealed: 0,
            process: self.process,
        })
    }

    fn rotate(&self) -> Result<(), Error> {
        let mut master = self.active()?;
        *master = MasterKey::generate()?;
        self.generation.send_modify(|generation| *generation += 1);
        Ok(())
    }

    fn rotated(&self, rx: &Opener) -> impl Future<Output = ()> + Send + 'static {
        let (mut current, generation) = (rx.current.clone(), rx.generation);
        async move {
            if current
                .wait_for(|active| *active != generation)
                .await
                .is_err()
            {
                // A device that has been dropped never rotates.
                std::future::pending().await
            }
        }
    }
}

/// Seals packets for one peer.
#[derive(Debug)]
pub struct Sealer {
    cipher: Cipher,
    sealed: u64,
    process: u64,
}

impl Sealer {
    /// Makes the body of one UDP datagram, 32 bytes longer than `payload`.
    ///
    /// `next_header` is the payload's IP protocol number. 253 is set aside for private use.
    pub fn seal(&mut self, next_header: u8, payload: &[u8]) -> Result<Vec<u8>, Error> {
        check_process(self.process)?;
        if payload.len() > MAX_DATAGRAM - OVERHEAD {
            return Err(Error::TooLong(payload.len()));
        }
        if self.sealed == MAX_PACKETS {
            return Err(Error::OutOfIvs);
        }
        self.sealed += 1;
        Ok(self.cipher.seal(next_header, self.sealed, payload))
    }
}

/// Opens the packets of one peer, each at most once.
#[derive(Debug)]
pub struct Opener {
    cipher: Cipher,
    generation: u64,
    current: watch::Receiver<u64>,
    window: Window,
}

impl Opener {
    /// The SPI of the packets that this opens. The second rotation from now frees it for reuse.
    pub fn spi(&self) -> u32 {
        self.cipher.spi
    }

    /// Checks the body of a UDP datagram and decrypts it in place. A refusal may overwrite it.
    pub fn open<'a>(&mut self, packet: &'a mut [u8]) -> Result<Packet<'a>, PacketError> {
        if *self.current.borrow() - self.generation >= 2 {
            return Err(PacketError::Retired);
        }
        let packet = self.cipher.open(packet)?;
        match self.window.admit(packet.iv()) {
            true => Ok(packet),
            false => Err(PacketError::Replayed),
        }
    }
}

#[derive(Debug)]
struct MasterKey {
    key: cmac::Key,
    /// How many SPIs it has given out. They count from 1, because 0 is reserved.
    issued: u32,
    /// What [`clones::generation`] gave before the key was drawn.
    copy: Option<u64>,
}

impl MasterKey {
    fn generate() -> Result<Self, Error> {
        let (copy, mut bytes) = (clones::generation(), Zeroizing::new([0; 32]));
        weftls_os::fill_random(&mut *bytes)?;
        let key = cmac::Key::new(cmac::AES_256, &*bytes).map_err(crypto_failure)?;
        Ok(Self {
            key,
            issued: 0,
            copy,
        })
    }
}

/// The counter-mode derivation of NIST SP 800-108, with PSP's encoding of its four fields.
fn derive(master: &cmac::Key, version: Version, spi: u32) -> Result<Association, Error> {
    let label = [b'P', b'v', b'0' + version.code(), 0];
    let bits = version.key_len() as u32 * 8;
    let mut key = Zeroizing::new(vec![0; version.key_len()]);
    for (counter, block) in (1_u32..).zip(key.chunks_mut(16)) {
        let input = [
            counter.to_be_bytes(),
            label,
            spi.to_be_bytes(),
            bits.to_be_bytes(),
        ];
        cmac::sign_to_buffer(master, input.as_flattened(), block).map_err(crypto_failure)?;
    }
    Association::new(version, spi, &key)
}

fn check_process(process: u64) -> Result<(), Error> {
    match process == fork_generation() {
        true => Ok(()),
        false => Err(Error::Forked),
    }
}

fn crypto_failure(_: Unspecified) -> Error {
    io::Error::other("aws-lc could not make a PSP key").into()
}

/// The most that UDP carries over IPv4.
const MAX_DATAGRAM: usize = 65_507;
/// Four days at 12,000 packets a second, so it outlasts a master key on all but busy links.
const MAX_PACKETS: u64 = 1 << 32;

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// An association under the two master keys of the specification's examples.
    pub(crate) fn sample(version: Version, spi: u32) -> Association {
        let master = match spi & MASTER_KEY_BIT {
            0 => "34448a064292601b11a0978f56a2d34cf3fc35ede1a6bc04f8db3e5243a2b0ca",
            _ => "563952565d3a78ae773ec1b779f2f2d99f4a7f53a6fbb9b07d5b71f39364d739",
        };
        let master = cmac::Key::new(cmac::AES_256, &hex::decode(master).unwrap()).unwrap();
        derive(&master, version, spi).unwrap()
    }

    fn pair(device: &SoftwareDevice) -> (Sealer, Opener) {
        let (opener, association) = device.rx_assoc(Version::AesGcm128).unwrap();
        (device.tx_assoc(association).unwrap(), opener)
    }

    fn pass(sealer: &mut Sealer, opener: &mut Opener) -> Result<(), PacketError> {
        let mut packet = sealer.seal(253, b"hello").unwrap();
        assert_eq!(opener.open(&mut packet)?.payload(), b"hello");
        Ok(())
    }

    #[test]
    fn keys_equal_the_examples_of_the_specification() {
        let key = |version, spi| hex::encode(sample(version, spi).key());
        assert_eq!(
            key(Version::AesGcm128, 0x1234_5678),
            "96c22dc799198090b74b70ae468e4e30"
        );
        assert_eq!(
            key(Version::AesGcm128, 0x9a34_5678),
            "3946da2554eae46ad1ef77a64372edc4"
        );
        assert_eq!(
            key(Version::AesGcm256, 0x1234_5678),
            "2b7d72074e42ca334487f2990e3f8c4037e436f38283449b76463e9b7fb2e3de"
        );
    }

    /// These types derive `Debug`, and hold aws-lc-rs's keys.
    #[test]
    fn debug_output_does_not_depend_on_the_key() {
        let [one, another] = [(); 2].map(|()| {
            let device = SoftwareDevice::new().unwrap();
            let (sealer, opener) = pair(&device);
            format!("{:?} {sealer:?} {:?}", device.active, opener.cipher)
        });
        assert_eq!(one, another);
    }

    #[test]
    fn another_peers_spi_is_unknown() {
        let device = SoftwareDevice::new().unwrap();
        let ((_, mut first), (mut sealer, mut second)) = (pair(&device), pair(&device));
        assert_eq!(
            pass(&mut sealer, &mut first),
            Err(PacketError::UnknownSpi(2))
        );
        assert_eq!(pass(&mut sealer, &mut second), Ok(()));
        assert_eq!(
            Packet::peek_spi(&sealer.seal(253, b"").unwrap()),
            Some(second.spi())
        );
    }

    #[test]
    fn a_key_survives_one_rotation_and_not_two() {
        let device = SoftwareDevice::new().unwrap();
        let (mut old_sealer, mut old_opener) = pair(&device);
        device.rotate().unwrap();
        let (mut sealer, mut opener) = pair(&device);
        assert_eq!(opener.spi(), 0x8000_0001);
        assert_eq!(pass(&mut old_sealer, &mut old_opener), Ok(()));

        device.rotate().unwrap();
        assert_eq!(
            pass(&mut old_sealer, &mut old_opener),
            Err(PacketError::Retired)
        );
        assert_eq!(pass(&mut sealer, &mut opener), Ok(()));

        // The SPI comes round again, and its two holders must not be taken for each other.
        let (mut heir_sealer, mut heir) = pair(&device);
        assert_eq!(heir.spi(), old_opener.spi());
        assert_eq!(
            pass(&mut old_sealer, &mut heir),
            Err(PacketError::NotAuthentic)
        );
        assert_eq!(
            pass(&mut heir_sealer, &mut old_opener),
            Err(PacketError::Retired)
        );
    }

    #[test]
    fn a_replay_is_refused_and_a_forgery_does_not_move_the_window() {
        let (mut sealer, mut opener) = pair(&SoftwareDevice::new().unwrap());
        let (first, second) = (
            sealer.seal(253, b"1").unwrap(),
            sealer.seal(253, b"2").unwrap(),
        );
        let mut forged = first.clone();
        forged[8] = 0xff;
        let mut open = |packet: &[u8]| opener.open(&mut packet.to_vec()).map(|it| it.iv());
        assert_eq!(open(&forged), Err(PacketError::NotAuthentic));
        assert_eq!((open(&second), open(&first)), (Ok(2), Ok(1)));
        assert_eq!(open(&first), Err(PacketError::Replayed));
    }

    #[test]
    fn counters_stop_at_their_limits() {
        let device = SoftwareDevice::new().unwrap();
        device.active().unwrap().issued = !MASTER_KEY_BIT - 1;
        let (mut sealer, opener) = pair(&device);
        assert_eq!(opener.spi(), 0x7fff_ffff);
        assert!(matches!(
            device.rx_assoc(Version::AesGcm128),
            Err(Error::OutOfSpis)
        ));

        assert!(matches!(
            sealer.seal(253, &[0; 65_476]),
            Err(Error::TooLong(65_476))
        ));
        sealer.sealed = MAX_PACKETS - 1;
        assert_eq!(sealer.seal(253, &[0; 65_475]).unwrap().len(), MAX_DATAGRAM);
        assert!(matches!(sealer.seal(253, b""), Err(Error::OutOfIvs)));
    }

    #[test]
    fn restored_copies_give_out_different_keys_and_keep_the_old_ones() {
        let (original, twin) = (
            SoftwareDevice::new().unwrap(),
            SoftwareDevice::new().unwrap(),
        );
        let (mut sealer, mut opener) = pair(&original);
        let keys = [original, twin].map(|device| {
            let key = cmac::Key::new(cmac::AES_256, &[7; 32]).unwrap();
            *device.active().unwrap() = MasterKey {
                key,
                issued: 1,
                copy: Some(u64::MAX),
            };
            let (_, association) = device.rx_assoc(Version::AesGcm128).unwrap();
            assert_eq!(association.spi(), 2);
            association.key().to_vec()
        });
        assert_ne!(keys[0], keys[1]);
        assert_eq!(pass(&mut sealer, &mut opener), Ok(()));
    }

    #[test]
    fn another_processes_device_and_sealer_do_nothing() {
        let mut device = SoftwareDevice::new().unwrap();
        let (mut sealer, _) = pair(&device);
        (device.process, sealer.process) = (device.process + 1, sealer.process + 1);
        assert!(matches!(
            device.rx_assoc(Version::AesGcm128),
            Err(Error::Forked)
        ));
        assert!(matches!(sealer.seal(253, b""), Err(Error::Forked)));
    }
}
