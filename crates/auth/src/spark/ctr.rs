//! `AES/CTR/NoPadding`: one key stream per direction, with no framing and no integrity.

use aws_lc_rs::cipher::{AES_128, AES_256, EncryptingKey, EncryptionContext, UnboundCipherKey};

use crate::{AuthError, RecordLayer, Secret};

const BLOCK_BYTES: usize = 16;
/// Small enough that a copy is still in the nearest cache when it is encrypted.
const STEP_BYTES: usize = 16 * 1024;

pub(super) struct CtrLayer {
    outbound: KeyStream,
    inbound: KeyStream,
}

impl CtrLayer {
    pub(super) fn new(
        key: &Secret,
        outbound_iv: &Secret,
        inbound_iv: &Secret,
    ) -> Result<Self, AuthError> {
        Ok(Self {
            outbound: KeyStream::new(key.expose(), outbound_iv.expose())?,
            inbound: KeyStream::new(key.expose(), inbound_iv.expose())?,
        })
    }
}

impl RecordLayer for CtrLayer {
    fn seal(&mut self, plain: &[u8], wire: &mut Vec<u8>) -> Result<(), AuthError> {
        self.outbound.append(plain, wire)
    }

    fn seal_in_place(&mut self, bytes: &mut [u8]) -> Result<bool, AuthError> {
        self.outbound.apply(bytes).map(|()| true)
    }

    fn open(&mut self, wire: &[u8], plain: &mut Vec<u8>) -> Result<usize, AuthError> {
        self.inbound.append(wire, plain).map(|()| wire.len())
    }
}

/// It keeps its own position, because the library's streaming cipher cannot work in place.
struct KeyStream {
    key: EncryptingKey,
    /// The counter of the block that the next byte lies in.
    counter: u128,
    /// How much of that block is used.
    offset: usize,
}

impl KeyStream {
    fn new(key: &[u8], iv: &[u8]) -> Result<Self, AuthError> {
        let algorithm = match key.len() {
            16 => &AES_128,
            _ => &AES_256,
        };
        Ok(Self {
            key: EncryptingKey::ctr(UnboundCipherKey::new(algorithm, key)?)?,
            counter: u128::from_be_bytes(iv.try_into().map_err(|_| AuthError::Crypto)?),
            offset: 0,
        })
    }

    fn append(&mut self, input: &[u8], output: &mut Vec<u8>) -> Result<(), AuthError> {
        output.reserve(input.len());
        input.chunks(STEP_BYTES).try_for_each(|step| {
            let start = output.len();
            output.extend_from_slice(step);
            self.apply(&mut output[start..])
        })
    }

    fn apply(&mut self, bytes: &mut [u8]) -> Result<(), AuthError> {
        let unused = (BLOCK_BYTES - self.offset) % BLOCK_BYTES;
        let (head, aligned) = bytes.split_at_mut(unused.min(bytes.len()));
        if !head.is_empty() {
            let (mut block, place) = ([0; BLOCK_BYTES], self.offset..self.offset + head.len());
            block[place.clone()].copy_from_slice(head);
            self.apply_from_block_start(&mut block[..place.end])?;
            head.copy_from_slice(&block[place]);
        }
        if !aligned.is_empty() {
            self.apply_from_block_start(aligned)?;
        }
        Ok(())
    }

    fn apply_from_block_start(&mut self, bytes: &mut [u8]) -> Result<(), AuthError> {
        let start = EncryptionContext::Iv128(self.counter.to_be_bytes().into());
        self.key.less_safe_encrypt(bytes, start)?;
        self.counter = (self.counter).wrapping_add((bytes.len() / BLOCK_BYTES) as u128);
        self.offset = bytes.len() % BLOCK_BYTES;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::cipher::StreamingEncryptingKey;

    use super::*;

    #[test]
    fn any_cuts_give_the_library_s_stream_also_where_the_counter_carries() {
        let cuts = [0, 1, 3, 12, 16, 5, 0, 27, 15, 1, 40_000, 7, 32, 100];
        let plain = Vec::from_iter((0..cuts.iter().sum()).map(|at: usize| at as u8));
        for last in [u32::MAX.into(), u64::MAX.into(), u128::MAX] {
            for iv in [1, 50].map(|blocks| (last - blocks).to_be_bytes()) {
                let key = UnboundCipherKey::new(&AES_128, &[7; 16]).unwrap();
                let start = EncryptionContext::Iv128(iv.into());
                let mut reference = StreamingEncryptingKey::less_safe_ctr(key, start).unwrap();
                let mut expected = vec![0; plain.len() + BLOCK_BYTES];
                let expected = reference.update(&plain, &mut expected).unwrap();

                let (mut stream, mut wire) = (KeyStream::new(&[7; 16], &iv).unwrap(), Vec::new());
                for cut in cuts {
                    let piece = &plain[wire.len()..][..cut];
                    stream.append(piece, &mut wire).unwrap();
                }
                assert!(wire == expected.written());
            }
        }
    }
}
