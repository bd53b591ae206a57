//! A cluster's public keys as they were last seen.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tracing::warn;
use weftls_os::sync::lock;

use super::Error;
use super::source::{PATIENCE, Published, Source};

#[derive(Default)]
pub(super) struct Keys {
    cache: Mutex<Cache>,
    /// Held while loading, so that a burst of pods causes one fetch.
    loading: Mutex<()>,
}

impl Keys {
    /// Loads them again if they are old, or lack the key with this id.
    pub(super) fn get(&self, source: &Source, id: Option<&str>) -> Result<Arc<Published>, Error> {
        let should_load = || source.is_file() || lock(&self.cache).should_load(id);
        let is_down = lock(&self.cache).failure.is_some();
        if should_load() {
            // The callers are the workers that renewals need, so only one waits for a dead source.
            let turn = match is_down {
                true => self.loading.try_lock().ok(),
                false => Some(lock(&self.loading)),
            };
            if turn.is_some() && should_load() {
                let loaded = source.load();
                lock(&self.cache).update(loaded);
            }
        }
        lock(&self.cache).usable(id)
    }

    /// Why no token can be checked, if that is so. It never waits for the source.
    pub(super) fn fault(&self) -> Option<Error> {
        lock(&self.cache).usable(None).err()
    }
}

#[derive(Default)]
struct Cache {
    loaded: Option<(Instant, Arc<Published>)>,
    tried: Option<Instant>,
    /// Why the last attempt failed, if it did.
    failure: Option<Error>,
}

impl Cache {
    fn should_load(&self, id: Option<&str>) -> bool {
        // An unknown id may be a new key. Strangers choose ids too, hence the pause.
        let pause = self.failure.as_ref().map_or(PAUSE, |_| PATIENCE);
        !self.has(id, FRESH) && self.tried.is_none_or(|time| time.elapsed() >= pause)
    }

    fn update(&mut self, loaded: Result<Published, Error>) {
        self.tried = Some(Instant::now());
        // The first failure of a file ends the program, and that of a URL shows in the status.
        if let Err(error) = &loaded
            && self.loaded.is_some()
            && self.failure.as_ref() != Some(error)
        {
            warn!(
                error = error.to_string(),
                "Kubernetes keys are out of reach"
            );
        }
        match loaded {
            Ok(new) => (self.loaded, self.failure) = (Some((Instant::now(), new.into())), None),
            Err(error) => self.failure = Some(error),
        }
    }

    fn usable(&self, id: Option<&str>) -> Result<Arc<Published>, Error> {
        match (&self.failure, &self.loaded) {
            (Some(error), _) if !self.has(id, USABLE) => Err(error.clone()),
            (_, Some((_, published))) => Ok(published.clone()),
            (_, None) => Err(Error::Unavailable("the keys have not been read yet".into())),
        }
    }

    fn has(&self, id: Option<&str>, max_age: Duration) -> bool {
        self.loaded.as_ref().is_some_and(|(time, published)| {
            time.elapsed() < max_age && published.named(id).next().is_some()
        })
    }
}

/// After this long a URL is asked again, so that a withdrawn key stops working.
const FRESH: Duration = Duration::from_secs(60);
/// How long old keys serve while their source is out of reach.
const USABLE: Duration = Duration::from_secs(3600);
const PAUSE: Duration = Duration::from_secs(1);

#[cfg(test)]
mod tests {
    use super::super::jwt::Key;
    use super::*;

    fn loaded(ago: Duration) -> Cache {
        let keys = br#"{"keys": [{"kty": "OKP", "crv": "Ed25519", "kid": "a", "x": "AAAA"}]}"#;
        let (issuer, keys) = (None, Key::all_in(keys).unwrap());
        let published = Arc::new(Published { issuer, keys });
        Cache {
            loaded: Instant::now()
                .checked_sub(ago)
                .map(|time| (time, published)),
            ..Cache::default()
        }
    }

    #[test]
    fn a_url_is_asked_again_for_an_old_or_unknown_key() {
        assert!(!loaded(Duration::ZERO).should_load(Some("a")));
        assert!(loaded(Duration::ZERO).should_load(Some("b")));
        assert!(loaded(FRESH).should_load(Some("a")));
    }

    #[test]
    fn keys_outlast_their_source_only_for_a_time() {
        let after_failure = |ago| {
            let mut cache = loaded(ago);
            cache.update(Err(Error::Unavailable("down".into())));
            cache.usable(None).map(drop)
        };
        assert_eq!(after_failure(Duration::ZERO), Ok(()));
        assert_eq!(
            after_failure(USABLE),
            Err(Error::Unavailable("down".into()))
        );
    }

    #[test]
    fn strangers_with_unknown_keys_cause_no_flood_of_requests() {
        let mut cache = loaded(Duration::ZERO);
        cache.update(Err(Error::Unavailable("down".into())));
        // Far enough ahead for any machine.
        cache.tried = cache.tried.map(|time| time + USABLE);
        assert!(!cache.should_load(Some("b")));
    }
}
