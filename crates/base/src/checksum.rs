//! CRC-32C, the checksum of everything that Croupier stores.

use crc_fast::{CrcAlgorithm, Digest};

/// The checksum of `bytes`.
pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// The checksum of earlier bytes, given as `checksum`, followed by `bytes`. That of no bytes is 0.
pub fn crc32c_append(checksum: u32, bytes: &[u8]) -> u32 {
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, (!checksum).into());
    digest.update(bytes);
    digest.finalize() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bit_by_bit(bytes: &[u8]) -> u32 {
        let shift = |sum: u32, _| (sum >> 1) ^ (0x82f6_3b78 * (sum & 1));
        let add = |sum, &byte| (0..8).fold(sum ^ u32::from(byte), shift);
        !bytes.iter().fold(!0, add)
    }

    /// The library picks its instructions by length and alignment.
    #[test]
    fn any_length_in_one_piece_or_two_has_the_standard_checksum() {
        assert_eq!(crc32c(b"123456789"), 0xe306_9283);
        let all: Vec<u8> = (0..5000_u32).map(|at| (at * at / 7) as u8).collect();
        for len in (0..600).chain([1024, 4096, 4980]) {
            let bytes = &all[len % 17..][..len];
            let (expected, (first, rest)) = (bit_by_bit(bytes), bytes.split_at(len / 3));
            assert_eq!(crc32c(bytes), expected, "{len} bytes");
            assert_eq!(crc32c_append(crc32c(first), rest), expected, "{len} bytes");
        }
    }
}
