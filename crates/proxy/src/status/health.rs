//! The answer to `/_status`.

use std::time::SystemTime;

use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::balance::Report;
use crate::reload::{Feed, Reloader};
use crate::serving::Serving;

/// Tries the targets of all `routes` at once. `own_fault` is that of a service with no target.
pub(super) async fn report(
    routes: &[Serving],
    reloader: &Reloader,
    own_fault: Option<String>,
) -> Value {
    let checks = routes.iter().cloned().enumerate();
    let checks = checks.map(|(place, route)| async move { (place, route.check().await.err()) });
    let mut faults = JoinSet::from_iter(checks).join_all().await;
    faults.sort_unstable();
    let checked: Vec<_> = routes
        .iter()
        .zip(faults.into_iter().map(|(_, fault)| fault))
        .collect();

    let named_faults = checked.iter().filter_map(|(route, fault)| {
        let (fault, role) = (fault.as_ref()?, route.shared.kind.role());
        Some(match &route.shared.name {
            Some(name) => format!("[{role}.{name}]: {fault}"),
            None => fault.clone(),
        })
    });
    let faults: Vec<_> = named_faults.chain(own_fault).collect();
    let is_draining = |route: &Serving| route.shared.draining.is_cancelled();
    let draining = routes.iter().any(is_draining);
    let (certificate_error, reloads) = (reloader.certificate_error(), reloader.record());
    let expiry = reloads
        .dates
        .identities
        .first()
        .map(|chain| chain.not_after);
    let time_left = |end: SystemTime| end.duration_since(SystemTime::now()).unwrap_or_default();
    let protection = weftls::clones::protection();

    let mut report = json!({
        "ok": faults.is_empty() && certificate_error.is_none() && !draining,
        "draining": draining,
        "backend_ok": faults.is_empty(),
        "backend_error": (!faults.is_empty()).then(|| faults.join("; ")),
        "certificate_error": certificate_error,
        "certificate_expires": expiry.map(timestamp),
        "certificate_seconds_left": expiry.map(|end| time_left(end).as_secs()),
        "last_reload": timestamp(reloads.last_success),
        "reload_error": reloads.failure(),
        "open_connections": routes.iter().map(|route| route.shared.admission.open()).sum::<usize>(),
        "prepares_keys": protection.allows_preparing(),
        "prepares_keys_reason": protection.to_string(),
        "version": env!("CARGO_PKG_VERSION"),
    });
    match routes {
        [only] if only.shared.name.is_none() => {
            report["listen_address"] = only.shared.address.to_string().into();
            report["targets"] = only.targets().into_iter().map(target).collect();
        }
        _ => report["routes"] = checked.into_iter().map(route).collect(),
    }
    report
}

pub(super) fn joining(feed: &Feed) -> Value {
    json!({
        "ok": false,
        "draining": false,
        "certificate_error": "this host has not joined yet",
        "reload_error": feed.failure().map(|error| error.cause),
        "open_connections": 0,
        "version": env!("CARGO_PKG_VERSION"),
    })
}

fn route((route, fault): (&Serving, Option<String>)) -> Value {
    let shared = &route.shared;
    json!({
        "name": shared.name,
        "role": shared.kind.role(),
        "ok": fault.is_none(),
        "error": fault,
        "listen_address": shared.address.to_string(),
        "open_connections": shared.admission.open(),
        "targets": Value::from_iter(route.targets().into_iter().map(target)),
    })
}

fn target(target: Report) -> Value {
    json!({
        "target": target.target,
        "address": target.address,
        "ok": target.fault.is_none(),
        "error": target.fault,
        "open_connections": target.open,
    })
}

fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time.max(SystemTime::UNIX_EPOCH)).to_string()
}
