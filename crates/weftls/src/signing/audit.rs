//! A `tracing` event for each one-time key, with which a fleet can check that none signs twice.

use weftls_looma::BatchId;

/// Reports the key that a one-time signature names. Its batch and index are public.
pub(super) fn key_spent(signature: &[u8]) {
    if tracing::enabled!(tracing::Level::TRACE)
        && let Some((batch, index)) = key_in(signature)
    {
        tracing::trace!(%batch, index, "one-time key spent");
    }
}

/// Reads the wire form, so that the record is of what the peer gets.
fn key_in(signature: &[u8]) -> Option<(BatchId, u16)> {
    let ([_kind, receipts], rest) = signature.split_first_chunk()?;
    let rest = rest.get(32 * usize::from(*receipts)..)?;
    let ([_height, index @ ..], rest) = rest.split_first_chunk::<3>()?;
    let batch = BatchId::from_bytes(*rest.first_chunk()?);
    Some((batch, u16::from_be_bytes(*index)))
}
