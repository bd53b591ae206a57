//! One request for a certificate: who asks, what the CA says, and the line in the audit log.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use hyper::body::Bytes;
use hyper::header::HeaderValue;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tracing::{info, warn};
use weftls_enroll::wire::{self, Token};
use weftls_http::Throttle;
use weftls_pki::Certificate;
use weftls_pki::online::RevocationList;

use super::metrics::{Operation, Outcome};
use super::view::{View, Views};
use crate::CaDirectory;
use crate::directory::{
    Applicant, Enrolled, MAX_TOKEN_GRACE, Pod, Refusal, Terms, token_grace, token_id,
};
use crate::kubernetes::{self, Cluster};

/// The other end of a connection.
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) source: Option<SocketAddr>,
    /// One whose key has signed the handshake. Anyone may have issued it.
    pub(super) certificate: Option<Certificate>,
}

impl Caller {
    fn remote(&self) -> String {
        (self.source).map_or_else(|| "unix".into(), |source| source.to_string())
    }
}

/// What a caller gets in place of a certificate.
pub(super) struct Denial {
    pub(super) status: StatusCode,
    pub(super) cause: String,
}

impl Denial {
    pub(super) fn new(status: StatusCode, cause: impl ToString) -> Self {
        let cause = cause.to_string();
        Self { status, cause }
    }

    fn unauthorized(cause: impl ToString) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, cause)
    }

    fn unavailable(cause: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, cause)
    }
}

pub(super) struct Desk {
    pub(super) views: Arc<Views>,
    terms: Terms,
    pub(super) kubernetes: Option<Arc<Cluster>>,
    workers: Arc<Semaphore>,
    /// After a restore every host hands back the same list, and only the first need be merged.
    merging: Arc<Semaphore>,
    /// By network, so that renewals and joins do not use up each other's.
    failures: Throttle<(Option<IpAddr>, Operation)>,
    /// By enrolment.
    quotas: Throttle<String>,
    /// For those with a grace from their token, whose records are kept for longer.
    patient_quotas: Throttle<String>,
}

impl Desk {
    pub(super) fn new(views: Arc<Views>, terms: Terms, kubernetes: Option<Arc<Cluster>>) -> Self {
        let quotas = |grace| {
            // A record stays until a day after it can no longer renew.
            let kept = (terms.lifetime.saturating_add(grace)).saturating_add(DAY);
            Throttle::new(QUOTA, kept.min(DAY * 36_500) / QUOTA)
        };
        Self {
            views,
            terms,
            kubernetes,
            workers: Arc::new(Semaphore::new(WORKERS)),
            merging: Arc::new(Semaphore::new(1)),
            failures: Throttle::new(FAILURES, FAILURE_INTERVAL),
            quotas: quotas(terms.grace),
            patient_quotas: quotas(terms.grace.max(MAX_TOKEN_GRACE)),
        }
    }

    /// Shows the CA the caller's certificate, from which it may learn that it has been restored.
    pub(super) fn witness(&self, caller: &Caller) {
        let Some(holder) = caller.certificate.clone() else {
            return;
        };
        let (view, workers) = (self.views.current(), self.workers.clone());
        let terms = self.terms(&view);
        // The lists must be served even while the store hangs, so nobody waits for this.
        if self.views.fault().is_none()
            && let Ok(worker) = workers.try_acquire_owned()
        {
            tokio::task::spawn_blocking(move || {
                let _worker = worker;
                if let Err(error) = view.ca.witness(&holder, &terms) {
                    warn!(
                        error = error.to_string(),
                        "cannot look up a caller's certificate"
                    );
                }
            });
        }
    }

    /// Merges a list that has revocations which ours lacks.
    pub(super) async fn take_back(
        &self,
        caller: &Caller,
        list: RevocationList,
    ) -> Result<(), Denial> {
        let holder =
            (caller.certificate.clone()).ok_or_else(|| Denial::unauthorized(NO_CERTIFICATE))?;
        let Ok(Ok(turn)) = timeout(QUEUE_TIMEOUT, self.merging.clone().acquire_owned()).await
        else {
            return Err(Denial::unavailable("too many requests are waiting"));
        };
        let (ca, remote) = (self.views.latest().await.ca.clone(), caller.remote());
        let work = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            merge(&ca, &holder, &list, &remote)
        });
        (work.await).unwrap_or_else(|_| Err(Denial::unavailable(TRY_LATER)))
    }

    pub(super) async fn handle(
        self: &Arc<Self>,
        caller: &Caller,
        operation: Operation,
        authorization: Option<HeaderValue>,
        body: Result<Bytes, Denial>,
    ) -> Result<Certificate, Denial> {
        let mut attempt = Attempt {
            desk: self.clone(),
            caller: caller.clone(),
            operation,
            who: "nobody".into(),
        };
        let view = self.views.latest().await;
        let Ok(Ok(worker)) = timeout(QUEUE_TIMEOUT, self.workers.clone().acquire_owned()).await
        else {
            return attempt.conclude(Err(Denial::unavailable("too many requests are waiting")));
        };
        // This runs to its end, and so to the log, even if the caller hangs up.
        let work = tokio::task::spawn_blocking(move || {
            let _worker = worker;
            let outcome = attempt.decide(&view, authorization, body);
            attempt.conclude(outcome)
        });
        let outcome = (work.await).unwrap_or_else(|_| Err(Denial::unavailable(TRY_LATER)));
        // Only failures are held back. Hosts share addresses, and a stranger among them must not
        // be able to keep a good token out.
        if (outcome.as_ref()).is_err_and(|it| it.status == StatusCode::TOO_MANY_REQUESTS) {
            tokio::time::sleep(PENALTY).await;
        }
        outcome
    }

    fn terms(&self, view: &View) -> Terms {
        Terms {
            notice: self.terms.notice && !view.revokes_predecessor(),
            ..self.terms
        }
    }
}

struct Attempt {
    desk: Arc<Desk>,
    caller: Caller,
    operation: Operation,
    /// Who the caller says that it is, for the log.
    who: String,
}

impl Attempt {
    fn decide(
        &mut self,
        view: &View,
        authorization: Option<HeaderValue>,
        body: Result<Bytes, Denial>,
    ) -> Result<Enrolled, Denial> {
        let applicant = match self.operation {
            Operation::Join => self.newcomer(authorization),
            Operation::Renew => self.holder(),
        };
        let (body, applicant) = (body?, applicant?);
        let request = wire::decode_request(&body);
        let request = request.map_err(|cause| Denial::new(StatusCode::BAD_REQUEST, cause))?;
        if view.published.is_retired {
            return Err(Denial::unavailable("this replica's key has been retired"));
        }
        let quotas = match &applicant {
            Applicant::Holder(old) if !token_grace(old).is_zero() => &self.desk.patient_quotas,
            _ => &self.desk.quotas,
        };
        let has_quota = |account: &str| quotas.charge(account.to_owned());
        let terms = self.desk.terms(view);
        let enrolled = view.ca.enrol(&applicant, &request, &terms, has_quota);
        enrolled.map_err(|refusal| match refusal {
            Refusal::Malformed(cause) => Denial::new(StatusCode::BAD_REQUEST, cause),
            Refusal::Unauthorized(cause) => Denial::unauthorized(cause),
            Refusal::Forbidden(cause) => Denial::new(StatusCode::FORBIDDEN, cause),
            Refusal::Excessive(cause) => Denial::new(StatusCode::TOO_MANY_REQUESTS, cause),
            Refusal::Failed(cause) => {
                self.desk.views.doubt_writes();
                Denial::unavailable(cause)
            }
        })
    }

    fn newcomer(&mut self, authorization: Option<HeaderValue>) -> Result<Applicant, Denial> {
        let password = authorization.and_then(|value| wire::password(value.as_bytes()));
        let password = password
            .ok_or_else(|| Denial::unauthorized("give a token as the HTTP Basic password"))?;
        let cluster = self.desk.kubernetes.as_ref();
        let Some(cluster) = cluster.filter(|_| !password.starts_with(Token::PREFIX)) else {
            let token: Token = password.parse().map_err(Denial::unauthorized)?;
            self.who = format!("token {}", token_id(&token.hash()));
            return Ok(Applicant::Token(token.hash()));
        };
        self.who = "a Kubernetes token".into();
        let workload = cluster.check(&password).map_err(|error| match error {
            kubernetes::Error::Refused(_) => Denial::unauthorized(error),
            _ => Denial::unavailable(error),
        })?;
        self.who = format!("the Kubernetes token of {}", workload.account);
        if let Some(Pod { name, uid }) = &workload.pod {
            self.who += &format!(", pod {name}, UID {uid}");
        }
        Ok(Applicant::Vouched(workload.into()))
    }

    fn holder(&mut self) -> Result<Applicant, Denial> {
        let Some(old) = self.caller.certificate.clone() else {
            return Err(Denial::unauthorized(NO_CERTIFICATE));
        };
        self.who = name_holder(&old);
        Ok(Applicant::Holder(old))
    }

    fn conclude(&self, outcome: Result<Enrolled, Denial>) -> Result<Certificate, Denial> {
        let (remote, operation, who) = (self.caller.remote(), self.operation.name(), &self.who);
        match outcome {
            Ok(Enrolled {
                certificate,
                enrolment,
                is_repeat,
                ..
            }) => {
                let outcome = if is_repeat {
                    Outcome::Repeated
                } else {
                    Outcome::Issued
                };
                self.count(outcome);
                let (subject, serial) = (certificate.subject(), certificate.serial());
                let uri = certificate.uris().first();
                let event = outcome.name();
                info!(target: "audit", operation, remote, who, subject, uri, serial, enrolment, "certificate {event}");
                Ok(certificate)
            }
            // The cause may name files and hosts, which are no business of the caller's.
            Err(Denial { status, cause }) if status.is_server_error() => {
                self.count(Outcome::Failed);
                warn!(operation, remote, who, error = cause, "cannot issue");
                Err(Denial::unavailable(TRY_LATER))
            }
            Err(_) if !self.desk.failures.charge(self.source()) => Err(self.throttled()),
            Err(denial) => {
                self.count(Outcome::Refused);
                let (status, error) = (denial.status.as_u16(), &denial.cause);
                warn!(target: "audit", operation, remote, who, status, error, "request refused");
                Err(denial)
            }
        }
    }

    fn throttled(&self) -> Denial {
        self.count(Outcome::Throttled);
        let (remote, operation) = (self.caller.remote(), self.operation.name());
        warn!(
            operation,
            remote, "request refused: too many failures from this address"
        );
        let cause = "too many attempts from this address have failed; try again in a second";
        Denial::new(StatusCode::TOO_MANY_REQUESTS, cause)
    }

    fn count(&self, outcome: Outcome) {
        self.desk.views.metrics.count(self.operation, outcome);
    }

    /// What one host can send from: an IPv4 address, or an IPv6 /64.
    fn source(&self) -> (Option<IpAddr>, Operation) {
        let network = (self.caller.source).map(|source| match source.ip().to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        });
        (network, self.operation)
    }
}

fn merge(
    ca: &CaDirectory,
    holder: &Certificate,
    list: &RevocationList,
    remote: &str,
) -> Result<(), Denial> {
    let who = name_holder(holder);
    let merged = ca.has_lost(holder, list).and_then(|is_lost| {
        if is_lost {
            // Beforehand, since the list may be forged, and a merge that fails may leave a part.
            warn!(target: "audit", remote, who, "merging a revocation list that this CA had lost");
            ca.merge_list(holder, list)?;
        }
        Ok(())
    });
    match merged {
        Ok(()) => Ok(()),
        Err(Refusal::Failed(error)) => {
            warn!(remote, who, error, "cannot merge a revocation list");
            Err(Denial::unavailable(TRY_LATER))
        }
        Err(refusal) => Err(Denial::new(StatusCode::FORBIDDEN, refusal)),
    }
}

fn name_holder(holder: &Certificate) -> String {
    format!("serial {:.42}, {:.256}", holder.serial(), holder.subject())
}

/// Enough that their writes reach the disk together.
const WORKERS: usize = 16;
const PENALTY: Duration = Duration::from_millis(250);
const FAILURES: u32 = 30;
const FAILURE_INTERVAL: Duration = Duration::from_millis(500);
/// An enrolment has at most twice this many records, and a list has room for them all. With no
/// bound, a thief could renew until the certificates were too many to revoke.
const QUOTA: u32 = 50_000;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const QUEUE_TIMEOUT: Duration = Duration::from_secs(10);
const NO_CERTIFICATE: &str = "present the current certificate in the TLS handshake";
const TRY_LATER: &str = "the CA cannot issue just now; its log says why";

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use weftls_pki::{Algorithm, Reason, Request, file::Existing};

    use super::*;
    use crate::directory::Bar;

    #[test]
    fn a_list_that_is_merged_only_in_part_is_in_the_audit_log() {
        let scratch = tempfile::tempdir().unwrap();
        let [own, stolen, log] = ["own", "stolen", "log"].map(|name| scratch.path().join(name));
        let quick = |name: &str| Request::new(name).algorithm(Algorithm::Ed25519);
        let issue = |ca: &CaDirectory, name: &str| {
            (ca.issue(&quick(name), scratch.path().join(name), Existing::Refuse)).unwrap()
        };
        let ca = CaDirectory::create(&own, &quick("root")).unwrap();
        let hour = Duration::from_secs(3600);
        (ca.add_token(&[1; 32], &quick("new"), hour, 1, Duration::ZERO)).unwrap();
        let host = issue(&ca, "host");

        fs::create_dir(&stolen).unwrap();
        for name in ["ca.crt", "ca.key"] {
            fs::copy(own.join(name), stolen.join(name)).unwrap();
        }
        let forger = CaDirectory::open(&stolen).unwrap();
        let padding = Vec::from_iter((0..20).map(|n| issue(&forger, &format!("padding-{n}"))));
        forger.revoke(&padding, Reason::Superseded).unwrap();
        forger.bar(&Bar::Name("victim".into())).unwrap();

        let audited = |signer: &CaDirectory| {
            let list = signer.published().unwrap().lists.swap_remove(0);
            let logger = tracing_subscriber::fmt().with_writer(File::create(&log).unwrap());
            let merging = || merge(&ca, &host, &list, "unix");
            let outcome = tracing::subscriber::with_default(logger.finish(), merging);
            let lines = fs::read_to_string(&log).unwrap();
            (outcome.is_ok(), lines.matches("audit").count())
        };
        assert_eq!(audited(&ca), (true, 0));
        let (is_whole, lines) = audited(&forger);
        assert!(!is_whole && ca.bars().unwrap().len() == 1);
        assert_eq!(lines, 1);
    }
}
