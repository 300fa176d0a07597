//! Halves the runs of hexadecimal digits in compressed bytes.
//!
//! What LZ4 leaves of an object is largely container IDs, digests and hashes, which no sibling shares.
//! The format repeats a count of other bytes, those bytes, a count of digit pairs, and those pairs.

const DIGITS: &[u8; 16] = b"0123456789abcdef";
/// A shorter run saves less than its counts cost.
const SHORTEST: usize = 8;
const LONGEST: usize = u8::MAX as usize;

fn value(digit: u8) -> Option<u8> {
    match digit {
        b'0'..=b'9' => Some(digit - b'0'),
        b'a'..=b'f' => Some(digit - b'a' + 10),
        _ => None,
    }
}

/// Where the first run starts, within reach of one count, and how many pairs it has.
fn next_run(bytes: &[u8]) -> (usize, usize) {
    let mut start = 0;
    while start < bytes.len().min(LONGEST) {
        let digits =
            bytes[start..].iter().take(2 * LONGEST).take_while(|&&byte| value(byte).is_some()).count();
        if digits >= SHORTEST {
            return (start, digits / 2);
        }
        start += digits + 1;
    }
    (bytes.len().min(LONGEST), 0)
}

pub(super) fn fold(mut bytes: &[u8]) -> Vec<u8> {
    let mut folded = Vec::with_capacity(bytes.len() + bytes.len() / 64 + 2);
    while !bytes.is_empty() {
        let (others, pairs) = next_run(bytes);
        let (digits, rest) = bytes[others..].split_at(2 * pairs);
        folded.push(others as u8);
        folded.extend_from_slice(&bytes[..others]);
        folded.push(pairs as u8);
        folded.extend(digits.chunks_exact(2).filter_map(|pair| Some(value(pair[0])? << 4 | value(pair[1])?)));
        bytes = rest;
    }
    folded
}

pub(super) fn unfold(mut folded: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(2 * folded.len());
    let mut counted = || {
        let (&count, rest) = folded.split_first()?;
        let (taken, rest) = rest.split_at_checked(count.into())?;
        folded = rest;
        Some(taken)
    };
    while let Some((others, pairs)) = counted().zip(counted()) {
        bytes.extend_from_slice(others);
        bytes.extend(
            pairs.iter().flat_map(|pair| [DIGITS[usize::from(pair >> 4)], DIGITS[usize::from(pair & 15)]]),
        );
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_come_back_and_digits_take_half() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut bytes = Vec::new();
            for _ in 0..rng.usize(..6) {
                let (hex, len) = (rng.bool(), rng.usize(..600) >> rng.u8(..7));
                bytes.extend((0..len).map(|_| if hex { DIGITS[rng.usize(..16)] } else { rng.u8(..) }));
            }
            assert_eq!(unfold(&fold(&bytes)), bytes);
        }
        assert_eq!(fold(&DIGITS.repeat(4)).len(), 34);
    }
}
