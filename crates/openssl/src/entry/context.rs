//! The provider's context, which OpenSSL passes to whatever makes a key or an operation.

use std::ffi::{CStr, CString};
use std::sync::Arc;

use once_cell::race::OnceBox;

use crate::provider::{Provider, warn};
use crate::settings::Settings;
use crate::sys::abi::Algorithm;
use crate::sys::crypto::LibraryContext;

pub(super) struct Context {
    /// What was known when OpenSSL loaded us, or why we stay out of the way.
    loaded: Result<(Settings, LibraryContext), String>,
    /// Made when OpenSSL first asks us something, because it reads the rest of the configuration only
    /// after it has loaded us.
    started: OnceBox<Started>,
    /// Key managers, signatures and KEMs. OpenSSL keeps pointers into these.
    pub(super) algorithms: OnceBox<[Vec<Algorithm>; 3]>,
}

impl Context {
    pub(super) fn new(loaded: Result<(Settings, LibraryContext), String>) -> Self {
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
            let loaded = self.loaded.clone();
            let provider = loaded.and_then(|(settings, library)| Provider::new(settings, library));
            let summary = match &provider {
                Ok(provider) => provider.settings.to_string(),
                Err(reason) => format!("not in use: {reason}"),
            };
            if provider.is_err() {
                warn(&summary);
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
