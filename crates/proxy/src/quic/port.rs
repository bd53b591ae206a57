//! A server's UDP port, which it may share with its predecessor or its successor.
//!
//! Each of the two takes a seat, and puts its number in the connection ids that it gives out. The
//! kernel then brings each process the packets of its own tunnels, and the later one all new ones.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use weftls::quic::quinn::{self, ConnectionId, ConnectionIdGenerator, EndpointConfig};

use super::{endpoint, udp_socket};
use crate::address::Address;
use crate::handover::{Handover, ID_LENGTH, Mark, Place, steer_by_connection_id};
use crate::listener::BindError;

/// A bound port. It answers nobody until it is given a server configuration.
pub(crate) struct Port {
    pub(super) socket: quinn::Endpoint,
    pub(crate) local: SocketAddr,
    seat: Option<Arc<Seat>>,
}

impl Port {
    pub(crate) async fn bind(address: &Address, handover: &Handover) -> Result<Self, BindError> {
        let binding = async {
            let address = address.resolve().await?[0];
            match Self::bind_ip(address, handover) {
                // This kernel may have no IPv6.
                Err(error)
                    if address.ip().is_unspecified()
                        && error.kind() != io::ErrorKind::AddrInUse =>
                {
                    Self::bind_ip((Ipv4Addr::UNSPECIFIED, address.port()).into(), handover)
                }
                bound => bound,
            }
        };
        binding
            .await
            .map_err(|cause| BindError::new(address, cause))
    }

    /// Lets any successor have the port beside our remaining tunnels.
    pub(super) fn mark_draining(&self) {
        if let Some(seat) = &self.seat {
            seat.draining.get_or_init(|| seat.place.mark_draining());
        }
    }

    fn bind_ip(address: SocketAddr, handover: &Handover) -> io::Result<Self> {
        let socket = udp_socket(address)?;
        handover.bind(&socket, address, &Place::new("udp", address))?;
        let local = socket.local_addr()?.as_socket().unwrap_or(address);
        let (place, mut config) = (Place::new("udp", local), EndpointConfig::default());

        let seat = handover.mark(&place).map(|mark| Seat::take(place, mark));
        let seat = seat.transpose()?;
        if let Some(seat) = seat.clone() {
            steer_by_connection_id(&socket, seat.number.slot);
            config.cid_generator(move || Box::new(Ids(seat.clone())));
        }
        Ok(Self {
            socket: endpoint(socket, config)?,
            local,
            seat,
        })
    }
}

/// Kept by the generator of ids, and so for as long as quinn keeps the socket.
struct Seat {
    place: Place,
    number: Mark,
    draining: OnceLock<Option<Mark>>,
    _mark: Mark,
}

impl Seat {
    fn take(place: Place, mark: Mark) -> io::Result<Arc<Self>> {
        let full =
            "the address is in use by two processes already; wait for one to finish draining";
        Ok(Arc::new(Self {
            number: (place.take_seat(2)).ok_or(io::Error::new(io::ErrorKind::AddrInUse, full))?,
            place,
            draining: OnceLock::new(),
            _mark: mark,
        }))
    }
}

struct Ids(Arc<Seat>);

impl ConnectionIdGenerator for Ids {
    fn generate_cid(&mut self) -> ConnectionId {
        let mut id = [0; ID_LENGTH];
        weftls_os::fill_random(&mut id).expect("quinn needs the kernel's random bytes too");
        id[0] = id[0] & !1 | self.0.number.slot;
        ConnectionId::new(&id)
    }

    fn cid_len(&self) -> usize {
        ID_LENGTH
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}
