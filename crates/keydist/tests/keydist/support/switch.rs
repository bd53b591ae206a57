//! One lasting address in front of servers that come and go, so that no test reuses a port.

use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Route {
    Closed,
    /// Connections, old and new, stay open and carry nothing. They break when the route changes.
    Hanging,
    To(SocketAddr),
}

pub(crate) struct Switch {
    pub(crate) address: SocketAddr,
    route: watch::Sender<Route>,
    _accepting: JoinSet<()>,
}

impl Switch {
    pub(crate) async fn new(route: Route) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (route, routes) = watch::channel(route);
        let mut accepting = JoinSet::new();
        accepting.spawn(async move {
            while let Ok((caller, _)) = listener.accept().await {
                tokio::spawn(carry(caller, routes.clone()));
            }
        });
        Self {
            address,
            route,
            _accepting: accepting,
        }
    }

    pub(crate) fn set(&self, route: Route) {
        self.route.send_replace(route);
    }
}

async fn carry(mut caller: TcpStream, mut routes: watch::Receiver<Route>) {
    let route = *routes.borrow();
    if let Route::To(address) = route
        && let Ok(mut server) = TcpStream::connect(address).await
    {
        let _ = (caller.set_nodelay(true), server.set_nodelay(true));
        tokio::select! {
            _ = tokio::io::copy_bidirectional(&mut caller, &mut server) => {}
            _ = routes.wait_for(|route| *route == Route::Hanging) => {}
        }
    }
    let _ = routes.wait_for(|route| *route != Route::Hanging).await;
}
