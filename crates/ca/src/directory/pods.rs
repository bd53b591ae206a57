//! Those whom a Kubernetes cluster vouches for, and what is recorded of them.

use weftls_pki::Request;

use super::Bar;
use super::entry::Entry;

/// The holder of a service account's token.
#[derive(Clone, Debug)]
pub struct Workload {
    /// What its certificate says.
    pub names: Request,
    /// The account's whole name. It may be barred, though the common name holds only a short form.
    pub account: String,
    /// What the token is bound to.
    pub pod: Option<Pod>,
}

impl Workload {
    /// The bars that would keep it out, besides those on its certificate's names.
    pub(super) fn bars(&self) -> impl Iterator<Item = Bar> {
        let pod = self.pod.as_ref().map(|pod| Bar::Pod(pod.uid.clone()));
        pod.into_iter().chain([Bar::Name(self.account.clone())])
    }
}

/// One pod. A later one may have the same name, but never the same UID.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    /// `NAMESPACE/NAME`.
    pub name: String,
    /// Its `metadata.uid`.
    pub uid: String,
}

impl Pod {
    pub(super) fn of(record: &Entry) -> Option<Self> {
        let text = record.get::<String>(POD)?.replace("%2D", "-");
        let (name, uid) = text.split_once(' ')?;
        let (name, uid) = (name.to_owned(), uid.to_owned());
        Some(Self { name, uid })
    }

    pub(super) fn add_to(&self, record: &mut Entry) {
        // A pod's name may have two dashes in a row, and a field may not.
        let text = format!("{} {}", self.name, self.uid).replace("--", "%2D%2D");
        record.set(POD, Some(text));
    }
}

const POD: &str = "pod";
