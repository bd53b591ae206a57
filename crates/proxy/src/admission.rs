//! The library's listener evicts by the same rules, so they live there.

pub(crate) use weftls::admission::{Admission, Slot};
