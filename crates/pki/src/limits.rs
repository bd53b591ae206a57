//! What a new CA may issue.

use crate::constraints::{Constraints, NameConstraint};
use crate::x509::{self, Cert, Extensions};
use crate::{Certificate, Error, asn1};

/// The path length and name constraints of a new CA. By default there are none.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CaLimits {
    path_length: Option<u8>,
    names: Constraints,
}

impl CaLimits {
    /// Sets how many levels of CAs may stand below it. With 0, it issues only leaves.
    pub fn path_length(mut self, levels: u8) -> Self {
        self.path_length = Some(levels);
        self
    }

    /// Permits some names. All others of that kind are then forbidden, but not other kinds.
    pub fn permit(mut self, names: NameConstraint) -> Self {
        self.names.permitted.push(names.0);
        self
    }

    /// Forbids some names, even if they are also permitted.
    pub fn exclude(mut self, names: NameConstraint) -> Self {
        self.names.excluded.push(names.0);
        self
    }

    /// These limits for an outside CA, with those that it asks for wherever they allow less.
    /// Unless a path length was set, it issues only leaves.
    pub(crate) fn narrowed_by(&self, asked: &Extensions<'_>) -> Result<Self, Error> {
        let (mut limits, asked) = (self.clone(), Self::read(asked)?);
        let levels = self.path_length.unwrap_or(0);
        limits.path_length = Some(levels.min(asked.path_length.unwrap_or(levels)));
        let own = &self.names.permitted;
        let permitted = asked.names.permitted.into_iter();
        let of_open_kinds = permitted.filter(|base| own.iter().all(|it| it.tag != base.tag));
        limits.names.permitted.extend(of_open_kinds);
        limits.names.excluded.extend(asked.names.excluded);
        Ok(limits)
    }

    /// The extensions of a CA with these limits under `issuers`, whose path length it inherits.
    pub(crate) fn extensions(&self, issuers: &[Certificate]) -> Result<Vec<u8>, Error> {
        let mut path_length = self.path_length;
        for (issuer, depth) in issuers.iter().map(Certificate::fields).zip(1..) {
            if let Some(limit) = issuer.extensions.path_len {
                let left = limit.checked_sub(depth);
                let left = left.filter(|left| self.path_length.unwrap_or(0) <= *left);
                let left = left.ok_or_else(|| too_deep(&issuer, limit))?;
                path_length = Some(path_length.map_or(left, |length| length.min(left)));
            }
        }
        let path_length = path_length.map_or_else(Vec::new, |it| asn1::integer(it.into()));
        let basic = asn1::sequence(&[x509::TRUE, &path_length]);
        let mut extensions = x509::extension(x509::BASIC_CONSTRAINTS, true, &basic);
        extensions.extend(x509::key_usage(x509::KEY_CERT_SIGN | x509::CRL_SIGN));
        if self.names.len() > 0 {
            let names = self.names.encode();
            extensions.extend(x509::extension(x509::NAME_CONSTRAINTS, true, &names));
        }
        Ok(extensions)
    }

    fn read(extensions: &Extensions<'_>) -> Result<Self, Error> {
        let names = match extensions.name_constraints {
            Some(value) => Constraints::parse(value),
            None => Some(Constraints::default()),
        };
        Ok(Self {
            path_length: extensions.path_len,
            names: names.ok_or_else(|| Error::invalid("the name constraints are malformed"))?,
        })
    }
}

fn too_deep(issuer: &Cert<'_>, limit: u8) -> Error {
    Error::invalid(format!(
        "the path length constraint of {} forbids this intermediate: it allows {limit} levels of CAs below it",
        issuer.label()
    ))
}
