//! The provider's context, which OpenSSL passes to whatever makes a key or an operation.

use std::ffi::{CStr, CString};
use std::sync::Arc;

use once_cell::race::OnceBox;

use crate::provider::{Loaded, Provider, warn};
use crate::sys::abi::Algorithm;

pub(super) struct Context {
    /// What was known when OpenSSL loaded us, or why we stay out of the way.
    loaded: Result<Loaded, String>,
    /// Made when OpenSSL first asks us something, because it reads the rest of the configuration only
    /// after it has loaded us.
    started: OnceBox<Started>,
    /// Key managers, signatures and KEMs. OpenSSL keeps pointers into these.
    pub(super) algorithms: OnceBox<[Vec<Algorithm>; 3]>,
}

impl Context {
    pub(super) fn new(loaded: Result<Loaded, String>) -> Self {
        Self {
            loaded,
            started: OnceBox::new(),
            algorithms: OnceBox::new(),
        }
    }

    /// `None` if we stay out of the way.
    pub(super) fn provider(&self) -> Option<&Arc<Provider>> {
        self.started().provider.as_ref()
    }

    /// The parts that are in use, or why none is.
    pub(super) fn summary(&self) -> &CStr {
        &self.started().summary
    }

    fn started(&self) -> &Started {
        self.started.get_or_init(|| {
            let provider = self.loaded.clone().and_then(Provider::new);
            let summary = match &provider {
                Ok(provider) => provider.summary(),
                Err(reason) => format!("not in use: {reason}"),
            };
            match &provider {
                Ok(provider) => provider.settings.log(format_args!("in use: {summary}")),
                Err(_) => warn(&summary),
            }
            Box::new(Started {
                provider: provider.ok().map(Arc::new),
                summary: CString::new(summary).unwrap_or_default(),
            })
        })
    }
}

struct Started {
    provider: Option<Arc<Provider>>,
    summary: CString,
}
