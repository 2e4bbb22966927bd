use crate::AuthError;

/// One layer of protection on a byte stream. After an error the connection must be closed.
pub trait RecordLayer: Send {
    /// Appends the protected form of `plain`, which may have any length, to `wire`.
    fn seal(&mut self, plain: &[u8], wire: &mut Vec<u8>) -> Result<(), AuthError>;

    /// Protects `bytes` where they are, if the layer adds nothing to them. Says whether it did.
    fn seal_in_place(&mut self, _bytes: &mut [u8]) -> Result<bool, AuthError> {
        Ok(false)
    }

    /// Appends what can be verified of `wire` to `plain`, and returns the wire bytes consumed.
    ///
    /// The rest is an incomplete record of bounded size, to be offered again with what follows.
    fn open(&mut self, wire: &[u8], plain: &mut Vec<u8>) -> Result<usize, AuthError>;

    /// Whether the bytes consumed so far end inside a record, so that a stream which ends here was
    /// cut short. So was one with bytes that [`Self::open`] has not consumed.
    fn is_inside_record(&self) -> bool {
        false
    }

    /// Appends bytes that the layer must send by itself, such as a TLS handshake or alert.
    fn take_output(&mut self, _wire: &mut Vec<u8>) {}

    /// How much to give the layer at a time, so that one call takes a millisecond or two.
    fn batch_bytes(&self) -> usize {
        256 * 1024
    }
}
