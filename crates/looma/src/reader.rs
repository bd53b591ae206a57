//! Reading big-endian fields without running off the end.

use crate::Error;

pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn take(&mut self, len: usize) -> Result<&'a [u8], Error> {
        let (field, rest) = self
            .0
            .split_at_checked(len)
            .ok_or(Error::Malformed("cut short"))?;
        self.0 = rest;
        Ok(field)
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let mut field = [0; N];
        field.copy_from_slice(self.take(N)?);
        Ok(field)
    }

    pub(crate) fn u8(&mut self) -> Result<u8, Error> {
        self.array().map(u8::from_be_bytes)
    }

    pub(crate) fn u16(&mut self) -> Result<u16, Error> {
        self.array().map(u16::from_be_bytes)
    }

    pub(crate) fn u64(&mut self) -> Result<u64, Error> {
        self.array().map(u64::from_be_bytes)
    }

    /// The last field, which follows its two-byte length.
    pub(crate) fn last_vector(mut self) -> Result<&'a [u8], Error> {
        let len = self.u16()?;
        let field = self.take(len.into())?;
        self.finish().map(|()| field)
    }

    pub(crate) fn finish(self) -> Result<(), Error> {
        match self.0 {
            [] => Ok(()),
            _ => Err(Error::Malformed("bytes after the end")),
        }
    }
}
