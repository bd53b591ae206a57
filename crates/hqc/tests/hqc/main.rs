//! Tests of the public API, on every back end that the processor has.

use weftls_hqc::{Backend, Params};

mod answers;
mod api;
mod known_answers;
mod wiping;

/// `WEFTLS_TEST_BACKEND`, at build time, keeps only the back ends whose names start with it.
fn backends() -> Vec<Backend> {
    let wanted = option_env!("WEFTLS_TEST_BACKEND").unwrap_or_default();
    let mut backends = Backend::available().to_vec();
    backends.retain(|backend| backend.name().starts_with(wanted));
    assert!(!backends.is_empty(), "this processor cannot run {wanted}");
    backends
}

/// Every level and revision on every back end.
fn every_params() -> impl Iterator<Item = Params> {
    let on = |backend| answers::ANSWERS.map(|answers| answers.params.with_backend(backend));
    backends().into_iter().flat_map(on)
}
